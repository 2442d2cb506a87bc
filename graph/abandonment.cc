#include "loopgrad/graph/abandonment.h"

namespace loopgrad::internal {
namespace {

thread_local const std::atomic<bool>* is_abandoned = nullptr;

}  // namespace

void AbandonWhen(const std::atomic<bool>* flag) { is_abandoned = flag; }

absl::Status CheckNotAbandoned() {
  if (is_abandoned == nullptr || !is_abandoned->load(std::memory_order_relaxed)) return absl::OkStatus();
  return absl::CancelledError("the work was abandoned");
}

}  // namespace loopgrad::internal
