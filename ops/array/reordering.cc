#include "loopgrad/ops/array/reordering.h"

#include <algorithm>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/copying.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// `given` counted from the start, if no axis comes twice.
absl::StatusOr<Sizes> DistinctAxes(const Sizes& given, int rank) {
  Sizes axes;
  for (int64_t each : given) {
    LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(each, rank));
    if (std::ranges::count(axes, axis) > 0) return InvalidArgument("axis ", axis, " comes twice in ", ToString(given));
    axes.push_back(axis);
  }
  return axes;
}

absl::StatusOr<Sizes> Inverse(const Sizes& permutation) {
  Sizes inverse(permutation.size(), -1);
  for (int64_t i = 0; i < std::ssize(permutation); ++i) {
    const int64_t target = permutation[i];
    if (target < 0 || target >= std::ssize(inverse) || inverse[target] >= 0) {
      return InvalidArgument("its input is no permutation: ", target, " is out of range or comes twice");
    }
    inverse[target] = i;
  }
  return inverse;
}

absl::Status TransposeShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 1, "the permutation"));
  const Dim count = c.input(1).dim(0);
  if (count.known() && (x.has_rank() ? count != x.rank() : count.value() > kMaxRank)) {
    return InvalidArgument("a permutation of ", count, " axes does not fit the shape ", x.shape());
  }
  const int rank = count.known() ? static_cast<int>(count.value()) : x.rank();
  const std::optional<Sizes> given = c.Ints(1);
  if (!given) return c.Output(OfRank(x.dtype(), rank));
  LG_ASSIGN_OR_RETURN(const Sizes axes, DistinctAxes(*given, rank));
  Dims dims;
  for (int64_t axis : axes) dims.push_back(x.dim(static_cast<int>(axis)));
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

absl::Status TransposeKernel(KernelContext& c) {
  const Array& x = c.input(0);
  const Sizes strides = RowMajorStrides(x.sizes());
  BlockLayout source;
  for (int64_t axis : c.input(1).Ints()) source.strides.push_back(strides[axis < 0 ? axis + x.rank() : axis]);
  ReadBlock(x, source, c.output());
  return absl::OkStatus();
}

// A permutation without negative axes, on which TensorFlow aborts. One that is invalid stays so.
Tensor CountedFromStart(const Tensor& axes) {
  if (!axes.ok() || !IsInteger(axes.dtype())) return axes;
  if (const std::optional<Sizes> given = TypeOf(axes).known_values()) {
    const absl::StatusOr<Sizes> counted = DistinctAxes(*given, static_cast<int>(given->size()));
    if (!counted.ok() || *counted == *given || TypeOf(axes).rank() != 1) return axes;
    if (ValueOf(axes)) return IntVector(*counted, axes.dtype());
  }
  const Tensor wrapped = axes + CastTo(Op("Size", {axes}), axes.dtype());
  return Op("SelectV2", {axes < 0 && wrapped >= 0, wrapped, axes});
}

Tensor InverseOfAxes(const OpValues& c) {
  const std::optional<Sizes> given = c.Ints(1);
  if (!given) return Op("InvertPermutation", {c.input(1) % DimOf(c.input(1), 0, c.input(1).dtype())});
  const absl::StatusOr<Sizes> axes = DistinctAxes(*given, static_cast<int>(given->size()));
  return axes.ok() ? IntVector(*Inverse(*axes)) : Tensor(axes.status());
}

absl::Status InvertPermutationShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(CheckRank(c.input(0), 1, "the permutation"));
  return c.Output(Type::Tensor(c.input(0).dtype(), {c.input(0).dim(0)}));
}

absl::Status InvertPermutationKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const Sizes inverse, Inverse(c.input(0).Ints()));
  DispatchInteger(c.output().dtype(), [&]<typename T> { std::ranges::copy(inverse, c.output().data<T>()); });
  return absl::OkStatus();
}

absl::Status ReverseShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 1, "the list of axes"));
  if (const std::optional<Sizes> axes = c.Ints(1); axes && x.has_rank()) {
    LG_RETURN_IF_ERROR(DistinctAxes(*axes, x.rank()).status());
  }
  return c.Output(x.WithoutValues());
}

absl::Status ReverseKernel(KernelContext& c) {
  const Array& x = c.input(0);
  BlockLayout source{RowMajorStrides(x.sizes())};
  LG_ASSIGN_OR_RETURN(const Sizes axes, DistinctAxes(c.input(1).Ints(), x.rank()));
  for (int64_t axis : axes) {
    source.offset += (x.sizes()[axis] - 1) * source.strides[axis];
    source.strides[axis] = -source.strides[axis];
  }
  ReadBlock(x, source, c.output());
  return absl::OkStatus();
}

absl::Status RollShape(ShapeContext& c) {
  if (c.input(0).rank() == 0) return InvalidArgument("cannot roll a scalar");
  if (c.input(1).rank() > 1 || !Merge(c.input(1), c.input(2).WithDType(c.input(1).dtype()))) {
    return InvalidArgument("its shifts and axes must be two scalars, or two vectors of one length");
  }
  if (const std::optional<Sizes> axes = c.Ints(2); axes && c.input(0).has_rank()) {
    for (int64_t axis : *axes) LG_RETURN_IF_ERROR(NormalizeAxis(axis, c.input(0).rank()).status());
  }
  return c.Output(c.input(0).WithoutValues());
}

Tensor WithTailFirst(const Tensor& x, int axis, Dim size, Dim tail) {
  const Results parts =
      ApplyOp("SplitV", {x, DimVector({size - tail, tail}, kInt64), axis}, {{"num_split", int64_t{2}}});
  return Op("ConcatV2", {parts[1], parts[0], axis});
}

// Two slices when all is known, as they need no indices.
Tensor RollAlong(const Tensor& x, const Tensor& shift, int axis) {
  const Type type = TypeOf(x);
  const Array* constant = ConstantOf(shift);
  const Dim length = type.dim(axis);
  if (constant && length.is_formula() && constant->IntAt(0) <= length.least() &&
      constant->IntAt(0) >= -length.least()) {
    const Dim tail = constant->IntAt(0) < 0 ? length + constant->IntAt(0) : constant->IntAt(0);
    return WithTailFirst(x, axis, length, tail);
  }
  if (constant == nullptr || !length.known()) {
    const Tensor size = DimOf(x, axis, shift.dtype());
    const Tensor period = Op("Maximum", {size, 1});
    return Op("GatherV2", {x, (Iota(size) - shift % period) % period, axis});
  }
  const int64_t size = length.value();
  if (size == 0 || constant->IntAt(0) % size == 0) return x;
  return WithTailFirst(x, axis, size, (constant->IntAt(0) % size + size) % size);
}

Tensors ExpandRoll(const ExpandContext& c) {
  std::vector<Type> types = {c.type(0), c.type(1), c.type(2)};
  Attrs none;
  ShapeContext shapes(types, {}, none);
  if (const absl::Status status = RollShape(shapes); !status.ok()) return {Tensor(status)};
  const std::optional<Sizes> axes = c.Ints(2);
  if (!axes || !types[0].has_rank() || !types[1].has_rank()) return {Tensor(NotKnownYet("its axes and rank"))};
  Tensor x = c.input(0);
  for (int i = 0; i < std::ssize(*axes); ++i) {
    const absl::StatusOr<int> axis = NormalizeAxis((*axes)[i], types[0].rank());
    if (!axis.ok()) return {Tensor(axis.status())};
    x = RollAlong(x, types[1].rank() == 0 ? c.input(1) : ElementOf(c.input(1), i), *axis);
  }
  return {x};
}

// The batch axis and the sequence axis.
absl::StatusOr<std::pair<int, int>> SequenceAxes(const Attrs& attrs, int rank) {
  const int64_t batch = attrs.Int("batch_dim");
  const int64_t sequence = attrs.Int("seq_dim");
  if (std::min(batch, sequence) < 0 || std::max(batch, sequence) >= rank || batch == sequence) {
    return InvalidArgument("batch_dim ", batch, " and seq_dim ", sequence, " must be two of its ", rank, " axes");
  }
  return std::pair(static_cast<int>(batch), static_cast<int>(sequence));
}

absl::Status ReverseSequenceShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 1, "seq_lengths"));
  if (x.has_rank()) {
    LG_ASSIGN_OR_RETURN(const auto axes, SequenceAxes(c.attrs(), x.rank()));
    if (x.dim(axes.first).Contradicts(c.input(1).dim(0))) {
      return InvalidArgument("has ", c.input(1).dim(0), " lengths for ", x.dim(axes.first), " sequences");
    }
  }
  return c.Output(x.WithoutValues());
}

absl::Status ReverseSequenceKernel(KernelContext& c) {
  const Array& x = c.input(0);
  const auto [batch, sequence] = *SequenceAxes(c.attrs(), x.rank());
  CopyRun(x, 0, c.output(), 0, x.size());
  const Sizes strides = RowMajorStrides(x.sizes());
  BlockLayout source{strides};
  source.strides[sequence] = -strides[sequence];
  Sizes block = x.sizes();
  block[batch] = 1;
  for (int64_t i = 0; i < x.dim(batch); ++i) {
    const int64_t length = c.input(1).IntAt(i);
    if (length < 0 || length > x.dim(sequence)) {
      return InvalidArgument("the length ", length, " of sequence ", i, " is not between 0 and ", x.dim(sequence));
    }
    block[sequence] = length;
    source.offset = i * strides[batch] + (length - 1) * strides[sequence];
    CopyBlock(block, x, source, c.output(), {strides, i * strides[batch]});
  }
  return absl::OkStatus();
}

Tensors ExpandReverseSequence(const ExpandContext& c, const Types& outputs) {
  const auto [batch, sequence] = *SequenceAxes(c.attrs(), outputs[0].rank());
  const Tensor lengths = ExpandDims(c.input(1), 1);
  const Tensor size = DimOf(c.input(0), sequence, lengths.dtype());
  Assert(All(lengths >= 0 && lengths <= size), "the length of a sequence is not between 0 and the size of its axis");
  std::vector<int64_t> order = {batch, sequence};
  for (int axis = 0; axis < outputs[0].rank(); ++axis) {
    if (axis != batch && axis != sequence) order.push_back(axis);
  }
  const Tensor own = Iota(size);
  const Tensor places = Where(own < lengths, lengths - 1 - own, own);
  const Tensor reversed = Op("GatherV2", {Transpose(c.input(0), order), places, 1}, {{"batch_dims", int64_t{1}}});
  return {Op("Transpose", {reversed, Op("InvertPermutation", {order})})};
}

}  // namespace

void AddReorderingOps(OpTable& table) {
  table.Add({.name = "Transpose",
             .signature = "x: T, perm: Tperm -> y: T; Tperm in integer",
             .traits = kMovesData | kLinear,
             .cost = Cost::kFree,
             .shape = TransposeShape,
             .kernel = TransposeKernel,
             .vjp = [](VjpContext& c) { c.Add(0, Transpose(c.cotangent(), InverseOfAxes(c))); }});
  table.Add({.name = "InvertPermutation",
             .signature = "x: T -> y: T; T in integer",
             .traits = kZeroDerivative | kMayFail,
             .shape = InvertPermutationShape,
             .kernel = InvertPermutationKernel});
  table.Add({.name = "ReverseV2",
             .signature = "tensor: T, axis: Tidx -> output: T; Tidx in integer",
             .traits = kMovesData | kLinear,
             .cost = Cost::kFree,
             .shape = ReverseShape,
             .kernel = ReverseKernel,
             .vjp = [](VjpContext& c) { c.Add(0, Op("ReverseV2", {c.cotangent(), c.input(1)})); }});
  table.Add({.name = "Roll",
             .signature = "input: T, shift: Tshift, axis: Taxis -> output: T; Tshift in integer, Taxis in integer",
             .traits = kLinear,
             .shape = RollShape,
             .expand = ExpandRoll,
             .vjp = [](VjpContext& c) { c.Add(0, Op("Roll", {c.cotangent(), -c.input(1), c.input(2)})); }});
  table.Add({.name = "ReverseSequence",
             .signature = "input: T, seq_lengths: Tlen -> output: T; Tlen in integer, seq_dim: int, batch_dim: int = 0",
             .traits = kMovesData | kLinear | kMayFail,
             .shape = ReverseSequenceShape,
             .kernel = ReverseSequenceKernel,
             .expand = OnceFixed(ReverseSequenceShape, ExpandReverseSequence),
             .vjp = [](VjpContext& c) { c.Add(0, Op("ReverseSequence", {c.cotangent(), c.input(1)}, c.attrs())); }});
}

}  // namespace internal

using internal::Op;

Tensor Transpose(const Operand& x) {
  const int rank = internal::TypeOf(x.tensor()).rank();
  if (rank < 0) return Op("Transpose", {x, Op("Range", {Op("Rank", {x}) - 1, -1, -1})});
  std::vector<int64_t> axes;
  for (int axis = rank - 1; axis >= 0; --axis) axes.push_back(axis);
  return Transpose(x, axes);
}

Tensor Transpose(const Operand& x, const Operand& axes) {
  return Op("Transpose", {x, internal::CountedFromStart(axes.tensor())});
}

Tensor Flip(const Operand& x, int axis) { return Op("ReverseV2", {x, {axis}}); }

Tensor Roll(const Operand& x, const Operand& shift, int axis) { return Op("Roll", {x, shift, axis}); }

}  // namespace loopgrad
