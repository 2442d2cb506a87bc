// What some statements do, to tell whether another must stay after them.

#ifndef LOOPGRAD_COMPILER_PLANNING_EFFECTS_H_
#define LOOPGRAD_COMPILER_PLANNING_EFFECTS_H_

#include "absl/container/flat_hash_set.h"
#include "loopgrad/compiler/planning/liveness.h"

namespace loopgrad::internal::native {

class Effects {
 public:
  explicit Effects(Program& program) : program_(&program) {}

  void Add(Statement& statement);
  bool Precedes(Statement& statement) const;
  bool SharesMemoryWith(Statement& statement) const;
  bool has_check() const { return has_check_; }
  bool Defines(ValueId value) const { return values_.contains(value); }
  // Whether they read it without writing it, and whether they write it.
  bool Reads(StorageId id) const { return reads_.contains(id); }
  bool Writes(StorageId id) const { return writes_.contains(id); }

 private:
  Program* program_;
  absl::flat_hash_set<ValueId> values_;
  StorageSet reads_;
  StorageSet writes_;
  bool has_check_ = false;
};

// Whether it has blocks of its own, or calls the host.
bool IsBarrier(const Statement& statement);

// Whether it does more than Effects can tell, so that no kernel may move past it. Every barrier does, but for a Switch
// whose short branches only compute.
bool HidesEffects(const Statement& statement);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_PLANNING_EFFECTS_H_
