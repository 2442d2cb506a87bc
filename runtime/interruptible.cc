#include "loopgrad/runtime/interruptible.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>
#include <optional>
#include <vector>

#include "loopgrad/graph/abandonment.h"
#include "loopgrad/graph/out_of_memory.h"

namespace loopgrad::internal {
namespace {

// A signal handler may cancel a run, and so cannot wake a thread that waits.
constexpr std::chrono::milliseconds kPollInterval(5);
// Work that ends this soon after the run should have is kept. Or a short timeout could never be met, even by a retry.
constexpr std::chrono::milliseconds kGrace(250);
// What a main thread usually has.
constexpr size_t kLeastStackBytes = size_t{8} << 20;
// The C library maps this much to give a thread a heap. Without one, each allocation would take a page.
constexpr int64_t kHeapBytes = int64_t{128} << 20;

struct Task {
  std::function<void()> work;
  std::atomic<bool> is_abandoned = false;
  std::mutex mutex;
  std::condition_variable ended;
  std::optional<absl::Status> status;  // Guarded by `mutex`.
};

// The threads whose work was abandoned.
class Stragglers {
 public:
  static Stragglers& Get() {
    static auto* const kStragglers = new Stragglers;
    return *kStragglers;
  }

  void Add(pthread_t thread) {
    const std::lock_guard lock(mutex_);
    std::erase_if(threads_, [](pthread_t earlier) { return pthread_tryjoin_np(earlier, nullptr) == 0; });
    threads_.push_back(thread);
  }

  void JoinAll() {
    const std::lock_guard lock(mutex_);
    for (pthread_t thread : threads_) pthread_join(thread, nullptr);
    threads_.clear();
  }

 private:
  std::mutex mutex_;
  std::vector<pthread_t> threads_;
};

// Stragglers use LLVM's static objects. The main thread's own objects are destroyed before any of those.
struct JoinAtExit {
  Stragglers& stragglers = Stragglers::Get();
  ~JoinAtExit() { stragglers.JoinAll(); }
};
thread_local JoinAtExit join_at_exit;
[[maybe_unused]] const JoinAtExit* const kOfMainThread = &join_at_exit;

void* Serve(void* argument) {
  const std::unique_ptr<std::shared_ptr<Task>> owner(static_cast<std::shared_ptr<Task>*>(argument));
  Task& task = **owner;
  AbandonWhen(&task.is_abandoned);
  absl::Status status = CatchOutOfMemory([&] {
    std::exchange(task.work, nullptr)();
    return absl::OkStatus();
  });
  AbandonWhen(nullptr);
  const std::lock_guard lock(task.mutex);
  task.status = std::move(status);
  task.ended.notify_one();
  return nullptr;
}

// The thread gets no signals: they are for the program's own threads.
std::optional<pthread_t> Start(const std::shared_ptr<Task>& task) {
  if (!CanMap(kHeapBytes + kLeastStackBytes)) return std::nullopt;
  auto* owner = new std::shared_ptr<Task>(task);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  size_t stack_bytes = 0;
  pthread_attr_getstacksize(&attributes, &stack_bytes);
  pthread_attr_setstacksize(&attributes, std::max(stack_bytes, kLeastStackBytes));
  sigset_t all;
  sigfillset(&all);
  pthread_attr_setsigmask_np(&attributes, &all);
  pthread_t thread;
  const int error = pthread_create(&thread, &attributes, Serve, owner);
  pthread_attr_destroy(&attributes);
  if (error == 0) return thread;
  delete owner;
  return std::nullopt;
}

}  // namespace

absl::Status WaitUntil(absl::FunctionRef<bool()> is_ready, std::condition_variable& changed,
                       std::unique_lock<std::mutex>& lock, RunContext* run) {
  while (!is_ready()) {
    if (run != nullptr && run->alerted()) {
      if (absl::Status status = run->Poll({}); !status.ok()) return status;
    }
    changed.wait_for(lock, kPollInterval);
  }
  return absl::OkStatus();
}

absl::Status DoInterruptibly(std::function<void()> work, RunContext& run) {
  const auto task = std::make_shared<Task>();
  task->work = std::move(work);
  const std::optional<pthread_t> thread = Start(task);
  if (!thread) {
    task->work();
    return absl::OkStatus();
  }
  std::unique_lock lock(task->mutex);
  const auto has_ended = [&] { return task->status.has_value(); };
  absl::Status waited = CatchOutOfMemory([&] { return WaitUntil(has_ended, task->ended, lock, &run); });
  if (task->ended.wait_for(lock, kGrace, has_ended)) {
    lock.unlock();
    pthread_join(*thread, nullptr);
    return *task->status;
  }
  task->is_abandoned = true;
  Stragglers::Get().Add(*thread);
  return waited;
}

}  // namespace loopgrad::internal
