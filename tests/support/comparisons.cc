#include "tests/support/comparisons.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/math/bits.h"

namespace loopgrad::testing {
namespace {

using internal::Array;

constexpr Tolerance kFloat32Rounding = {1e-5, 1e-5};
constexpr Tolerance kFloat64Rounding = {1e-10, 1e-10};

bool IsClose(double actual, double expected, Tolerance tolerance) {
  if (!std::isfinite(expected)) return actual == expected || (std::isnan(actual) && std::isnan(expected));
  return std::abs(actual - expected) <= tolerance.absolute + tolerance.relative * std::abs(expected);
}

// Of a computed tensor, or of a constant that was made in a GraphScope.
const Array& ArrayOf(const Tensor& tensor) {
  const internal::FuncGraph* graph = internal::GraphOf(tensor);
  return graph ? *graph->ConstantAt(internal::PortOf(tensor)) : internal::ValueOf(tensor)->array();
}

}  // namespace

absl::Status Compare(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance) {
  LG_RETURN_IF_ERROR(internal::FirstError({actual, expected}));
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return absl::InternalError(internal::Text("is ", actual, " instead of ", expected));
  }
  if (internal::IsComplex(actual.dtype())) {
    const auto parts = [](const Tensor& z) {
      return Bitcast(internal::EagerTensor(ArrayOf(z)), internal::HeldAs(z.dtype()));
    };
    return Compare(parts(actual), parts(expected), tolerance);
  }
  if (!tolerance) tolerance = actual.dtype() == kFloat32 ? kFloat32Rounding : kFloat64Rounding;
  const Array& a = ArrayOf(actual);
  const Array& b = ArrayOf(expected);
  for (int64_t i = 0; i < a.size(); ++i) {
    if (internal::IsFloat(a.dtype()) ? IsClose(a.DoubleAt(i), b.DoubleAt(i), *tolerance) : a.IntAt(i) == b.IntAt(i)) {
      continue;
    }
    return absl::InternalError(absl::StrFormat("element %d of %s is %.17g instead of %.17g", i, a.type().ToString(),
                                               a.DoubleAt(i), b.DoubleAt(i)));
  }
  return absl::OkStatus();
}

std::vector<double> ElementsOf(const Tensor& tensor) {
  const Array& array = ArrayOf(tensor);
  std::vector<double> elements(array.size());
  for (int64_t i = 0; i < array.size(); ++i) elements[i] = array.DoubleAt(i);
  return elements;
}

::testing::AssertionResult Succeeds(const absl::Status& status) {
  return ::testing::AssertionResult(status.ok()) << status.message();
}

::testing::AssertionResult Fails(const absl::Status& status, std::string_view cause) {
  const std::string text = status.ToString();
  return ::testing::AssertionResult(!status.ok() && text.find(cause) != std::string::npos) << text;
}

}  // namespace loopgrad::testing
