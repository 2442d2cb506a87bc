#include "tests/ops/eager_checks.h"

#include <cmath>
#include <numeric>

#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::testing {

Tensor Of(const Shape& shape, const Numbers& values) { return Constant(values, shape); }

Tensor Vector(const Numbers& values) { return Of({std::ssize(values)}, values); }

Tensor Counting(const Shape& shape) {
  Numbers values(*internal::CountElements(shape.dims()));
  std::iota(values.begin(), values.end(), 1);
  return Of(shape, values);
}

Tensor Integers(const Shape& shape, const Numbers& values) { return Cast(Of(shape, values), kInt32); }

Tensor Integers(const Numbers& values) { return Cast(Vector(values), kInt32); }

::testing::AssertionResult Is(const Tensor& actual, const Shape& shape, const Numbers& expected) {
  if (!actual.ok() || actual.shape() != shape) return ::testing::AssertionFailure() << actual.ToString();
  const internal::Array& array = *internal::ConstantOf(actual);
  if (array.size() != std::ssize(expected)) return ::testing::AssertionFailure() << "expects too few or too many";
  const double tolerance = actual.dtype() == kFloat32 ? 1e-6 : (actual.dtype() == kFloat64 ? 1e-12 : 0);
  for (int64_t i = 0; i < array.size(); ++i) {
    const double value = array.DoubleAt(i);
    const double want = expected[i];
    const bool close = std::isfinite(want) && std::abs(value - want) <= tolerance * (want == 0 ? 1 : std::abs(want));
    if (!close && value != want && !(std::isnan(value) && std::isnan(want))) {
      return ::testing::AssertionFailure() << "element " << i << " of " << actual.ToString() << " is not " << want;
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult Is(const Tensor& actual, const Numbers& expected) {
  return Is(actual, {std::ssize(expected)}, expected);
}

::testing::AssertionResult IsScalar(const Tensor& actual, double expected) { return Is(actual, {}, {expected}); }

::testing::AssertionResult Fails(const Tensor& actual, std::string_view cause) {
  const std::string text = actual.ToString();
  return ::testing::AssertionResult(!actual.ok() && text.find(cause) != std::string::npos) << text;
}

}  // namespace loopgrad::testing
