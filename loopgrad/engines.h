// The choice of engine.

#ifndef LOOPGRAD_ENGINES_H_
#define LOOPGRAD_ENGINES_H_

#include <memory>

#include "absl/status/statusor.h"
#include "loopgrad/code_cache.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/runtime/executable.h"
#include "loopgrad/runtime/scratch_pool.h"
#include "loopgrad/session.h"

namespace loopgrad::internal {

// Defined only in programs that link the native engine, which keeps LLVM out of the others.
[[gnu::weak]] absl::StatusOr<std::unique_ptr<Executable>> CompileWithNativeEngine(const Function& function, int threads,
                                                                                  std::shared_ptr<ScratchPool> pool);

struct Compiled {
  std::unique_ptr<Executable> executable;
  std::vector<Type> results;
  // Whether it takes sizes at run time.
  bool is_general = false;
};

RunLimits LimitsOf(const SessionOptions& options);

// `options`, in which kAuto asks for the native engine whenever the program links it.
SessionOptions PreferringNative(SessionOptions options);

// Only native code can take sizes at run time.
bool MayRunNatively(const SessionOptions& options);

// Optimises `function`, which is typed for its arguments, and gives it to the engine that `options` ask for.
// The code keeps its scratch in `pool`, and calls `charge` with its size, now and whenever it grows. If a `run` is
// waiting for it, that run's timeout or cancellation ends this too.
absl::StatusOr<Compiled> CompileFor(const SessionOptions& options, const Function& function,
                                    const std::shared_ptr<ScratchPool>& pool, const ChargeBytes& charge,
                                    RunContext* run);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_ENGINES_H_
