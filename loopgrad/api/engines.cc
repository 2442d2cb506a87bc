#include "loopgrad/api/engines.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/passes/dataflow.h"
#include "loopgrad/runtime/interpreter.h"
#include "loopgrad/runtime/prepare.h"

namespace loopgrad::internal {

SessionOptions PreferringNative(SessionOptions options) {
  if (options.engine == Engine::kAuto && CompileWithNativeEngine != nullptr) options.engine = Engine::kNative;
  return options;
}

absl::StatusOr<Compiled> CompileFor(const SessionOptions& options, const Function& function) {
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
  if (options.engine == Engine::kInterpreter || !has_native ||
      (options.engine == Engine::kAuto && !HasLoop(*optimized))) {
    return Compiled{Engine::kInterpreter, MakeInterpreter(optimized)};
  }
  LG_ASSIGN_OR_RETURN(std::unique_ptr<Executable> native, CompileWithNativeEngine(optimized, options.threads));
  return Compiled{Engine::kNative, std::move(native)};
}

}  // namespace loopgrad::internal
