// How a kernel goes along each row: the lanes of a step, where its loops end, and which sums it keeps meanwhile.

#ifndef LOOPGRAD_COMPILER_LLVM_ROW_STEPS_H_
#define LOOPGRAD_COMPILER_LLVM_ROW_STEPS_H_

#include <set>
#include <vector>

#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

class RowSteps {
 public:
  // No step takes more than `max_lanes` elements.
  RowSteps(const Target& target, const Kernel& kernel, int64_t max_lanes);

  Dim length() const { return kernel_.shape.back(); }
  int lanes() const { return lanes_; }
  // Whether a term changes along a row.
  bool varies(size_t term) const { return varies_[term]; }
  // The outputs that reduce a row.
  const std::vector<size_t>& reductions() const { return reductions_; }

  Bounds BoundsOf(const View& view) const { return view.bounds.empty() ? Bounds{0, length()} : view.bounds.back(); }
  // Whether the bounds of a view are tested in each step, rather than settled by Cuts and once for the row.
  bool IsTestedInSteps(const View& view) const;
  // Whether a load is within its bounds either in all of the steps without a mask, or in none.
  bool EndsNearEdges(const View& view) const;
  // The columns at which one loop along a row of known length ends and the next begins. A step that a load's bound runs
  // through gets a loop to itself, as does the short step at the end.
  std::set<int64_t> Cuts() const;

  // Whether so many steps are better written out than made a loop, which costs much to enter and leave on each row.
  bool AreWorthUnrolling(int64_t steps) const;

  bool Scatters(const Kernel::Output& output) const { return output.scatter != kNone && varies_[output.scatter]; }
  bool Reduces(const Kernel::Output& output) const;
  // Whether it is a float32 sum that goes block by block, and adds the blocks in float64.
  bool IsLongSum(const Kernel::Output& output) const;
  bool HasLongSum() const;
  // Whether it combines the rows, element by element.
  static bool ReducesColumns(const Kernel::Output& output);
  // The number of rows that each step goes down before the next is made.
  int64_t RowsInStrip() const { return rows_in_strip_; }
  // The column of a row of known length from which all steps go down a strip together.
  int64_t StartOfJointSteps() const;
  // The number of rows whose sums are folded together.
  int RowsInGroup() const;

 private:
  int64_t ChooseRowsInStrip() const;
  int RegisterLanes() const;
  int LongestWait() const;
  int ChooseLanes() const;

  const Target& target_;
  const Kernel& kernel_;
  std::vector<bool> varies_;
  std::vector<size_t> reductions_;
  int64_t rows_in_strip_;
  int lanes_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_ROW_STEPS_H_
