#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {
namespace {

constexpr int64_t kPage = 4096;

int64_t Aligned(int64_t bytes) {
  constexpr int64_t kAlignment = kFrameAlignment;
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// For each storage, the statements from its first access to its last. One that a loop finds already in use lasts
// to the loop's end.
class Lifetimes {
 public:
  explicit Lifetimes(Program& program) : program_(program), spans_(program.storages.size(), {kNone, kNone}) {
    Visit(program.body);
  }

  const Interval& operator[](StorageId id) const { return spans_[id]; }

 private:
  void Visit(Block& block) {
    for (Statement& statement : block) {
      const int64_t start = ++now_;
      ForEachAccess(program_, statement, [&](const Access& access) {
        Interval& span = spans_[access.address.storage];
        span = {span.begin == kNone ? now_ : span.begin, now_ + 1};
      });
      ForEachBlock(statement, [&](Block& inner) { Visit(inner); });
      if (!statement.As<Loop>()) continue;
      ForEachWithin(statement, [&](Statement& inner) {
        ForEachAccess(program_, inner, [&](const Access& access) {
          if (Interval& span = spans_[access.address.storage]; span.begin < start) span.end = now_ + 1;
        });
      });
    }
  }

  Program& program_;
  std::vector<Interval> spans_;
  int64_t now_ = 0;
};

}  // namespace

void LayOutFrame(Program& program) {
  const Lifetimes lifetimes(program);
  const auto give_slot = [&](StorageId id) {
    if (program.storages[id].place == kNone) program.storages[id].place = program.slot_count++;
  };
  std::ranges::for_each(program.arguments, give_slot);
  std::ranges::for_each(program.results, give_slot);
  struct Event {
    int64_t time;
    bool starts;
    StorageId buffer;
    auto operator<=>(const Event&) const = default;
  };
  std::vector<Event> events;
  for (StorageId id = 0; id < std::ssize(program.storages); ++id) {
    const Storage::Kind kind = program.storages[id].kind;
    if (lifetimes[id].begin == kNone || kind == Storage::Kind::kConstant) continue;
    if (kind == Storage::Kind::kBuffer) {
      events.insert(events.end(), {{lifetimes[id].begin, true, id}, {lifetimes[id].end, false, id}});
    } else {
      give_slot(id);
    }
  }

  std::ranges::sort(events);
  // Buffers of one size take turns in a place. The last to be freed is the warmest.
  absl::flat_hash_map<Dim, std::vector<int64_t>> vacant;
  int64_t buffer_bytes = 0;
  for (const Event& event : events) {
    Storage& buffer = program.storages[event.buffer];
    const Dim bytes = buffer.is_growing() ? buffer.bytes() : Aligned(buffer.bytes().value() * program.lanes);
    std::vector<int64_t>& places = vacant[bytes];
    if (!event.starts) {
      // The lanes of a gang are at different points, so one may still need what another is done with.
      if (program.lanes == 1) places.push_back(buffer.place);
    } else if (!places.empty()) {
      buffer.place = places.back();
      places.pop_back();
    } else if (buffer.is_growing()) {
      give_slot(program.growing.emplace_back(event.buffer));
    } else {
      buffer.place = buffer_bytes;
      buffer_bytes += bytes.value() + (bytes.value() >= kPage ? kSkew : 0);
    }
  }

  const int64_t first_buffer = Aligned(static_cast<int64_t>(sizeof(Frame) + program.slot_count * sizeof(Slot)));
  for (Storage& storage : program.storages) {
    if (storage.kind == Storage::Kind::kBuffer && !storage.is_growing()) storage.place += first_buffer;
  }
  program.frame_bytes = first_buffer + buffer_bytes;
}

}  // namespace loopgrad::internal::native
