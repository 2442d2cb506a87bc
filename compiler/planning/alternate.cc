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

  // `before` and `after` get the copies from and to the places that the rest of the program knows.
  void Run(Block& before, Block& after) {
    for (size_t i = 0; i < loop_.body.size(); ++i) {
      auto* kernel = loop_.body[i].As<Kernel>();
      if (kernel == nullptr) continue;
      std::vector<Kernel::Output> others;
      for (const Kernel::Output& output : kernel->outputs) {
        if (IsLastCopy(*kernel, output, i)) {
          Alternate(kernel->terms[output.term].view.start.storage, output.view.start.storage, before, after);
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
    const bool is_own = storage.kind == Storage::Kind::kBuffer ||
                        (storage.kind == Storage::Kind::kResult && view.start.indices.empty());
    return is_own && storage.size - storage.padding == ElementCount(kernel.shape) && !is_lent_[view.start.storage] &&
           !places_.contains(view.start.storage);
  }

  // Whether the output copies a temporary of the trip over another buffer, and the trip then touches neither again.
  // No other output can write that buffer, as a plain one overlaps no other of its kernel.
  bool IsLastCopy(const Kernel& kernel, const Kernel::Output& output, size_t position) const {
    const Term& load = kernel.terms[output.term];
    if (!load.is_plain_load() || output.combine || output.scatter != kNone) return false;
    if (!IsWholeBuffer(load.view, kernel) || !IsWholeBuffer(output.view, kernel)) return false;
    if (load.view.strides != output.view.strides || load.view.start.offset != output.view.start.offset) return false;
    const StorageId from = load.view.start.storage;
    if (program_.storages[from].kind != Storage::Kind::kBuffer) return false;
    const auto writes_source = [&](const Kernel::Output& other) { return other.view.start.storage == from; };
    return uses_.at(from).count == accesses_[from] && uses_.at(from).last == position &&
           uses_.at(output.view.start.storage).last == position && std::ranges::none_of(kernel.outputs, writes_source);
  }

  // The offset at which a second half begins on a line of the cache, `gap` elements or a little less after the first.
  ValueId SecondHalf(Dim size, int64_t gap, int64_t line, Block& before) {
    if (size.known()) return program_.AddValue({IntConstant(kInt64, (size.value() + gap) & -line)});
    const ValueId end = program_.AddValue({.operation = {Opcode::kSize, kInt64}, .address = {.offset = size + gap}});
    const ValueId start = program_.AddValue(
        {.operation = {Opcode::kAnd, kInt64}, .operands = {end, program_.AddValue({IntConstant(kInt64, -line)})}});
    before.insert(before.end(), {{Compute{end}}, {Compute{start}}});
    return start;
  }

  // The state's buffer grows by a second half for the temporary, and the two change places after each trip. A result
  // cannot grow, and so moves to a buffer first.
  void Alternate(StorageId temporary, StorageId state, Block& before, Block& after) {
    const Storage storage = program_.storages[state];
    const bool moves = storage.kind == Storage::Kind::kResult;
    const StorageId both = moves ? program_.AddStorage({Storage::Kind::kBuffer, storage.dtype, storage.size}) : state;
    if (moves) before.push_back({CopyKernel(program_, {state}, {both})});
    Kernel back = CopyKernel(program_, {both}, {state});
    const auto element = static_cast<int64_t>(SizeOf(storage.dtype));
    const int64_t line = int64_t{kFrameAlignment} / element;
    const int64_t gap = kSkew / element + line - 1;
    program_.storages[both].size = 2 * storage.size + gap;
    const ValueId second = SecondHalf(storage.size, gap, line, before);
    for (const auto& [id, start] :
         {std::pair(temporary, second), std::pair(state, program_.AddValue({IntConstant(kInt64, 0)}))}) {
      loop_.initial.push_back(start);
      loop_.results.push_back(program_.AddValue({{Opcode::kParameter, kInt64}}));
      places_[id] = {both, loop_.variables.emplace_back(program_.AddValue({{Opcode::kParameter, kInt64}}))};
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
  ExpandEach(program.body, [&](Statement& statement, Block& before, Block& after) {
    if (auto* loop = statement.As<Loop>()) Alternator(program, *loop, accesses, is_lent).Run(before, after);
  });
}

}  // namespace loopgrad::internal::native
