#include "loopgrad/api/engines.h"

#include "loopgrad/graph/abandonment.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/passes/dataflow.h"
#include "loopgrad/runtime/interpreter.h"
#include "loopgrad/runtime/interruptible.h"
#include "loopgrad/runtime/prepare.h"

namespace loopgrad::internal {
namespace {

absl::StatusOr<Compiled> CompileHere(const SessionOptions& options, const Function& function,
                                     const std::shared_ptr<ScratchPool>& pool) {
  LG_RETURN_IF_ERROR(CheckInlinedSize(*function));
  // The passes would move and merge the nodes that a message should name.
  if (options.check_numerics) {
    LG_ASSIGN_OR_RETURN(const Function runnable, MakeRunnable(function));
    return Compiled{Engine::kInterpreter, MakeInterpreter(runnable, /*check_numerics=*/true)};
  }
  const bool has_native = CompileWithNativeEngine != nullptr;
  if (options.engine == Engine::kNative && !has_native) {
    return absl::FailedPreconditionError("this program does not link the native engine");
  }
  LG_ASSIGN_OR_RETURN(const Function optimized, Optimize(function));
  LG_RETURN_IF_ERROR(CheckNotAbandoned());
  if (options.engine == Engine::kInterpreter || !has_native ||
      (options.engine == Engine::kAuto && !HasLoop(*optimized))) {
    return Compiled{Engine::kInterpreter, MakeInterpreter(optimized)};
  }
  LG_ASSIGN_OR_RETURN(std::unique_ptr<Executable> native, CompileWithNativeEngine(optimized, options.threads, pool));
  return Compiled{Engine::kNative, std::move(native)};
}

}  // namespace

SessionOptions PreferringNative(SessionOptions options) {
  if (options.engine == Engine::kAuto && CompileWithNativeEngine != nullptr) options.engine = Engine::kNative;
  return options;
}

absl::StatusOr<Compiled> CompileFor(const SessionOptions& options, const Function& function,
                                    const std::shared_ptr<ScratchPool>& pool, RunContext* run) {
  if (run == nullptr) return CompileHere(options, function, pool);
  const auto compiled = std::make_shared<absl::StatusOr<Compiled>>();
  const absl::Status status = DoInterruptibly([=] { *compiled = CompileHere(options, function, pool); }, *run);
  if (!status.ok()) return WithContext(status, "while compiling");
  return std::move(*compiled);
}

}  // namespace loopgrad::internal
