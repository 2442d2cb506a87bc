// Linking this file gives sessions the native engine.

#include <cstdlib>

#include "loopgrad/compiler/native_engine.h"
#include "loopgrad/engines.h"

// A name by which a linker can be told to take this file from an archive.
extern "C" const bool kLoopgradNativeEngine = true;

namespace loopgrad::internal {

absl::StatusOr<std::unique_ptr<Executable>> CompileWithNativeEngine(const Function& function, int threads,
                                                                    std::shared_ptr<ScratchPool> pool) {
  const char* cpu = std::getenv("LOOPGRAD_CPU");
  return native::Compile(function, {.cpu = cpu ? cpu : "", .threads = threads, .pool = std::move(pool)});
}

}  // namespace loopgrad::internal
