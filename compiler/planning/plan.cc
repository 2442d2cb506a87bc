#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {

void Plan(Program& program) {
  RemoveDeadCode(program);
  Coalesce(program);
  ForwardCopies(program);
  RetargetProducts(program);
  FuseKernels(program);
  RemoveDeadCode(program);
  OrientKernels(program);
  ShapeLoops(program);
  SinkLoads(program);
  MarkLastUses(program);
  Outline(program);
  LayOutFrame(program);
}

}  // namespace loopgrad::internal::native
