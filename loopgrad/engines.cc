#include "loopgrad/engines.h"

#include "loopgrad/graph/abandonment.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/replica_link.h"
#include "loopgrad/passes.h"
#include "loopgrad/runtime/interpreter.h"
#include "loopgrad/runtime/interruptible.h"
#include "loopgrad/runtime/speculation.h"
#include "loopgrad/runtime/warming_up.h"
#include "loopgrad/transforms/dataflow.h"
#include "loopgrad/transforms/run_time_sizes.h"

namespace loopgrad::internal {
namespace {

// What one compilation gives. Its size is charged only once a caller takes it, as abandoned work is thrown away.
struct Code {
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
    return Code{std::move(executable), bytes};
  }

  // For code that a later run may need.
  CompileLater Later(absl::StatusOr<Code> (Compiler::*compile)() const) const {
    return [*this, compile](RunContext& run) -> absl::StatusOr<std::unique_ptr<Executable>> {
      LG_ASSIGN_OR_RETURN(Code code, WhileWaiting(&run, [*this, compile] {
                            const Context unrecorded(nullptr);
                            return (this->*compile)();
                          }));
      charge(code.bytes);
      return std::move(code.executable);
    };
  }

  Compiler For(Engine engine) const {
    Compiler other = *this;
    other.options.engine = engine;
    return other;
  }

  absl::StatusOr<Code> CompileCareful() const {
    LG_ASSIGN_OR_RETURN(const Function careful, Optimize(function, {options.keep_subnormals}));
    return Generate(careful);
  }

  absl::StatusOr<Code> GenerateWithFallback(const Speculation& first) const {
    LG_ASSIGN_OR_RETURN(Code code, Generate(first.function));
    if (first.needs_fallback) {
      code.executable = WithCarefulFallback(std::move(code.executable), Later(&Compiler::CompileCareful));
    }
    return code;
  }

  absl::StatusOr<Code> ChooseEngine(const Speculation& first) const {
    if (CompileWithNativeEngine == nullptr) return For(Engine::kInterpreter).GenerateWithFallback(first);
    const int64_t runs = HasLoop(*first.function) ? 0 : RunsBeforeCompiling(*first.function);
    if (runs == 0) return For(Engine::kNative).GenerateWithFallback(first);
    if (!SizeSourcesOf(*function).empty()) return Unimplemented("the interpreter takes no sizes at run time");
    LG_ASSIGN_OR_RETURN(Code code, For(Engine::kInterpreter).GenerateWithFallback(first));
    // Compiling could make a run miss a timeout that those before it met.
    if (options.timeout != absl::InfiniteDuration()) return code;
    code.executable = CompiledAfter(runs, std::move(code.executable), For(Engine::kNative).Later(&Compiler::Compile));
    return code;
  }

  absl::StatusOr<Code> Compile() const {
    LG_RETURN_IF_ERROR(CheckInlinedSize(*function));
    // The passes would move and merge the nodes that a message should name.
    if (options.check_numerics) {
      LG_ASSIGN_OR_RETURN(const Function runnable, MakeRunnable(function));
      return For(Engine::kInterpreter).Generate(runnable);
    }
    if (options.engine == Engine::kNative && CompileWithNativeEngine == nullptr) {
      return absl::FailedPreconditionError("this program does not link the native engine");
    }
    const PassOptions passes = {.keeps_subnormals = options.keep_subnormals,
                                .is_interpreted = !MayRunNatively(options)};
    LG_ASSIGN_OR_RETURN(const Speculation first, OptimizeSpeculatively(function, passes));
    return options.engine == Engine::kAuto ? ChooseEngine(first) : GenerateWithFallback(first);
  }
};

}  // namespace

RunLimits LimitsOf(const SessionOptions& options) {
  return {options.threads, options.timeout, options.memory_limit, options.keep_subnormals};
}

SessionOptions PreferringNative(SessionOptions options) {
  if (options.engine == Engine::kAuto && CompileWithNativeEngine != nullptr) options.engine = Engine::kNative;
  return options;
}

bool MayRunNatively(const SessionOptions& options) {
  return CompileWithNativeEngine != nullptr && options.engine != Engine::kInterpreter && !options.check_numerics;
}

absl::StatusOr<Compiled> CompileFor(const SessionOptions& options, const Function& function,
                                    const std::shared_ptr<ScratchPool>& pool, const ChargeBytes& charge,
                                    RunContext* run) {
  Compiler compiler{options, function, pool, charge};
  if (const ReplicaLink* link = ReplicaLink::Current(); link && options.threads == 0)
    compiler.options.threads = link->place.cores;
  LG_ASSIGN_OR_RETURN(Code code, WhileWaiting(run, [compiler] { return compiler.Compile(); }));
  // A fallback or a Jit function keeps `function` too. Its constants are the caller's to count.
  charge(code.bytes + GraphBytes(*function, /*source=*/function.get()));
  return Compiled{std::move(code.executable), function->types(function->results()), !SizeSourcesOf(*function).empty()};
}

}  // namespace loopgrad::internal
