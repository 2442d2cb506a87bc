// The code of a whole Program.
#ifndef LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_
#define LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_

#include "llvm/IR/Module.h"
#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// Adds the function `name`, an EntryPoint, to `module`. It refers to the memory of `program`, which must be planned.
void EmitProgram(const Program& program, const std::string& name, llvm::Module& module);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_STATEMENTS_H_
