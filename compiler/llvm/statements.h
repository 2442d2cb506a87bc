// The code of a whole Program.
#ifndef LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_
#define LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_

#include "llvm/IR/Module.h"
#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// Adds an EntryPoint to `module`. `program` must be planned. Unless that is standalone, the code refers to its memory,
// and its frame must have `trips` for each of `loop_names`.
llvm::Function* EmitProgram(const Program& program, llvm::Module& module);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_
