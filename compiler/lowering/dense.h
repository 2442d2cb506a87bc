// Tensors of fixed shape while they are lowered, and their ways into and out of memory.
#ifndef LOOPGRAD_COMPILER_LOWERING_DENSE_H_
#define LOOPGRAD_COMPILER_LOWERING_DENSE_H_

#include <memory>

#include "loopgrad/compiler/lowering/builder.h"
#include "loopgrad/graph/type.h"

namespace loopgrad::internal::native {

// A small tensor is a scalar value for each element, so rearranging it costs nothing; arithmetic packs those into
// vectors. A large one is a formula that is not evaluated until something needs it in memory, so chains fuse.
struct DenseValue {
  DType dtype;
  Dims shape;
  int level;
  ValueIds scalars;
  // Its last term is the tensor. A small one has a formula too if it is also in memory.
  Formula formula;

  bool is_small() const { return size() == std::ssize(scalars); }
  int rank() const { return static_cast<int>(shape.size()); }
  Dim size() const { return ElementCount(shape); }
};

// Shared, so that all users see it once it is in memory.
using Dense = std::shared_ptr<DenseValue>;

inline Dims DimsOf(const Type& type) { return {type.dims().begin(), type.dims().end()}; }

Dense FromScalars(Builder& b, DType dtype, Dims shape, ValueIds scalars);
Dense FromScalar(Builder& b, ValueId scalar);
Dense FromConstant(Builder& b, const Array& array);
Dense FromFormula(Builder& b, Dims shape, Formula formula);
// Of memory that will not change, at an address with no indices.
Dense FromView(Builder& b, DType dtype, Dims shape, View view);
Dense FromMemory(Builder& b, DType dtype, const Dims& shape, Address start);
// Of any memory, as it is now. The copy that this makes is removed later, if the memory stays unchanged long enough.
Dense Snapshot(Builder& b, DType dtype, const Dims& shape, const View& view);

// These put `x` in memory if they must.
const Formula& FormulaOf(Builder& b, const Dense& x);
View ViewOf(Builder& b, const Dense& x);
Address ContiguousAddressOf(Builder& b, const Dense& x);

// The level at which to evaluate `x`: outside the loops in which nothing that it reads varies, but in its branch.
int SteadyLevel(const Builder& b, const Dense& x);

// Evaluates `x` into a new buffer, where it was made or at its steady level, and has it refer to that.
void Materialize(Builder& b, const Dense& x);

// Of the elements of a tensor of integers.
Ranges::Range RangeOf(Builder& b, const Dense& x);

// Whether evaluating it at each use costs more than a load.
bool IsComputed(const Dense& x);

// Evaluates `x` into `to` here, as a Kernel::Output would.
void Write(Builder& b, const Dense& x, const View& to, bool defines, std::optional<Opcode> combine = {});

// Storing so few elements from registers costs less than keeping them in memory.
inline constexpr int64_t kMaxCheaplyStored = 4;

// A buffer of its own with the elements of `x`, which the caller may change before anything else reads it.
Address MutableCopy(Builder& b, const Dense& x);

// Appends a kernel, without its axes of size 1.
void EmitKernel(Builder& b, Kernel kernel);

// The runs of a small tensor's elements that arithmetic takes as one vector each.
std::vector<Interval> VectorRuns(const Builder& b, DType dtype, const Dims& shape);
// The same for a row of `length`, however short.
std::vector<Interval> RowRuns(const Builder& b, DType dtype, int64_t length);
ValueId PackRun(Builder& b, absl::Span<const ValueId> scalars, Interval run);

// The offset in `view` of each element of a small tensor.
std::vector<Dim> OffsetsIn(const View& view, const Dims& shape);

// Elements of a small tensor that one instruction loads or stores.
struct PlacedRun {
  Interval elements;
  Address start;
};

// All those in `view`, in order. The int64 `shifts`, if given, move each element further.
std::vector<PlacedRun> PlacedRuns(Builder& b, DType dtype, const Dims& shape, const View& view,
                                  absl::Span<const ValueId> shifts = {});
void WriteRuns(Builder& b, const Dense& x, absl::Span<const PlacedRun> runs, bool defines,
               std::optional<Opcode> combine);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_DENSE_H_
