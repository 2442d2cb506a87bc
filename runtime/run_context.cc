#include "loopgrad/runtime/run_context.h"

#include <new>
#include <system_error>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {

std::string RunPosition::ToString() const { return loop.empty() ? "" : Text(loop, ", iteration ", trips); }

std::shared_ptr<VariableState> SharedState::Variable(const std::string& name, const Type& declared) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<VariableState>& variable = variables_[name];
  if (variable == nullptr) {
    variable = std::make_shared<VariableState>();
    variable->name = name;
    variable->declared = declared;
  }
  return variable;
}

RunPosition SharedState::AskPosition() {
  const std::lock_guard lock(mutex_);
  ++alarm_.alerts;
  return position_;
}

RunContext::RunContext(SharedState& shared, const RunLimits& limits)
    : shared_(shared),
      limits_(limits),
      memory_(limits.memory_limit),
      seen_alerts_(shared.alarm_.alerts),
      cancellations_(shared.alarm_.cancellations) {
  // Longer waits would overflow the clock.
  if (limits.timeout >= absl::Hours(24 * 365)) return;
  watchdog_ = std::make_unique<Watchdog>();
  const auto watch = [this] {
    std::unique_lock lock(watchdog_->mutex);
    if (watchdog_->wake.wait_for(lock, absl::ToChronoNanoseconds(limits_.timeout),
                                 [&] { return watchdog_->run_ended; })) {
      return;
    }
    timed_out_ = true;
    ++shared_.alarm_.alerts;
  };
  try {
    watchdog_->thread = std::thread(watch);
  } catch (const std::system_error&) {
    throw std::bad_alloc();  // There is no room for its stack.
  }
}

RunContext::~RunContext() {
  if (watchdog_ == nullptr) return;
  {
    const std::lock_guard lock(watchdog_->mutex);
    watchdog_->run_ended = true;
  }
  watchdog_->wake.notify_one();
  watchdog_->thread.join();
}

absl::Status RunContext::Poll(RunPosition position) {
  const uint32_t alerts = shared_.alarm_.alerts;
  {
    const std::lock_guard lock(shared_.mutex_);
    shared_.position_ = std::move(position);
  }
  if (shared_.alarm_.cancellations != cancellations_) return absl::CancelledError("the run was cancelled");
  if (timed_out_) {
    return absl::DeadlineExceededError(Text("the timeout of ", absl::FormatDuration(limits_.timeout), " has passed"));
  }
  // A run that must end stays alerted.
  seen_alerts_ = alerts;
  return absl::OkStatus();
}

}  // namespace loopgrad::internal
