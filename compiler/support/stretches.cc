#include "loopgrad/compiler/support/stretches.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <new>

#include "loopgrad/compiler/support/threads.h"

namespace loopgrad::internal::native {
namespace {

class Job;

// What one core keeps from run to run. Its frame follows it.
struct alignas(kFrameAlignment) Worker {
  Frame* parent;
  Job* job;
  // The worker's first argument.
  int64_t begin;
  int64_t end;
  int64_t stretch;

  Frame* frame() { return reinterpret_cast<Frame*>(this + 1); }
};

// Those who hold one do little meanwhile.
class Lock {
 public:
  explicit Lock(std::atomic<bool>& is_held) : is_held_(is_held) {
    while (is_held_.exchange(true, std::memory_order_acquire)) sched_yield();
  }
  ~Lock() { is_held_.store(false, std::memory_order_release); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  std::atomic<bool>& is_held_;
};

Worker& WorkerOf(Frame* frame) { return *static_cast<Worker*>(frame->host); }

bool ChargeTo(Frame* parent, int64_t bytes) {
  const Lock lock(parent->is_busy);
  return parent->charge(parent, bytes);
}

}  // namespace

struct Crew {
  Crew* next;
  EntryPoint entry;
  int64_t slot_count;
  int64_t worker_bytes;
  Worker* workers[kMaxParts];
};

namespace {

// Null if there is no memory.
Crew* CrewFor(Frame* frame, const Stretches& stretches) {
  for (Crew* crew = frame->crews; crew != nullptr; crew = crew->next) {
    if (crew->entry == stretches.entry) return crew;
  }
  void* memory = std::malloc(sizeof(Crew));
  if (memory == nullptr) return nullptr;
  constexpr int64_t kAlignment = kFrameAlignment;
  const int64_t trip_bytes = (frame->loop_count * 8 + kAlignment - 1) / kAlignment * kAlignment;
  const int64_t bytes = static_cast<int64_t>(sizeof(Worker)) + stretches.frame_bytes + trip_bytes;
  return frame->crews = new (memory) Crew{frame->crews, stretches.entry, stretches.slot_count, bytes, {}};
}

class Job {
 public:
  Job(Frame* parent, const Stretches& stretches, void* const* tensors, Crew& crew)
      : parent_(parent),
        plan_(stretches),
        tensors_(tensors),
        crew_(crew),
        seen_alerts_(parent->seen_alerts),
        stretch_count_((stretches.count - 1) / stretches.length + 1) {}

  int32_t Run() {
    const int64_t threads = std::min(plan_.threads, stretch_count_);
    for (int64_t thread = 0; thread < threads; ++thread) {
      if (!Enlist(crew_.workers[thread])) return NoMemory();
    }
    // With one stretch, the loops inside it can have the cores.
    if (threads == 1) {
      Work(this, 0);
    } else {
      LoopgradRunParts(Work, this, threads);
    }
    return failed_ == nullptr ? kDone : Report();
  }

 private:
  static constexpr int64_t kNoStretch = std::numeric_limits<int64_t>::max();

  int32_t NoMemory() const {
    parent_->details[0] = -1;
    return static_cast<int32_t>(plan_.no_memory);
  }

  Worker* NewWorker() const {
    if (!ChargeTo(parent_, crew_.worker_bytes)) return nullptr;
    void* memory = std::aligned_alloc(kFrameAlignment, crew_.worker_bytes);
    if (memory == nullptr) {
      ChargeTo(parent_, -crew_.worker_bytes);
      return nullptr;
    }
    auto* worker = new (memory) Worker{parent_};
    const auto charge = [](Frame* frame, int64_t bytes) { return ChargeTo(WorkerOf(frame).parent, bytes); };
    auto* frame = new (worker->frame()) Frame{.poll = Poll, .charge = charge, .host = worker};
    frame->trips = reinterpret_cast<int64_t*>(reinterpret_cast<std::byte*>(frame) + plan_.frame_bytes);
    frame->loop_count = parent_->loop_count;
    std::fill_n(frame->trips, frame->loop_count, -1);
    std::fill_n(frame->slots(), plan_.slot_count, Slot());
    frame->slots()[0].data = reinterpret_cast<std::byte*>(&worker->begin);
    return worker;
  }

  bool Enlist(Worker*& worker) {
    if (worker == nullptr) worker = NewWorker();
    if (worker == nullptr) return false;
    worker->job = this;
    Frame* frame = worker->frame();
    std::ranges::copy(parent_->sizes, frame->sizes);
    frame->alerts = parent_->alerts;
    frame->seen_alerts = seen_alerts_;
    for (int64_t i = 0; i < plan_.tensor_count; ++i) frame->slots()[i + 1].data = static_cast<std::byte*>(tensors_[i]);
    return true;
  }

  // A stretch also stops once an earlier one has failed, as the loop would never have come to it.
  static bool Poll(Frame* frame, int64_t /*loop*/, int64_t gangs) {
    const Worker& worker = WorkerOf(frame);
    const Stretches& plan = worker.job->plan_;
    Frame* parent = worker.parent;
    const Lock lock(parent->is_busy);
    const bool is_outermost = plan.outer_loop < 0;
    const bool goes_on = parent->poll(parent, is_outermost ? plan.loop : plan.outer_loop,
                                      is_outermost ? worker.begin + gangs * plan.lanes : plan.outer_trips);
    frame->seen_alerts = parent->seen_alerts;
    return goes_on && worker.stretch <= worker.job->failed_stretch_;
  }

  static void Work(const void* own, int64_t thread) {
    Job& job = *static_cast<Job*>(const_cast<void*>(own));
    Worker& worker = *job.crew_.workers[thread];
    for (worker.stretch = job.next_++; worker.stretch < std::min(job.stretch_count_, job.failed_stretch_.load());
         worker.stretch = job.next_++) {
      worker.begin = worker.stretch * job.plan_.length;
      worker.end = worker.begin + std::min(job.plan_.length, job.plan_.count - worker.begin);
      if (const int32_t code = job.plan_.entry(worker.frame()); code != kDone) return job.NoteFailure(worker, code);
    }
  }

  void NoteFailure(Worker& worker, int32_t code) {
    const Lock lock(is_noting_);
    if (worker.stretch > failed_stretch_) return;
    failed_stretch_ = worker.stretch;
    failed_ = &worker;
    code_ = code;
    ++*parent_->alerts;
  }

  void TakeDetails(int64_t trip) const {
    Frame* frame = failed_->frame();
    std::ranges::copy(frame->details, parent_->details);
    std::copy_n(frame->trips, frame->loop_count, parent_->trips);
    if (frame->loop_count > 0) parent_->trips[plan_.loop] = trip;
  }

  // A gang stops at the first failure of any lane, before it has written anything. Its trips then run one at a time,
  // each in the first lane, to find the one that the loop would have stopped at.
  int32_t Report() {
    Frame* frame = failed_->frame();
    const int64_t gangs = frame->loop_count > 0 ? std::max<int64_t>(frame->trips[plan_.loop], 0) : 0;
    const int64_t first = failed_->begin + gangs * plan_.lanes;
    TakeDetails(first);
    if (code_ == kStopped) {
      // Other workers may have called the host since it refused.
      Poll(frame, plan_.loop, gangs);
      return code_;
    }
    const int64_t end = frame->loop_count > 0 && plan_.lanes > 1 ? std::min(first + plan_.lanes, failed_->end) : first;
    for (int64_t trip = first; trip < end; ++trip) {
      failed_->begin = trip;
      failed_->end = trip + 1;
      std::fill_n(frame->trips, frame->loop_count, -1);
      if (const int32_t code = plan_.entry(frame); code != kDone) {
        TakeDetails(trip);
        return code;
      }
    }
    return code_;
  }

  Frame* parent_;
  const Stretches& plan_;
  void* const* tensors_;
  Crew& crew_;
  uint32_t seen_alerts_;
  int64_t stretch_count_;
  std::atomic<int64_t> next_ = 0;
  // The earliest failure so far.
  std::atomic<bool> is_noting_ = false;
  std::atomic<int64_t> failed_stretch_ = kNoStretch;
  Worker* failed_ = nullptr;
  int32_t code_ = kDone;
};

}  // namespace

int32_t LoopgradRunStretches(Frame* frame, const Stretches* stretches, void* const* tensors) {
  if (stretches->count <= 0) return kDone;
  if (Crew* crew = CrewFor(frame, *stretches)) return Job(frame, *stretches, tensors, *crew).Run();
  frame->details[0] = -1;
  return static_cast<int32_t>(stretches->no_memory);
}

void ReleaseCrews(Frame* frame) {
  while (Crew* crew = frame->crews) {
    for (Worker* worker : crew->workers) {
      if (worker == nullptr) continue;
      ReleaseContents(worker->frame(), crew->slot_count);
      std::free(worker);
      frame->charge(frame, -crew->worker_bytes);
    }
    frame->crews = crew->next;
    std::free(crew);
  }
}

}  // namespace loopgrad::internal::native
