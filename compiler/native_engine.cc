#include "loopgrad/compiler/native_engine.h"

#include "loopgrad/compiler/llvm/code.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/compiler/support/threads.h"
#include "loopgrad/compiler/workspace.h"
#include "loopgrad/graph/abandonment.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

class NativeExecutable : public Executable {
 public:
  NativeExecutable(Function function, LoweredFunction lowered, std::shared_ptr<ScratchPool> pool)
      : function_(std::move(function)),
        result_types_(function_->types(function_->results())),
        lowered_(std::move(lowered)),
        pool_(std::move(pool)) {}
  ~NativeExecutable() override { pool_->FreeAllOf(this); }

  absl::Status GenerateCode(const std::string& cpu) {
    LG_ASSIGN_OR_RETURN(code_, CompileInProcess(lowered_.program, cpu));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Value>> Run(std::vector<Value> arguments, RunContext& context) const override {
    LG_ASSIGN_OR_RETURN(std::unique_ptr<Workspace> workspace, Borrow(context));
    absl::StatusOr<std::vector<Value>> results =
        workspace->Run(code_.entry, std::move(arguments), result_types_, context);
    if (results.ok()) Return(std::move(workspace));
    return results;
  }

  absl::Status RunOnBuffers(const Buffers& buffers, RunContext& context) const override {
    LG_ASSIGN_OR_RETURN(std::unique_ptr<Workspace> workspace, Borrow(context));
    LG_RETURN_IF_ERROR(workspace->RunOnBuffers(code_.entry, buffers, context));
    Return(std::move(workspace));
    return absl::OkStatus();
  }

  bool is_native() const override { return true; }
  std::vector<KernelCall> fallbacks() const override { return lowered_.fallbacks; }
  std::vector<LoopPlacement> loops() const override { return lowered_.loops; }

  int64_t bytes() const override {
    // Most values have one statement that computes them.
    size_t bytes = lowered_.program.values.size() * (sizeof(Instruction) + sizeof(Statement));
    for (const Storage& storage : lowered_.program.storages) {
      // A constant that is not unique is the graph's.
      const Value& constant = storage.constant;
      if (constant.is_array() && constant.array().valid() && constant.array().is_unique()) {
        bytes += constant.array().bytes();
      }
    }
    return code_.bytes + static_cast<int64_t>(bytes);
  }

 private:
  absl::StatusOr<std::unique_ptr<Workspace>> Borrow(RunContext& context) const {
    if (std::unique_ptr<Scratch> kept = pool_->Take(this)) {
      return std::unique_ptr<Workspace>(static_cast<Workspace*>(kept.release()));
    }
    const auto make_room = [this](int64_t bytes, int64_t limit) { pool_->MakeRoom(this, bytes, limit); };
    return Workspace::Create(lowered_.program, make_room, context);
  }

  // Not after a run that failed, which may have filled the memory.
  void Return(std::unique_ptr<Workspace> workspace) const { pool_->Put(this, std::move(workspace)); }

  Function function_;  // Owns the nodes that the program calls.
  std::vector<Type> result_types_;
  LoweredFunction lowered_;
  std::shared_ptr<ScratchPool> pool_;
  MachineCode code_;
};

}  // namespace

absl::StatusOr<LoweredFunction> LowerAndPlan(const FuncGraph& function, const CompileOptions& options) {
  LG_ASSIGN_OR_RETURN(Target target, TargetFor(options.cpu));
  target.is_standalone = options.is_standalone;
  target.keeps_subnormals = options.keeps_subnormals;
  target.threads =
      std::min(options.threads > 0 ? options.threads : kMaxParts, options.is_standalone ? kMaxParts : AvailableCores());
  LG_ASSIGN_OR_RETURN(LoweredFunction lowered, Lower(function, target));
  LG_RETURN_IF_ERROR(CheckNotAbandoned());
  Plan(lowered.program);
  LG_RETURN_IF_ERROR(CheckNotAbandoned());
  return lowered;
}

absl::StatusOr<std::unique_ptr<Executable>> Compile(const Function& function, const CompileOptions& options) {
  LG_ASSIGN_OR_RETURN(LoweredFunction lowered, LowerAndPlan(*function, options));
  if (std::getenv("LOOPGRAD_PRINT_PLAN") != nullptr) std::fputs(lowered.program.ToString().c_str(), stderr);
  auto executable = std::make_unique<NativeExecutable>(function, std::move(lowered), options.pool);
  LG_RETURN_IF_ERROR(executable->GenerateCode(options.cpu));
  return executable;
}

}  // namespace loopgrad::internal::native
