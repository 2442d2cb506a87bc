// The code of a program that runs one problem in each SIMD lane.
#ifndef LOOPGRAD_COMPILER_LLVM_GANG_H_
#define LOOPGRAD_COMPILER_LLVM_GANG_H_

#include "llvm/IR/Function.h"
#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// Fills in `function`, an EntryPoint. `gang` must be planned, and its Profile must have no obstacle.
void EmitGang(const Program& gang, llvm::Function* function);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_GANG_H_
