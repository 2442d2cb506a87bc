// Vectors run along a kernel's last axis. That is a poor choice if it is short, as the coordinates of points are.

#include <algorithm>
#include <bit>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// Memory that a kernel goes over this often is worth copying into the order in which it does: the copy is one more
// strided pass, or two for a sum, and all the others become vector loads.
constexpr int64_t kMinReuse = 6;
// Estimates in instructions: to start a row, to fold a vector of sums at its end, and to move one lane by itself.
constexpr double kRowOverhead = 6;
constexpr double kRowSumOverhead = 8;
constexpr double kCostPerStridedElement = 2;

// The kernel's shape without the axes along which `view` repeats.
Dims Footprint(const View& view, Dims shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = view.strides[axis] == 0 ? 1 : shape[axis];
  return shape;
}

bool IsReused(const View& view, const Dims& shape) {
  return view.bounds.empty() &&
         ElementCount(Footprint(view, shape)).typical() * kMinReuse <= ElementCount(shape).typical();
}

// For one element, if vectors run along `axis`.
double CostAlong(const Target& target, const Kernel& kernel, size_t axis) {
  double per_row = kRowOverhead;
  double per_element = 0;
  const auto count = [&](const View& view) {
    if (IsScattered(view.strides[axis]) && !IsReused(view, kernel.shape)) per_element += kCostPerStridedElement;
  };
  for (const Term& term : kernel.terms) {
    if (term.operation.code == Opcode::kLoad) count(term.view);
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

void MoveToBack(Kernel& kernel, size_t axis) {
  const auto rotate = [&](auto& list) {
    if (!list.empty()) std::rotate(list.begin() + axis, list.begin() + axis + 1, list.end());
  };
  rotate(kernel.shape);
  ForEachView(kernel, [&](View& view) {
    rotate(view.strides);
    rotate(view.bounds);
  });
}

// A new buffer for the elements of `view`, in the kernel's order.
View Compacted(Program& program, const View& view, const Dims& footprint, DType dtype) {
  View compact = DenseView({program.AddStorage({Storage::Kind::kBuffer, dtype, ElementCount(footprint)})}, footprint);
  for (size_t axis = 0; axis < footprint.size(); ++axis) {
    if (view.strides[axis] == 0) compact.strides[axis] = 0;
  }
  return compact;
}

void CompactReusedViews(Program& program, Kernel& kernel, Block& before, Block& after) {
  const auto is_awkward = [&](const View& view) {
    return IsScattered(view.strides.back()) && IsReused(view, kernel.shape);
  };
  for (Term& term : kernel.terms) {
    if (!term.is_plain_load() || !is_awkward(term.view)) continue;
    const Dims footprint = Footprint(term.view, kernel.shape);
    const View compact = Compacted(program, term.view, footprint, term.operation.dtype);
    before.push_back({Kernel{footprint, {term}, {{0, compact, /*defines=*/true}}}});
    term.view = compact;
  }
  for (Kernel::Output& output : kernel.outputs) {
    if (!output.combine || !is_awkward(output.view)) continue;
    const DType dtype = kernel.terms[output.term].operation.dtype;
    const Dims footprint = Footprint(output.view, kernel.shape);
    const View compact = Compacted(program, output.view, footprint, dtype);
    FillThenCombine(program, {footprint, compact, output.view, *output.combine}, before, after);
    output.view = compact;
  }
}

void Orient(Program& program, Kernel& kernel, Block& before, Block& after) {
  const auto gathers = [](const Term& term) { return term.operation.code == Opcode::kLoad && !term.operands.empty(); };
  if (Scatters(kernel) || std::ranges::any_of(kernel.terms, gathers)) return;
  MergeAxes(kernel);
  // Only the last two are tried, so that the order of going through memory changes little.
  const size_t last = kernel.shape.size() - 1;
  if (last > 0 && kernel.shape[last].typical() < 2 * program.target.lanes(kFloat32) &&
      CostAlong(program.target, kernel, last - 1) < CostAlong(program.target, kernel, last)) {
    MoveToBack(kernel, last - 1);
  }
  CompactReusedViews(program, kernel, before, after);
}

}  // namespace

void OrientKernels(Program& program) {
  ExpandEach(program.body, [&](Statement& statement, Block& before, Block& after) {
    if (auto* kernel = statement.As<Kernel>()) Orient(program, *kernel, before, after);
  });
}

}  // namespace loopgrad::internal::native
