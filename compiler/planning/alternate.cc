// A stencil cannot update its state in place, so each trip ends by copying the new state over the old.

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {
namespace {

class Alternator {
 public:
  Alternator(Program& program, Loop& loop, const std::vector<int>& accesses, const std::vector<bool>& is_lent)
      : program_(program), loop_(loop), accesses_(accesses), is_lent_(is_lent) {
    for (size_t i = 0; i < loop.body.size(); ++i) {
      ForEachWithin(loop.body[i], [&](Statement& statement) {
        ForEachAccess(program, statement, [&](const Access& access) {
          Uses& uses = uses_[access.address.storage];
          uses = {uses.count + 1, i};
        });
      });
    }
  }

  // `after` gets the copies that bring each last state to the place that the rest of the program knows.
  void Run(Block& after) {
    for (size_t i = 0; i < loop_.body.size(); ++i) {
      auto* kernel = loop_.body[i].As<Kernel>();
      if (kernel == nullptr) continue;
      std::vector<Kernel::Output> others;
      for (const Kernel::Output& output : kernel->outputs) {
        if (IsLastCopy(*kernel, output, i)) {
          Alternate(kernel->terms[output.term].view.start.storage, output.view.start.storage, after);
        } else {
          others.push_back(output);
        }
      }
      if (others.size() == kernel->outputs.size()) continue;
      kernel->outputs = std::move(others);
      SimplifyTerms(*kernel);
    }
    if (places_.empty()) return;
    std::erase_if(loop_.body, [](const Statement& s) { return s.As<Kernel>() && s.As<Kernel>()->outputs.empty(); });
    for (Block* block : {&loop_.condition, &loop_.body}) ForEachWithin(*block, [&](Statement& s) { Redirect(s); });
  }

 private:
  // Of one storage in the body: how many, and which statement has the last.
  struct Uses {
    int count = 0;
    size_t last = 0;
  };

  // A half of a buffer, and the loop variable that has its offset.
  struct Place {
    StorageId buffer;
    ValueId offset;
  };

  bool IsWholeBuffer(const View& view, const Kernel& kernel) const {
    const Storage& storage = program_.storages[view.start.storage];
    return storage.kind == Storage::Kind::kBuffer && !storage.is_growing() && !is_lent_[view.start.storage] &&
           !places_.contains(view.start.storage) && storage.size == ElementCount(kernel.shape) &&
           IsContiguous(view, kernel.shape);
  }

  // Whether the output copies a temporary of the trip over another buffer, and the trip then touches neither again.
  // No other output can write that buffer, as those of one kernel never overlap.
  bool IsLastCopy(const Kernel& kernel, const Kernel::Output& output, size_t position) const {
    const Term& load = kernel.terms[output.term];
    if (!load.is_plain_load() || output.combine || output.scatter != kNone) return false;
    if (!IsWholeBuffer(load.view, kernel) || !IsWholeBuffer(output.view, kernel)) return false;
    const StorageId from = load.view.start.storage;
    const auto writes_source = [&](const Kernel::Output& other) { return other.view.start.storage == from; };
    return uses_.at(from).count == accesses_[from] && uses_.at(from).last == position &&
           uses_.at(output.view.start.storage).last == position && std::ranges::none_of(kernel.outputs, writes_source);
  }

  ValueId Define(const Operation& operation) {
    program_.values.push_back({operation});
    return static_cast<ValueId>(program_.values.size()) - 1;
  }

  // The state's buffer grows by a second half for the temporary, and the two change places after each trip.
  void Alternate(StorageId temporary, StorageId state, Block& after) {
    Kernel back = CopyKernel(program_, {state}, {state});
    Storage& storage = program_.storages[state];
    const int64_t bytes = (storage.bytes().value() + kFrameAlignment - 1) / kFrameAlignment * kFrameAlignment + kSkew;
    const int64_t second = bytes / static_cast<int64_t>(SizeOf(storage.dtype));
    storage.size += second;
    for (const auto& [id, start] : {std::pair(temporary, second), std::pair(state, int64_t{0})}) {
      loop_.initial.push_back(Define(IntConstant(kInt64, start)));
      loop_.results.push_back(Define({Opcode::kParameter, kInt64}));
      places_[id] = {state, loop_.variables.emplace_back(Define({Opcode::kParameter, kInt64}))};
    }
    loop_.next.insert(loop_.next.end(), {places_[state].offset, places_[temporary].offset});
    back.terms[0].view.start.indices = {loop_.results.back()};
    after.push_back({std::move(back)});
  }

  void Redirect(Statement& statement) {
    ForEachAccess(program_, statement, [&](const Access& access) {
      const auto place = places_.find(access.address.storage);
      if (place == places_.end()) return;
      access.address.storage = place->second.buffer;
      access.address.indices.push_back(place->second.offset);
    });
  }

  Program& program_;
  Loop& loop_;
  const std::vector<int>& accesses_;
  const std::vector<bool>& is_lent_;
  absl::flat_hash_map<StorageId, Uses> uses_;
  absl::flat_hash_map<StorageId, Place> places_;
};

}  // namespace

void AlternateBuffers(Program& program) {
  const std::vector<int> accesses = CountAccesses(program);
  // The host takes a borrowed variable back from where it put it, also if the loop fails.
  std::vector<bool> is_lent(program.storages.size());
  ForEachWithin(program.body, [&](Statement& statement) {
    if (!statement.As<HostCall>()) return;
    ForEachAccess(program, statement, [&](const Access& access) { is_lent[access.address.storage] = true; });
  });
  ExpandEach(program.body, [&](Statement& statement, Block& /*before*/, Block& after) {
    if (auto* loop = statement.As<Loop>()) Alternator(program, *loop, accesses, is_lent).Run(after);
  });
}

}  // namespace loopgrad::internal::native
