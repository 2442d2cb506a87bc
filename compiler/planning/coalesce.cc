// Chaitin's coalescing, on storages rather than registers.

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/ir/disjoint_sets.h"
#include "loopgrad/compiler/planning/liveness.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

using Kind = Storage::Kind;

// Each round sees fewer conflicts than the one before, as removed copies no longer count as writes.
constexpr int kMaxRounds = 6;

class Round {
 public:
  explicit Round(Program& program)
      : program_(program), connected_(program.storages.size()), merged_(program.storages.size()) {}

  // Returns whether anything was merged.
  bool Run() {
    CollectCopies(program_.body, 0);
    for (const Candidate& copy : candidates_) connected_.Join(copy.from, copy.to);
    FindConflicts();
    // Copies in inner loops run most often, so they get the first chance.
    std::ranges::stable_sort(candidates_, std::greater(), &Candidate::depth);
    bool changed = false;
    for (const Candidate& copy : candidates_) changed |= Merge(merged_.Root(copy.from), merged_.Root(copy.to));
    if (changed) Rename();
    return changed;
  }

 private:
  struct Candidate {
    StorageId from;
    StorageId to;
    int depth;
  };

  bool IsWritable(StorageId id) const {
    return program_.storages[id].kind != Kind::kArgument && program_.storages[id].constant.empty();
  }

  void CollectCopies(Block& block, int depth) {
    for (Statement& statement : block) {
      if (const auto* copy = statement.As<Copy>(); copy && IsWritable(copy->from.storage)) {
        candidates_.push_back({copy->from.storage, copy->to.storage, depth});
      }
      ForEachBlock(statement, [&](Block& inner) { CollectCopies(inner, depth + (statement.As<Loop>() ? 1 : 0)); });
    }
  }

  void Conflict(StorageId a, StorageId b) {
    if (a == b || connected_.Root(a) != connected_.Root(b)) return;
    conflicts_[a].insert(b);
    conflicts_[b].insert(a);
  }

  void FindConflicts() {
    StorageSet involved;
    for (const Candidate& copy : candidates_) involved.insert({copy.from, copy.to});
    for (StorageId a : program_.arguments) {
      for (StorageId b : program_.arguments) Conflict(a, b);
    }
    WalkBackward(program_, [&](Statement& statement, const StorageSet& live) {
      const Copy* copy = statement.As<Copy>();
      ForEachAccess(program_, statement, [&](const Access& write) {
        const StorageId written = write.address.storage;
        if (!write.writes || !involved.contains(written)) return;
        for (StorageId other : live) {
          if (copy == nullptr || other != copy->from.storage) Conflict(written, other);
        }
        if (copy) return;
        // The host takes its boxes before it writes any.
        const bool is_host = statement.As<HostCall>() != nullptr;
        ForEachAccess(program_, statement, [&](const Access& other) {
          const bool is_aligned =
              other.elementwise && write.elementwise && InStep(*other.elementwise, *write.elementwise);
          if (other.writes || !(is_aligned || is_host)) Conflict(written, other.address.storage);
        });
      });
      return true;
    });
  }

  static bool InStep(const View& a, const View& b) {
    return a.strides == b.strides && a.start.offset == b.start.offset && a.start.indices == b.start.indices;
  }

  // Returns whether the two became one. A result takes in a buffer; else only storages of one kind merge.
  bool Merge(StorageId from, StorageId into) {
    const auto kind = [&](StorageId id) { return program_.storages[id].kind; };
    if (kind(from) == Kind::kResult) std::swap(from, into);
    const bool fits = kind(into) == Kind::kResult ? kind(from) == Kind::kBuffer : kind(from) == kind(into);
    if (from == into || !fits) return false;
    // Moving the smaller set of conflicts keeps the pass fast.
    if (kind(from) == kind(into) && conflicts_[from].size() > conflicts_[into].size()) std::swap(from, into);
    const StorageSet conflicts = conflicts_[from];
    if (std::ranges::any_of(conflicts, [&](StorageId other) { return merged_.Root(other) == into; })) return false;
    conflicts_[into].insert(conflicts.begin(), conflicts.end());
    merged_.Join(from, into);
    return true;
  }

  void Rename() {
    for (StorageId& id : program_.arguments) id = merged_.Root(id);
    for (StorageId& id : program_.results) id = merged_.Root(id);
    Rename(program_.body);
  }

  void Rename(Block& block) {
    for (Statement& statement : block) {
      ForEachAccess(program_, statement, [&](const Access& a) { a.address.storage = merged_.Root(a.address.storage); });
      ForEachBlock(statement, [&](Block& inner) { Rename(inner); });
    }
    std::erase_if(block, [](const Statement& s) { return s.As<Copy>() && s.As<Copy>()->from == s.As<Copy>()->to; });
  }

  Program& program_;
  std::vector<Candidate> candidates_;
  DisjointSets connected_;  // By any copies. Only conflicts within such a set matter.
  DisjointSets merged_;
  absl::flat_hash_map<StorageId, StorageSet> conflicts_;
};

}  // namespace

void Coalesce(Program& program) {
  for (int round = 0; round < kMaxRounds; ++round) {
    if (!Round(program).Run()) break;
  }
  ForEachWithin(program.body, [&](Statement& statement) {
    const Copy* copy = statement.As<Copy>();
    const Storage* to = copy ? &program.storages[copy->to.storage] : nullptr;
    if (to == nullptr || to->kind == Kind::kList || to->kind == Kind::kBox) return;
    statement.held = CopyKernel(program, copy->from, copy->to);
  });
}

}  // namespace loopgrad::internal::native
