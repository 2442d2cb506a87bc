// Setting LLVM up for a CPU, and giving it a Program.
#ifndef LOOPGRAD_COMPILER_LLVM_MACHINE_H_
#define LOOPGRAD_COMPILER_LLVM_MACHINE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h"
#include "llvm/IR/Module.h"

namespace loopgrad::internal::native {

// `cpu` is as for TargetFor.
absl::StatusOr<llvm::orc::JITTargetMachineBuilder> MachineBuilderFor(const std::string& cpu);

// Verifies a finished `module`, merges its equal functions, and sets how hard `builder`'s machine will work on it.
absl::Status PrepareFor(llvm::Module& module, llvm::orc::JITTargetMachineBuilder& builder);

absl::Status Failure(llvm::Error error);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_MACHINE_H_
