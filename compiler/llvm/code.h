// From a planned Program to machine code. Users of this header need none of LLVM's.
#ifndef LOOPGRAD_COMPILER_LLVM_CODE_H_
#define LOOPGRAD_COMPILER_LLVM_CODE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/compiler/ir/program.h"
#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {

// `cpu` is a name of LLVM's, such as "x86-64" or "znver3"; empty or "native" for the one that this runs on.
absl::StatusOr<Target> TargetFor(const std::string& cpu);

struct MachineCode {
  EntryPoint entry;
  // The code is freed with the last copy of this.
  std::shared_ptr<void> owner;
  // About how much memory `owner` holds.
  int64_t bytes = 0;
};

// `program` must be planned for that CPU's Target, and must outlive the code.
absl::StatusOr<MachineCode> CompileInProcess(const Program& program, const std::string& cpu);

// An object file with the C function `name`, which takes each int64 run-time size, and a pointer to each argument and
// then to each result. It returns kBadSize or the status of an EntryPoint.
// It runs each of `attempts` in turn until one succeeds. Their target must be
// standalone, and they may have no boxes. `name` must not be that of a function that the code calls.
absl::StatusOr<std::string> CompileToObject(absl::Span<const Program> attempts, const std::string& cpu,
                                            const std::string& name);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_CODE_H_
