// The code of a whole Program.
#ifndef LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_
#define LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_

#include "llvm/IR/Module.h"
#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// Adds an EntryPoint to `module`. `program` must be planned. Unless that is standalone, the code refers to its memory,
// and its frame must be followed by an int64 for each of `loop_names`: a failure leaves there the trips of each loop
// that it ends.
llvm::Function* EmitProgram(const Program& program, llvm::Module& module);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_
