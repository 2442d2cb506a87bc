#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {

void Plan(Program& program) {
  RemoveDeadCode(program);
  Coalesce(program);
  ForwardCopies(program);
  FuseKernels(program);
  RemoveDeadCode(program);
  ShapeLoops(program);
  MarkLastUses(program);
  LayOutFrame(program);
}

}  // namespace loopgrad::internal::native
