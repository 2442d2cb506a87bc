// The engine that compiles a whole function to machine code.
#ifndef LOOPGRAD_COMPILER_NATIVE_ENGINE_H_
#define LOOPGRAD_COMPILER_NATIVE_ENGINE_H_

#include <memory>
#include <string>

#include "loopgrad/compiler/lowering/lower.h"
#include "loopgrad/runtime/executable.h"
#include "loopgrad/runtime/scratch_pool.h"

namespace loopgrad::internal::native {

struct CompileOptions {
  // As for TargetFor.
  std::string cpu;
  // Zero for as many as the process has cores.
  int threads = 0;
  // As in Target.
  bool is_standalone = false;
  bool keeps_subnormals = false;
  // Where the code keeps its memory between runs. By default it shares that with no other code.
  std::shared_ptr<ScratchPool> pool = std::make_shared<ScratchPool>();
};

// `function`, which has been through Optimize, as a planned Program.
absl::StatusOr<LoweredFunction> LowerAndPlan(const FuncGraph& function, const CompileOptions& options);

absl::StatusOr<std::unique_ptr<Executable>> Compile(const Function& function, const CompileOptions& options);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_NATIVE_ENGINE_H_
