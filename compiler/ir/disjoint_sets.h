// Union-find, over the numbers from 0 up.
#ifndef LOOPGRAD_COMPILER_IR_DISJOINT_SETS_H_
#define LOOPGRAD_COMPILER_IR_DISJOINT_SETS_H_

#include <numeric>
#include <vector>

namespace loopgrad::internal::native {

class DisjointSets {
 public:
  explicit DisjointSets(size_t size = 0) : parents_(size) { std::iota(parents_.begin(), parents_.end(), 0); }

  // A new number, in a set of its own.
  int Add() { return parents_.emplace_back(static_cast<int>(parents_.size())); }

  int Root(int member) const {
    while (parents_[member] != member) {
      parents_[member] = parents_[parents_[member]];
      member = parents_[member];
    }
    return member;
  }

  // The root of `into` becomes that of both sets.
  void Join(int from, int into) { parents_[Root(from)] = Root(into); }

 private:
  mutable std::vector<int> parents_;  // Root shortens the paths that it follows.
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_IR_DISJOINT_SETS_H_
