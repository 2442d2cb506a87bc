#include "loopgrad/runtime/speculation.h"

#include <atomic>
#include <utility>

#include "loopgrad/graph/errors.h"
#include "loopgrad/transforms/speculate.h"

namespace loopgrad::internal {
namespace {

// Data that needed care once is likely to again, so this many runs go straight to the careful code.
constexpr int kRunsWithoutSpeculating = 16;

class SpeculativeExecutable : public Executable {
 public:
  SpeculativeExecutable(std::unique_ptr<Executable> plain, CompileLater compile_careful)
      : plain_(std::move(plain)), compile_careful_(std::move(compile_careful)) {}

  absl::StatusOr<std::vector<Value>> Run(std::vector<Value> arguments, RunContext& context) const override {
    if (Speculates()) {
      absl::StatusOr<std::vector<Value>> results = plain_->Run(arguments, context);
      if (!NeedsCare(results.status())) return results;
    }
    LG_ASSIGN_OR_RETURN(const std::shared_ptr<const Executable> careful, Careful(context));
    return careful->Run(std::move(arguments), context);
  }

  absl::Status RunOnBuffers(const Buffers& buffers, RunContext& context) const override {
    if (Speculates()) {
      absl::Status status = plain_->RunOnBuffers(buffers, context);
      if (!NeedsCare(status)) return status;
    }
    LG_ASSIGN_OR_RETURN(const std::shared_ptr<const Executable> careful, Careful(context));
    return careful->RunOnBuffers(buffers, context);
  }

  bool is_native() const override { return plain_->is_native(); }
  std::vector<KernelCall> fallbacks() const override { return plain_->fallbacks(); }
  std::vector<LoopPlacement> loops() const override { return plain_->loops(); }

 private:
  bool Speculates() const {
    if (careful_runs_left_ <= 0) return true;
    --careful_runs_left_;
    return false;
  }

  bool NeedsCare(const absl::Status& status) const {
    if (status.ok() || !IsFailedSpeculation(status)) return false;
    careful_runs_left_ = kRunsWithoutSpeculating;
    return true;
  }

  CompiledOnce<Executable>::Result Careful(RunContext& context) const {
    return careful_.Get([&] { return compile_careful_(context); }, &context);
  }

  std::unique_ptr<Executable> plain_;
  CompileLater compile_careful_;
  mutable std::atomic<int> careful_runs_left_ = 0;
  mutable CompiledOnce<Executable> careful_;
};

}  // namespace

std::unique_ptr<Executable> WithCarefulFallback(std::unique_ptr<Executable> plain, CompileLater compile_careful) {
  return std::make_unique<SpeculativeExecutable>(std::move(plain), std::move(compile_careful));
}

}  // namespace loopgrad::internal
