// The outputs of a kernel that reduce its rows: their partial results in vectors, and how those reach memory.

#ifndef LOOPGRAD_COMPILER_LLVM_ROW_SUMS_H_
#define LOOPGRAD_COMPILER_LLVM_ROW_SUMS_H_

#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/llvm/kernels.h"
#include "loopgrad/compiler/llvm/row_steps.h"

namespace loopgrad::internal::native {

// `a` combined with `b` as `output` does, in the precision of `a`.
llvm::Value* Combined(Emitter& e, const Kernel& kernel, const Kernel::Output& output, llvm::Value* a, llvm::Value* b);

// Stores `value` at `place`, or combines it with what is there.
void WriteOutput(Emitter& e, const Kernel& kernel, const Kernel::Output& output, llvm::Value* place,
                 llvm::Value* value);

// `sums` and `places` have one entry for each of RowSteps::reductions().
class RowSums {
 public:
  RowSums(Emitter& e, const Kernel& kernel, const RowSteps& row) : e_(e), kernel_(kernel), row_(row) {}

  // For a whole row, or for one block of it.
  Values Start(bool of_whole_row);
  void Add(Values& sums, const Values& of_block);
  // A last step of few `lanes` need not be widened past one register.
  void Narrow(Values& sums, int lanes);
  void Write(const Values& sums, const Values& places);

  // Goes over at most RowsInGroup() `rows`, and folds their sums together. The `places` are those of the first.
  void EmitGroup(Range rows, const Values& places, absl::FunctionRef<Values(llvm::Value* index)> sums_of_row);

 private:
  const Kernel::Output& Reduction(size_t r) const { return kernel_.outputs[row_.reductions()[r]]; }
  DType SumDType(const Kernel::Output& output) const;
  // The first `count` lanes of `results` go to the rows from `first` on. They may pass through `room`.
  void WriteGroup(const Kernel::Output& output, llvm::Value* first, llvm::Value* results, llvm::Value* count,
                  llvm::Value* room);

  Emitter& e_;
  const Kernel& kernel_;
  const RowSteps& row_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_ROW_SUMS_H_
