#include "loopgrad/engines.h"

#include "loopgrad/graph/abandonment.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/passes.h"
#include "loopgrad/runtime/interpreter.h"
#include "loopgrad/runtime/interruptible.h"
#include "loopgrad/runtime/speculation.h"
#include "loopgrad/transforms/dataflow.h"

namespace loopgrad::internal {
namespace {

using Code = absl::StatusOr<std::unique_ptr<Executable>>;

// If a `run` waits for `compile`, its timeout or cancellation ends that too.
template <typename Compile>
auto WhileWaiting(RunContext* run, Compile compile) -> decltype(compile()) {
  if (run == nullptr) return compile();
  const auto result = std::make_shared<decltype(compile())>();
  const absl::Status status = DoInterruptibly([=] { *result = compile(); }, *run);
  if (!status.ok()) return WithContext(status, "while compiling");
  return std::move(*result);
}

struct CodeGenerator {
  Engine engine;
  int threads;
  std::shared_ptr<ScratchPool> pool;

  Code From(const Function& optimized) const {
    LG_RETURN_IF_ERROR(CheckNotAbandoned());
    return engine == Engine::kNative ? CompileWithNativeEngine(optimized, threads, pool) : MakeInterpreter(optimized);
  }
};

CompileLater CarefulCompiler(const CodeGenerator& generator, const Function& function) {
  const auto compile = [=]() -> Code {
    const Context unrecorded(nullptr);
    LG_ASSIGN_OR_RETURN(const Function careful, Optimize(function));
    return generator.From(careful);
  };
  return [=](RunContext& run) { return WhileWaiting(&run, compile); };
}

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
  LG_ASSIGN_OR_RETURN(const Speculation first, OptimizeSpeculatively(function));
  CodeGenerator generator{options.engine, options.threads, pool};
  if (options.engine == Engine::kAuto) {
    generator.engine = has_native && HasLoop(*first.function) ? Engine::kNative : Engine::kInterpreter;
  }
  LG_ASSIGN_OR_RETURN(std::unique_ptr<Executable> code, generator.From(first.function));
  if (first.needs_fallback) code = WithCarefulFallback(std::move(code), CarefulCompiler(generator, function));
  return Compiled{generator.engine, std::move(code)};
}

}  // namespace

SessionOptions PreferringNative(SessionOptions options) {
  if (options.engine == Engine::kAuto && CompileWithNativeEngine != nullptr) options.engine = Engine::kNative;
  return options;
}

absl::StatusOr<Compiled> CompileFor(const SessionOptions& options, const Function& function,
                                    const std::shared_ptr<ScratchPool>& pool, RunContext* run) {
  return WhileWaiting(run, [=] { return CompileHere(options, function, pool); });
}

}  // namespace loopgrad::internal
