#include "loopgrad/compiler/llvm/interior.h"

#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"

namespace loopgrad::internal::native {
namespace {

// Each edge takes at most this share of the axis.
constexpr int64_t kEdgesInAxis = 4;

}  // namespace

std::optional<Interior> InteriorAlong(const Kernel& kernel, size_t axis) {
  const Dim length = kernel.shape[axis];
  const auto is_near = [&](Dim distance) {
    return distance.known() && distance.value() * kEdgesInAxis <= length.typical();
  };
  int64_t head = 0;
  int64_t tail = 0;
  for (const Term& term : kernel.terms) {
    if (term.view.bounds.empty()) continue;
    for (const Dim edge : {term.view.bounds[axis].begin, term.view.bounds[axis].end}) {
      if (is_near(edge)) head = std::max(head, edge.value());
      if (is_near(length - edge)) tail = std::max(tail, (length - edge).value());
    }
  }
  // The edges come first, and the order of a scatter's writes can be seen.
  if (head + tail == 0 || Scatters(kernel)) return std::nullopt;

  Interior interior{{head, length - tail}, kernel};
  for (Term& term : interior.kernel.terms) {
    if (term.view.bounds.empty()) continue;
    Bounds& bounds = term.view.bounds[axis];
    if (is_near(bounds.end) || is_near(length - bounds.begin)) {
      term = {ConstantOf(term.operation.dtype, 0)};
      continue;
    }
    if (is_near(bounds.begin)) bounds.begin = 0;
    if (is_near(length - bounds.end)) bounds.end = length;
    DropIdleBounds(term.view, kernel.shape);
  }
  SimplifyTerms(interior.kernel);
  return interior;
}

}  // namespace loopgrad::internal::native
