#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {

void Plan(Program& program) {
  // A gang's vectors run across its lanes, so it takes the elements of a kernel one at a time.
  const bool is_gang = program.lanes > 1;
  RemoveDeadCode(program);
  if (!is_gang) StoreByColumns(program);
  Coalesce(program);
  ForwardCopies(program);
  RetargetProducts(program);
  if (!is_gang) UnrollShortAxes(program);
  FuseKernels(program);
  if (!is_gang && UnrollNeighbours(program)) FuseKernels(program);
  RemoveDeadCode(program);
  if (!is_gang) OrientKernels(program);
  if (!is_gang) {
    // Kernels that went through their elements in different orders may agree by now.
    FuseKernels(program, UnrollComponents(program) ? kLimitsForComponents : FusionLimits());
    RemoveDeadCode(program);
  }
  if (!is_gang) RebalanceKernels(program);
  if (!is_gang) SplitIntoBands(program);
  if (!is_gang) AlignRows(program);
  ShapeLoops(program);
  SinkLoads(program);
  MarkLastUses(program);
  if (!is_gang) TileKernels(program);
  SplitLoops(program);
  if (!is_gang) AlternateBuffers(program);
  if (!is_gang) PrefetchTapes(program);
  is_gang ? FindVariations(program) : Outline(program);
  LayOutFrame(program);
}

}  // namespace loopgrad::internal::native
