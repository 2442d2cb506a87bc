#include "loopgrad/compiler/support/fresh_key.h"

#include <sys/random.h>

#include <atomic>

namespace loopgrad::internal::native {
namespace {

constinit std::atomic<uint64_t> next_key = 0;

}  // namespace

uint64_t LoopgradFreshKey() {
  if (uint64_t none = 0, first = 0; next_key == none && getrandom(&first, sizeof first, 0) > 0)
    next_key.compare_exchange_strong(none, first);
  return next_key++;
}

}  // namespace loopgrad::internal::native
