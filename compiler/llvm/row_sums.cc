#include "loopgrad/compiler/llvm/row_sums.h"

#include <algorithm>
#include <bit>

#include "loopgrad/compiler/llvm/folds.h"
#include "loopgrad/compiler/llvm/operations.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

Operation CombineOf(const Kernel& kernel, const Kernel::Output& output) {
  return {*output.combine, kernel.dtype_of(output), 0, /*may_fuse=*/true};
}

}  // namespace

Value* Combined(Emitter& e, const Kernel& kernel, const Kernel::Output& output, Value* a, Value* b) {
  if (b->getType() != a->getType()) b = e.CreateFPCast(b, a->getType());
  return EmitOperation(e, CombineOf(kernel, output), {a, b});
}

void WriteOutput(Emitter& e, const Kernel& kernel, const Kernel::Output& output, Value* place, Value* value) {
  if (output.combine)
    value = Combined(e, kernel, output, e.Load(place, kernel.stored_dtype_of(output), Emitter::LanesOf(value)), value);
  e.Store(place, value);
}

DType RowSums::SumDType(const Kernel::Output& output) const {
  return row_.IsLongSum(output) ? kFloat64 : kernel_.dtype_of(output);
}

Values RowSums::Start(bool of_whole_row) {
  Values sums;
  for (size_t k : row_.reductions()) {
    const Kernel::Output& output = kernel_.outputs[k];
    const DType dtype = of_whole_row ? SumDType(output) : kernel_.dtype_of(output);
    sums.push_back(e_.Number(IdentityOf(*output.combine, dtype), row_.lanes()));
  }
  return sums;
}

void RowSums::Add(Values& sums, const Values& of_block) {
  for (size_t r = 0; r < sums.size(); ++r) sums[r] = Combined(e_, kernel_, Reduction(r), sums[r], of_block[r]);
}

void RowSums::Narrow(Values& sums, int lanes) {
  if (row_.HasLongSum()) return;
  const int needed = static_cast<int>(std::bit_ceil<unsigned>(lanes));
  for (size_t r = 0; r < sums.size(); ++r) {
    const int in_register = e_.target().lanes(kernel_.dtype_of(Reduction(r)));
    sums[r] = Folded(e_, CombineOf(kernel_, Reduction(r)), sums[r], std::max(needed, in_register));
  }
}

void RowSums::Write(const Values& sums, const Values& places) {
  for (size_t r = 0; r < sums.size(); ++r)
    WriteOutput(e_, kernel_, Reduction(r), places[r], Folded(e_, CombineOf(kernel_, Reduction(r)), sums[r]));
}

// For each reduction, each row leaves as many partial results as there are rows in a row of a square on the stack, or
// combines them with the others' if all the rows have one result.
void RowSums::EmitGroup(Range rows, const Values& places, absl::FunctionRef<Values(Value* index)> sums_of_row) {
  const int group = row_.RowsInGroup();
  const size_t count = places.size();
  const size_t words = static_cast<size_t>(group) * group;
  Value* squares = e_.Scratch(static_cast<int64_t>(count * words * sizeof(double)), Emitter::Span::kKernel);
  const auto row_of_square = [&](size_t r, Value* row) {
    return e_.Offset(e_.Offset(squares, kFloat64, static_cast<int64_t>(r * words)), SumDType(Reduction(r)),
                     e_.Plus(e_.Int(0), row, group));
  };
  const auto has_one_result = [&](size_t r) { return Reduction(r).view.strides.end()[-2] == 0; };
  Values totals;
  for (size_t r = 0; r < count; ++r)
    totals.push_back(e_.Number(IdentityOf(*Reduction(r).combine, SumDType(Reduction(r))), group));
  e_.For(rows.begin, rows.end, 1, totals, [&](Value* index) {
    const Values sums = sums_of_row(index);
    for (size_t r = 0; r < count; ++r) {
      Value* partial = Folded(e_, CombineOf(kernel_, Reduction(r)), sums[r], group);
      if (has_one_result(r)) {
        totals[r] = Combined(e_, kernel_, Reduction(r), totals[r], partial);
      } else {
        e_.Store(row_of_square(r, e_.CreateSub(index, rows.begin)), partial);
      }
    }
  });
  for (size_t r = 0; r < count; ++r) {
    const Kernel::Output& output = Reduction(r);
    if (has_one_result(r)) {
      WriteOutput(e_, kernel_, output, places[r], Folded(e_, CombineOf(kernel_, output), totals[r]));
      continue;
    }
    Values square;
    for (int row = 0; row < group; ++row)
      square.push_back(e_.Load(row_of_square(r, e_.Int(row)), SumDType(output), group));
    WriteGroup(output, places[r], FoldedTogether(e_, CombineOf(kernel_, output), square),
               e_.CreateSub(rows.end, rows.begin), row_of_square(r, e_.Int(0)));
  }
}

void RowSums::WriteGroup(const Kernel::Output& output, Value* first, Value* results, Value* count, Value* room) {
  const Dim stride = output.view.strides.end()[-2];
  const auto at_once = [&] { WriteOutput(e_, kernel_, output, first, results); };
  const auto one_by_one = [&] {
    e_.Store(room, results);
    e_.For(e_.Int(0), count, 1, [&](Value* row) {
      Value* place = e_.Offset(first, kernel_.stored_dtype_of(output), e_.Plus(e_.Int(0), row, stride));
      WriteOutput(e_, kernel_, output, place, e_.Load(e_.Offset(room, SumDType(output), row), SumDType(output)));
    });
  };
  if (stride != 1) return one_by_one();
  e_.IfElse(e_.CreateICmpEQ(count, e_.Int(Emitter::LanesOf(results))), at_once, one_by_one);
}

}  // namespace loopgrad::internal::native
