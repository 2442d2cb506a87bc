#include "loopgrad/compiler/planning/kernel_costs.h"

#include <algorithm>
#include <bit>

#include "loopgrad/compiler/ir/accesses.h"

namespace loopgrad::internal::native {
namespace {

// The copy is one more strided pass, or two for a sum, and all the others become vector loads.
constexpr int64_t kMinReuse = 6;
// Estimates in instructions: to start a row, to fold a vector of sums at its end, and to move one lane by itself.
constexpr double kRowOverhead = 6;
constexpr double kRowSumOverhead = 8;
constexpr double kCostPerStridedElement = 2;
// And to store a vector on a list, whose new items are not in the cache.
constexpr double kListStoreCost = 12;

}  // namespace

Dims Footprint(const View& view, Dims shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = view.strides[axis] == 0 ? 1 : shape[axis];
  return shape;
}

bool IsReused(const View& view, const Dims& shape) {
  return view.bounds.empty() &&
         ElementCount(Footprint(view, shape)).typical() * kMinReuse <= ElementCount(shape).typical();
}

double CostAlong(const Target& target, const Kernel& kernel, size_t axis) {
  double per_row = kRowOverhead;
  double per_element = 0;
  const auto count = [&](const View& view) {
    if (IsScattered(view.strides[axis]) && !IsReused(view, kernel.shape)) per_element += kCostPerStridedElement;
  };
  for (const Term& term : kernel.terms) {
    if (term.is_load()) count(term.view);
  }
  for (const Kernel::Output& output : kernel.outputs) {
    count(output.view);
    if (output.view.strides[axis] == 0) per_row += kRowSumOverhead;
  }
  const int64_t length = kernel.shape[axis].typical();
  const int lanes = target.lanes(kernel.terms.back().operation.dtype);
  // The end of a row that fills no vector counts as one step if it is a power of two long, else as two.
  const int64_t steps = length / lanes + std::min(std::popcount(static_cast<uint64_t>(length % lanes)), 2);
  per_row += static_cast<double>(steps * (CostOf(kernel.terms) + std::ssize(kernel.outputs)));
  return per_element + per_row / static_cast<double>(length);
}

// Passing over a long axis would change much the order of going through memory.
size_t VectorAxis(const Target& target, const Kernel& kernel) {
  size_t best = kernel.shape.size() - 1;
  if (Scatters(kernel) || Gathers(kernel)) return best;
  for (size_t axis = best; axis > 0 && kernel.shape[axis].typical() < 2 * target.lanes(kFloat32); --axis) {
    if (CostAlong(target, kernel, axis - 1) < CostAlong(target, kernel, best)) best = axis - 1;
  }
  return best;
}

double WorkOf(const Program& program, const Kernel& kernel) {
  double instructions = CostOf(kernel.terms);
  for (const Kernel::Output& output : kernel.outputs) {
    const bool fills_list = program.storages[output.view.start.storage].kind == Storage::Kind::kList && !output.combine;
    instructions += fills_list ? kListStoreCost : 2;
  }
  const auto bytes =
      static_cast<double>(ElementCount(kernel.shape).typical() * SizeOf(kernel.terms.back().operation.dtype));
  return bytes * instructions;
}

}  // namespace loopgrad::internal::native
