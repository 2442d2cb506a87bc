#include "loopgrad/compiler/native_engine.h"

#include <mutex>

#include "loopgrad/compiler/llvm/code.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/compiler/support/threads.h"
#include "loopgrad/compiler/workspace.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

class NativeExecutable : public Executable {
 public:
  NativeExecutable(Function function, LoweredFunction lowered)
      : function_(std::move(function)),
        result_types_(function_->types(function_->results())),
        lowered_(std::move(lowered)) {}

  absl::Status GenerateCode(const std::string& cpu) {
    LG_ASSIGN_OR_RETURN(code_, CompileInProcess(lowered_.program, cpu));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Value>> Run(std::vector<Value> arguments, RunContext& context) const override {
    LG_ASSIGN_OR_RETURN(std::unique_ptr<Workspace> workspace, Borrow());
    absl::StatusOr<std::vector<Value>> results =
        workspace->Run(code_.entry, std::move(arguments), result_types_, context);
    if (results.ok()) Return(std::move(workspace));
    return results;
  }

  absl::Status RunOnBuffers(const Buffers& buffers, RunContext& context) const override {
    LG_ASSIGN_OR_RETURN(std::unique_ptr<Workspace> workspace, Borrow());
    LG_RETURN_IF_ERROR(workspace->RunOnBuffers(code_.entry, buffers, context));
    Return(std::move(workspace));
    return absl::OkStatus();
  }

  std::vector<KernelCall> fallbacks() const override { return lowered_.fallbacks; }

 private:
  absl::StatusOr<std::unique_ptr<Workspace>> Borrow() const {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return Workspace::Create(lowered_.program);
    std::unique_ptr<Workspace> workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  // Not after a run that failed, which may have filled the memory.
  void Return(std::unique_ptr<Workspace> workspace) const {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(workspace));
  }

  Function function_;  // Owns the nodes that the program calls.
  std::vector<Type> result_types_;
  LoweredFunction lowered_;
  MachineCode code_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace

absl::StatusOr<LoweredFunction> LowerAndPlan(const FuncGraph& function, const CompileOptions& options) {
  LG_ASSIGN_OR_RETURN(Target target, TargetFor(options.cpu));
  target.is_standalone = options.is_standalone;
  target.threads =
      std::min(options.threads > 0 ? options.threads : kMaxParts, options.is_standalone ? kMaxParts : AvailableCores());
  LG_ASSIGN_OR_RETURN(LoweredFunction lowered, Lower(function, target));
  Plan(lowered.program);
  return lowered;
}

absl::StatusOr<std::unique_ptr<Executable>> Compile(const Function& function, const CompileOptions& options) {
  LG_ASSIGN_OR_RETURN(LoweredFunction lowered, LowerAndPlan(*function, options));
  if (std::getenv("LOOPGRAD_PRINT_PLAN") != nullptr) std::fputs(lowered.program.ToString().c_str(), stderr);
  auto executable = std::make_unique<NativeExecutable>(function, std::move(lowered));
  LG_RETURN_IF_ERROR(executable->GenerateCode(options.cpu));
  return executable;
}

}  // namespace loopgrad::internal::native
