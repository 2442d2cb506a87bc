// Vectors run along a kernel's last axis. That is a poor choice if it is short, as the coordinates of points are.

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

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
    const DType dtype = kernel.dtype_of(output);
    const Dims footprint = Footprint(output.view, kernel.shape);
    const View compact = Compacted(program, output.view, footprint, dtype);
    FillThenCombine(program, {footprint, compact, output.view, *output.combine}, before, after);
    output.view = compact;
  }
}

void Orient(Program& program, Kernel& kernel, Block& before, Block& after) {
  if (Scatters(kernel) || Gathers(kernel)) return;
  MergeAxes(kernel);
  MoveAxis(kernel, VectorAxis(program.target, kernel), kernel.shape.size() - 1);
  CompactReusedViews(program, kernel, before, after);
}

}  // namespace

void OrientKernels(Program& program) {
  ExpandEach(program.body, [&](Statement& statement, Block& before, Block& after) {
    if (auto* kernel = statement.As<Kernel>()) Orient(program, *kernel, before, after);
  });
}

}  // namespace loopgrad::internal::native
