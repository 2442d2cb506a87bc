// The traces of one Jit function, by the types of its arguments.

#ifndef LOOPGRAD_JIT_TRACES_H_
#define LOOPGRAD_JIT_TRACES_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <typeindex>
#include <utility>
#include <vector>

#include "loopgrad/code_cache.h"
#include "loopgrad/eager/traced_function.h"
#include "loopgrad/engines.h"
#include "loopgrad/jit.h"

namespace loopgrad::internal {

// Calls the function on `given`, and notes how its results nest.
Tensors CallFlat(const JitCall& call, const Tensors& given, std::vector<int64_t>& lengths);

class JitTraces {
 public:
  using Key = std::pair<std::type_index, absl::InlinedVector<int64_t, 16>>;
  struct Traced {
    Closure closure;
    // Of the vectors among its results.
    std::vector<int64_t> lengths;
    // Whether it leaves sizes of its arguments unknown.
    bool is_general = false;
  };
  enum class Shapes : uint8_t { kMayBeUnknown, kExact };

  using Result = absl::StatusOr<std::shared_ptr<const Traced>>;

  explicit JitTraces(const SessionOptions& options) : options_(PreferringNative(options)) {}

  // `lengths` are set if the function was called at all. `timeout` ends a wait for another thread's trace.
  Result Find(const JitCall& call, Shapes shapes, std::vector<int64_t>& lengths,
              absl::Duration timeout = absl::InfiniteDuration());

  absl::Duration timeout() const { return options_.timeout; }

 private:
  using Cache = CodeCache<Key, Traced>;
  using Build = absl::FunctionRef<Tensors(const Tensors&)>;

  // The calls that differ only in their tensors' sizes. The function is traced for each new shape all the same, as it
  // may use other C++ values by then, but traces that come out equal share their code.
  struct Family {
    // With the sizes that have varied unknown.
    std::vector<Type> arguments;
    bool needs_sizes = false;
    std::weak_ptr<const TracedFunction> general;
  };

  // Takes note of a call, and gives the types to trace it for; nothing if they are its own.
  std::optional<std::vector<Type>> GeneralTypes(const JitCall& call);
  // Nothing if the function must know the sizes, from then on too.
  std::optional<Closure> TraceGeneral(const JitCall& call, Build build, const ChargeBytes& charge);
  absl::StatusOr<Closure> TraceExact(const JitCall& call, Build build, const ChargeBytes& charge);
  // If it `captures_variables`, the trace is for the very variables among the arguments.
  Result Find(const JitCall& call, Shapes shapes, bool captures_variables, std::vector<int64_t>& lengths,
              absl::Duration timeout);

  SessionOptions options_;
  std::shared_ptr<ScratchPool> pool_ = std::make_shared<ScratchPool>();
  std::shared_ptr<Cache> cache_ = std::make_shared<Cache>();
  std::mutex mutex_;
  std::map<Key, Family> families_;  // Guarded by `mutex_`.
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_JIT_TRACES_H_
