#include "loopgrad/runtime/numerics.h"

#include <algorithm>
#include <cmath>

#include "loopgrad/gradients/naming.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"

namespace loopgrad::internal {
namespace {

template <typename Test>
bool AnyElement(absl::Span<const Value> values, Test test) {
  return std::ranges::any_of(values, [&](const Value& value) {
    return IsFloat(value.dtype()) &&
           DispatchFloat(value.dtype(), [&]<typename T> { return std::ranges::any_of(value.array().flat<T>(), test); });
  });
}

}  // namespace

bool IsComputation(const Node& node) {
  const auto is_container = [](const Signature::Argument& input) {
    return input.dtype == kVariant || input.dtype == kResource;
  };
  return node.op->role != Role::kConstant && std::ranges::none_of(node.op->signature.inputs(), is_container);
}

bool AllFinite(absl::Span<const Value> values) {
  return !AnyElement(values, [](auto x) { return !std::isfinite(x); });
}

absl::Status NonFiniteError(const Node& node, absl::Span<const Value> outputs) {
  std::string message =
      Text("turns finite inputs into ", AnyElement(outputs, [](auto x) { return std::isnan(x); }) ? "NaN" : "infinity");
  if (const std::string_view forward = ForwardNodeName(node.name); !forward.empty()) {
    message += Text(", in the derivative of ", Quoted(forward));
  }
  return NodeError(node, {}, absl::OutOfRangeError(message));
}

}  // namespace loopgrad::internal
