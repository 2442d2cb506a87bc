// From a Program to machine code in this process.
#ifndef LOOPGRAD_COMPILER_LLVM_JIT_H_
#define LOOPGRAD_COMPILER_LLVM_JIT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "loopgrad/compiler/ir/program.h"
#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {

// `cpu` is a name of LLVM's, such as "x86-64" or "znver3"; empty for the one that this runs on.
absl::StatusOr<Target> TargetFor(const std::string& cpu);

struct MachineCode {
  EntryPoint entry;
  // The code is freed with the last copy of this.
  std::shared_ptr<void> owner;
};

// `program` must be planned for that CPU's Target, and must outlive the code.
absl::StatusOr<MachineCode> CompileInProcess(const Program& program, const std::string& cpu);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_JIT_H_
