#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {

void Plan(Program& program) {
  RemoveDeadCode(program);
  Coalesce(program);
  ForwardCopies(program);
  RetargetProducts(program);
  FuseKernels(program);
  RemoveDeadCode(program);
  // A gang's vectors run across its lanes, so it takes the elements of a kernel one at a time.
  const bool is_gang = program.lanes > 1;
  if (!is_gang) OrientKernels(program);
  ShapeLoops(program);
  SinkLoads(program);
  MarkLastUses(program);
  is_gang ? FindVariations(program) : Outline(program);
  LayOutFrame(program);
}

}  // namespace loopgrad::internal::native
