// What each engine makes of a function.

#ifndef LOOPGRAD_RUNTIME_EXECUTABLE_H_
#define LOOPGRAD_RUNTIME_EXECUTABLE_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/value.h"
#include "loopgrad/runtime/interruptible.h"
#include "loopgrad/runtime/run_context.h"

namespace loopgrad::internal {

// A node for which native code calls the interpreter's kernel.
struct KernelCall {
  std::string node;
  std::string op;
  bool in_loop = false;
  // Whether it may have had machine code if its sizes had been numbers.
  bool lacks_static_sizes = false;
};

// How native code runs one loop.
struct LoopPlacement {
  std::string node;
  // The trips that one core makes at once.
  int lanes = 1;
  bool shares_cores = false;
  // Why it has only one lane.
  std::string reason;
};

// The caller's memory for a function's first arguments and for all its results. Their types are static.
struct Buffers {
  absl::Span<const Type> input_types;
  absl::FunctionRef<const void*(size_t)> input;
  absl::Span<const Value> other_arguments;
  absl::Span<const Type> output_types;
  absl::FunctionRef<void*(size_t)> output;
};

// A function that is ready to run, on any number of threads at once.
class Executable {
 public:
  virtual ~Executable() = default;

  // `arguments` must have the function's types.
  virtual absl::StatusOr<std::vector<Value>> Run(std::vector<Value> arguments, RunContext& context) const = 0;
  // By default it calls Run, and copies the results.
  virtual absl::Status RunOnBuffers(const Buffers& buffers, RunContext& context) const;
  virtual bool is_native() const { return false; }
  virtual std::vector<KernelCall> fallbacks() const { return {}; }
  virtual std::vector<LoopPlacement> loops() const { return {}; }
  // About how much memory it holds beside its graph.
  virtual int64_t bytes() const { return 0; }
};

// Compiles within the time of the run that is given.
using CompileLater = std::function<absl::StatusOr<std::unique_ptr<Executable>>(RunContext&)>;

// Code that the first thread to need it compiles, with no lock held. A failure is not kept: the next caller tries anew.
template <typename Code>
class CompiledOnce {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const Code>>;

  // Null until it is compiled.
  std::shared_ptr<const Code> Peek() const {
    const std::lock_guard lock(mutex_);
    return code_;
  }

  // The timeout or cancellation of `run`, which may be null, ends a wait for another thread.
  Result Get(absl::FunctionRef<Result()> compile, RunContext* run) {
    std::unique_lock lock(mutex_);
    if (code_) return code_;
    if (compiler_ == std::this_thread::get_id()) return InvalidArgument("a function needs its own code to be traced");
    const absl::Status waited = WaitUntil([&] { return compiler_ == std::thread::id(); }, ended_, lock, run);
    if (!waited.ok()) return WithContext(waited, "while compiling");
    if (code_) return code_;
    compiler_ = std::this_thread::get_id();
    std::shared_ptr<const Code> code;
    const absl::Cleanup end = [&] {
      lock.lock();
      code_ = code;
      compiler_ = {};
      ended_.notify_all();
    };
    lock.unlock();
    LG_ASSIGN_OR_RETURN(code, compile());
    return Result(code);
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable ended_;
  std::thread::id compiler_;  // Of no thread, unless one is compiling.
  std::shared_ptr<const Code> code_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_EXECUTABLE_H_
