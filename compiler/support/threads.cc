#include "loopgrad/compiler/support/threads.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "loopgrad/graph/subnormals.h"

namespace loopgrad::internal::native {
namespace {

// A loop hands out parts every few microseconds, and waking a thread takes longer than that. So a helper spins for
// some hundred microseconds before it sleeps.
constexpr int kSpinsBeforeSleep = 20'000;
// On a busy machine a thread that spins may hold the core of the one that it waits for, and use up its own share of
// the time in which it could work.
constexpr int kSpinsBeforeYield = 1'000;

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

// Helper i always gets part i, whose data are then in its cache.
struct alignas(64) Helper {
  enum State : int { kIdle, kAsleep, kOffered, kWorking };

  std::atomic<int> state = kIdle;
  bool is_started = false;
  // Waiting on `state` itself would need the C++ library.
  sem_t wake = {};
  void (*work)(const void*, int64_t) = nullptr;
  const void* inputs = nullptr;
  bool flushes_subnormals = false;

  bool Change(int from, int to) { return state.compare_exchange_strong(from, to); }
};

constinit Helper helpers[kMaxParts];
constinit std::atomic<bool> in_use = false;

void* Serve(void* own) {
  Helper& helper = *static_cast<Helper*>(own);
  for (int spins = 0;; ++spins) {
    if (helper.state.load(std::memory_order_relaxed) == Helper::kOffered) {
      spins = 0;
      if (!helper.Change(Helper::kOffered, Helper::kWorking)) continue;
      const SubnormalMode mode(helper.flushes_subnormals);
      helper.work(helper.inputs, &helper - helpers);
      helper.state.store(Helper::kIdle, std::memory_order_release);
    } else if (spins >= kSpinsBeforeSleep && helper.Change(Helper::kIdle, Helper::kAsleep)) {
      while (sem_wait(&helper.wake) != 0) Pause();
      spins = 0;
    }
    spins % kSpinsBeforeYield == kSpinsBeforeYield - 1 ? std::this_thread::yield() : Pause();
  }
}

// If no thread can be started, the caller does the helper's parts. Signals are for the program's own threads.
void Start(Helper& helper) {
  helper.is_started = true;
  sem_init(&helper.wake, /*pshared=*/0, /*value=*/0);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  if (pthread_create(&thread, nullptr, Serve, &helper) == 0) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

int AvailableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::clamp(CPU_COUNT(&cores), 1, kMaxParts) : 1;
}

void LoopgradRunParts(void (*work)(const void*, int64_t), const void* inputs, int64_t parts) {
  if (in_use.exchange(true, std::memory_order_acquire)) {
    for (int64_t part = 0; part < parts; ++part) work(inputs, part);
    return;
  }
  for (int64_t part = 1; part < parts; ++part) {
    Helper& helper = helpers[part];
    if (!helper.is_started) Start(helper);
    helper.work = work;
    helper.inputs = inputs;
    helper.flushes_subnormals = SubnormalMode::Flushes();
    if (helper.state.exchange(Helper::kOffered) == Helper::kAsleep) sem_post(&helper.wake);
  }
  work(inputs, 0);
  for (int64_t part = 1; part < parts; ++part) {
    if (helpers[part].Change(Helper::kOffered, Helper::kIdle)) work(inputs, part);
  }
  for (int64_t part = 1; part < parts; ++part) {
    for (int spins = 0; helpers[part].state.load(std::memory_order_acquire) == Helper::kWorking; ++spins) {
      spins < kSpinsBeforeYield ? Pause() : std::this_thread::yield();
    }
  }
  in_use.store(false, std::memory_order_release);
}

}  // namespace loopgrad::internal::native
