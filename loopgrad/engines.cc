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

// What one compilation gives. Its size is charged only once a caller takes it, as abandoned work is thrown away.
struct Code {
  Engine engine;
  std::unique_ptr<Executable> executable;
  int64_t bytes;
};

// If a `run` waits for `compile`, its timeout or cancellation ends that too.
absl::StatusOr<Code> WhileWaiting(RunContext* run, const std::function<absl::StatusOr<Code>()>& compile) {
  if (run == nullptr) return compile();
  const auto result = std::make_shared<absl::StatusOr<Code>>();
  const absl::Status status = DoInterruptibly([=] { *result = compile(); }, *run);
  if (!status.ok()) return WithContext(status, "while compiling");
  return std::move(*result);
}

// It owns what it uses, as it may outlive the call that made it.
struct Compiler {
  SessionOptions options;
  Function function;
  std::shared_ptr<ScratchPool> pool;
  ChargeBytes charge;

  absl::StatusOr<Code> Generate(const Function& optimized) const {
    LG_RETURN_IF_ERROR(CheckNotAbandoned());
    LG_ASSIGN_OR_RETURN(std::unique_ptr<Executable> executable,
                        options.engine == Engine::kNative ? CompileWithNativeEngine(optimized, options.threads, pool)
                                                          : MakeInterpreter(optimized, options.check_numerics));
    const int64_t bytes = GraphBytes(*optimized, function.get()) + executable->bytes();
    return Code{options.engine, std::move(executable), bytes};
  }

  absl::StatusOr<std::unique_ptr<Executable>> CompileCareful(RunContext& run) const {
    const auto compile = [*this]() -> absl::StatusOr<Code> {
      const Context unrecorded(nullptr);
      LG_ASSIGN_OR_RETURN(const Function careful, Optimize(function));
      return Generate(careful);
    };
    LG_ASSIGN_OR_RETURN(Code code, WhileWaiting(&run, compile));
    charge(code.bytes);
    return std::move(code.executable);
  }
};

absl::StatusOr<Code> CompileHere(Compiler compiler) {
  Engine& engine = compiler.options.engine;
  LG_RETURN_IF_ERROR(CheckInlinedSize(*compiler.function));
  // The passes would move and merge the nodes that a message should name.
  if (compiler.options.check_numerics) {
    engine = Engine::kInterpreter;
    LG_ASSIGN_OR_RETURN(const Function runnable, MakeRunnable(compiler.function));
    return compiler.Generate(runnable);
  }
  const bool has_native = CompileWithNativeEngine != nullptr;
  if (engine == Engine::kNative && !has_native) {
    return absl::FailedPreconditionError("this program does not link the native engine");
  }
  LG_ASSIGN_OR_RETURN(const Speculation first, OptimizeSpeculatively(compiler.function));
  if (engine == Engine::kAuto) engine = has_native && HasLoop(*first.function) ? Engine::kNative : Engine::kInterpreter;
  LG_ASSIGN_OR_RETURN(Code code, compiler.Generate(first.function));
  if (first.needs_fallback) {
    code.executable =
        WithCarefulFallback(std::move(code.executable), std::bind_front(&Compiler::CompileCareful, compiler));
  }
  return code;
}

}  // namespace

SessionOptions PreferringNative(SessionOptions options) {
  if (options.engine == Engine::kAuto && CompileWithNativeEngine != nullptr) options.engine = Engine::kNative;
  return options;
}

absl::StatusOr<Compiled> CompileFor(const SessionOptions& options, const Function& function,
                                    const std::shared_ptr<ScratchPool>& pool, const ChargeBytes& charge,
                                    RunContext* run) {
  const Compiler compiler{options, function, pool, charge};
  LG_ASSIGN_OR_RETURN(Code code, WhileWaiting(run, [compiler] { return CompileHere(compiler); }));
  // A fallback or a Jit function keeps `function` too. Its constants are the caller's to count.
  charge(code.bytes + GraphBytes(*function, /*source=*/function.get()));
  return Compiled{code.engine, std::move(code.executable), function->types(function->results())};
}

}  // namespace loopgrad::internal
