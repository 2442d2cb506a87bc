// The code of functions for the shapes that they are called with.

#ifndef LOOPGRAD_CODE_BY_SHAPE_H_
#define LOOPGRAD_CODE_BY_SHAPE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "loopgrad/code_cache.h"
#include "loopgrad/engines.h"
#include "loopgrad/size_pattern.h"
#include "loopgrad/transforms/run_time_sizes.h"

namespace loopgrad::internal {

// The first shapes get code of their own. Once sizes have changed, code that takes those at run time serves all calls
// that it can, until one shape stays. Any number of threads may use it.
class CodeByShape {
 public:
  struct Request {
    // Tells the function from the others here. The dtypes and ranks of its arguments are among what it tells.
    std::vector<int64_t> key;
    const SessionOptions& options;
    TypeFunction typed_for;
    // Their sizes are numbers.
    absl::Span<const Type> arguments;
    // The run that waits for the code, if any does.
    RunContext* run;
  };

  // `charge` hears of the size of all code, as for CompileFor. `declared` is as for SizePattern.
  explicit CodeByShape(std::shared_ptr<ScratchPool> pool = std::make_shared<ScratchPool>(),
                       ChargeBytes charge = nullptr, std::vector<Type> declared = {})
      : pool_(std::move(pool)), charge_(std::move(charge)), declared_(std::move(declared)) {}

  using Result = absl::StatusOr<std::shared_ptr<const Compiled>>;
  Result Find(const Request& request);
  // For these shapes alone.
  Result FindSpecialized(const Request& request);

 private:
  // With no executable, it records that the function cannot take those sizes at run time.
  struct Code : Compiled {
    std::vector<SizeSource> sources;
    std::vector<Dim> loop_state;

    bool Serves(const Sizes& sizes) const;
  };
  using Cache = CodeCache<std::vector<int64_t>, Code>;

  // The calls of one function that had no code of their own.
  struct History {
    SizePattern pattern;
    // The key of the last, and how many in a row have had it.
    std::vector<int64_t> last_key;
    int64_t repeats = 0;
  };

  // Nothing if the call is to get code of its own. `key` is that code's.
  std::optional<SizePattern::General> Note(const Request& request, std::vector<int64_t> key);
  absl::StatusOr<Code> Compile(const Request& request, const Function& function, const ChargeBytes& charge) const;
  absl::StatusOr<Code> CompileGeneral(const Request& request, absl::Span<const Type> arguments,
                                      const ChargeBytes& charge) const;

  std::shared_ptr<ScratchPool> pool_;
  ChargeBytes charge_;
  std::vector<Type> declared_;
  std::shared_ptr<Cache> cache_ = std::make_shared<Cache>();
  std::mutex mutex_;
  std::map<std::vector<int64_t>, History> histories_;  // Guarded by `mutex_`.
};

// Runs `function`, some of whose arguments' sizes are unknown, with a CodeByShape of its own.
std::unique_ptr<Executable> ForAnyShapes(const SessionOptions& options, Function function,
                                         std::shared_ptr<ScratchPool> pool, ChargeBytes charge);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_CODE_BY_SHAPE_H_
