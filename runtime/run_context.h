// What one run shares with its session: variables, limits and cancellation.

#ifndef LOOPGRAD_RUNTIME_RUN_CONTEXT_H_
#define LOOPGRAD_RUNTIME_RUN_CONTEXT_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "loopgrad/graph/memory.h"
#include "loopgrad/graph/rule_contexts.h"

namespace loopgrad::internal {

// The outermost loop that a run is in, and how many trips that has made. `loop` is empty outside loops.
struct RunPosition {
  std::string loop;
  int64_t trips = 0;

  // As in "While 'rnn', iteration 7".
  std::string ToString() const;
};

// What the runs that may be cancelled together watch.
struct Alarm {
  // If set, the one for the traced functions that this thread runs, which nothing else can cancel.
  static inline thread_local Alarm* of_this_thread = nullptr;

  // Ends the runs that are under way. A signal handler may call it.
  void Cancel() {
    ++cancellations;
    ++alerts;
  }

  std::atomic<uint32_t> cancellations = 0;
  // Changes whenever any run should poll, so that a loop has one word to watch.
  std::atomic<uint32_t> alerts = 0;
};

// What all the runs of a session share.
class SharedState : public Environment {
 public:
  explicit SharedState(Alarm* alarm = nullptr) : alarm_(alarm ? *alarm : own_alarm_) {}

  std::shared_ptr<VariableState> Variable(const std::string& name, const Type& declared) override;

  void Cancel() { alarm_.Cancel(); }
  // Where a run was when it was last asked. This asks again.
  RunPosition AskPosition();

 private:
  friend class RunContext;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<VariableState>> variables_;
  RunPosition position_;
  Alarm own_alarm_;
  Alarm& alarm_;
};

struct RunLimits {
  int threads = 0;
  absl::Duration timeout = absl::InfiniteDuration();
  int64_t memory_limit = 0;
  bool keeps_subnormals = false;
};

// Lives on the calling thread for the length of one run.
class RunContext {
 public:
  RunContext(SharedState& shared, const RunLimits& limits);
  ~RunContext();
  RunContext(const RunContext&) = delete;
  RunContext& operator=(const RunContext&) = delete;

  Environment* environment() const { return &shared_; }
  const RunLimits& limits() const { return limits_; }
  // That of the calling thread, for the threads that work for it.
  MemoryAccount& memory() const { return account_; }

  // Loops call Poll whenever `*alerts()` differs from `seen_alerts()`.
  std::atomic<uint32_t>* alerts() const { return &shared_.alarm_.alerts; }
  uint32_t seen_alerts() const { return seen_alerts_; }
  bool alerted() const { return alerts()->load(std::memory_order_relaxed) != seen_alerts_; }
  // Notes where the run is. An error if it was cancelled or its time is up.
  absl::Status Poll(RunPosition position);

 private:
  // Waits out the timeout, unless the run ends first.
  struct Watchdog {
    std::mutex mutex;
    std::condition_variable wake;
    bool run_ended = false;
    std::thread thread;
  };

  SharedState& shared_;
  RunLimits limits_;
  MemoryLimit memory_;
  MemoryAccount& account_ = MemoryAccount::OfThisThread();
  uint32_t seen_alerts_;
  uint32_t cancellations_;
  std::atomic<bool> timed_out_ = false;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_RUN_CONTEXT_H_
