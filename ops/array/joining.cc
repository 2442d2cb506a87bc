#include "loopgrad/ops/array/joining.h"

#include <algorithm>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/copying.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// No tensor is cut into more parts.
constexpr int64_t kMaxParts = 1 << 20;

Type WithDim(const Type& type, int axis, Dim size) {
  Dims dims(type.dims().begin(), type.dims().end());
  dims[axis] = size;
  return Type::Tensor(type.dtype(), std::move(dims));
}

// The number of times that the parts of `whole` take turns, when it is cut along `axis`; 0 if it is empty.
int64_t Rounds(const Array& whole, int64_t axis) {
  return whole.size() == 0 ? 0 : CountBetween(whole, 0, static_cast<int>(axis < 0 ? axis + whole.rank() : axis));
}

absl::Status JoinKernel(KernelContext& c, int count, int64_t axis) {
  Array& whole = c.output();
  const int64_t rounds = Rounds(whole, axis);
  BlockLayout target{{whole.size() / std::max<int64_t>(rounds, 1), 1}};
  for (int i = 0; i < count && rounds > 0; ++i) {
    const int64_t run = c.input(i).size() / rounds;
    CopyBlock({rounds, run}, c.input(i), {{run, 1}}, whole, target);
    target.offset += run;
  }
  return absl::OkStatus();
}

absl::Status CutKernel(KernelContext& c, const Array& whole, int64_t axis) {
  const int64_t rounds = Rounds(whole, axis);
  BlockLayout source{{whole.size() / std::max<int64_t>(rounds, 1), 1}};
  for (int i = 0; i < c.output_count() && rounds > 0; ++i) {
    const int64_t run = c.output(i).size() / rounds;
    CopyBlock({rounds, run}, whole, source, c.output(i), {{run, 1}});
    source.offset += run;
  }
  return absl::OkStatus();
}

// TensorFlow's ConcatV2 needs two parts.
Tensor Concat(std::vector<Operand> parts, const Operand& axis) {
  if (parts.size() == 1) return parts[0].tensor();
  parts.push_back(axis);
  return Op("ConcatV2", parts);
}

// Slices of the fixed `whole` that have the sizes `lengths` along `axis`.
Tensors SlicesAlong(const Tensor& whole, int64_t axis, const Dims& lengths) {
  const Type type = TypeOf(whole);
  if (axis < 0) axis += type.rank();
  Dims begin(type.rank(), 0);
  Dims size(type.dims().begin(), type.dims().end());
  Tensors parts;
  for (Dim length : lengths) {
    size[axis] = length;
    parts.push_back(size == type.dims() ? whole
                                        : Op("Slice", {whole, DimVector(begin, kInt64), DimVector(size, kInt64)}));
    begin[axis] += length;
  }
  return parts;
}

std::vector<Operand> Cotangents(VjpContext& c) {
  Tensors cotangents;
  for (int i = 0; i < c.output_count(); ++i) cotangents.push_back(c.cotangent(i));
  return AsOperands(cotangents);
}

absl::StatusOr<int64_t> PartCount(const Attrs& attrs, std::string_view name, int64_t least) {
  const int64_t count = attrs.Int(name);
  if (count >= least && count <= kMaxParts) return count;
  return InvalidArgument("cannot make ", count, " parts");
}

absl::Status ConcatShape(ShapeContext& c) {
  const absl::Span<const Type> parts = c.inputs().first(c.input_count() - 1);
  LG_ASSIGN_OR_RETURN(const std::optional<int64_t> given, SingleInt(c, c.input_count() - 1, "the axis"));
  const Type& ranked = *std::ranges::max_element(parts, {}, &Type::rank);
  if (ranked.rank() == 0) return InvalidArgument("cannot concatenate scalars; stack them");
  if (!given || !ranked.has_rank()) return c.Output(OfRank(ranked.dtype(), ranked.rank()));
  LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(*given, ranked.rank()));
  std::optional<Type> others = WithDim(ranked, axis, Dim());
  Dim total = 0;
  for (const Type& part : parts) {
    if (part.has_rank())
      others = part.rank() == ranked.rank() ? Merge(*others, WithDim(part, axis, Dim())) : std::nullopt;
    if (!others) return InvalidArgument("cannot join ", ranked.shape(), " and ", part.shape(), " along axis ", axis);
    total = total + part.dim(axis);
  }
  return c.Output(WithDim(*others, axis, total));
}

absl::Status ConcatKernel(KernelContext& c) {
  const int count = c.input_count() - 1;
  return JoinKernel(c, count, c.input(count).IntAt(0));
}

// The size of `x` along an axis that need not be a constant.
Tensor SizeAlong(const Tensor& x, const Tensor& axis) {
  if (const auto known = TypeOf(axis).known_values()) return DimOf(x, static_cast<int>(known->front()));
  const Tensor index = Reshape(axis, {1});
  return Op("StridedSlice", {ShapeOf(x), index, index + 1, {1}}, {{"shrink_axis_mask", int64_t{1}}});
}

// Input i as an int32 scalar.
Tensor AxisInput(const ExpandContext& c, int i) {
  if (const std::optional<Sizes> known = c.Ints(i)) return IntScalar(known->front());
  return CastTo(c.type(i).rank() == 0 ? c.input(i) : Reshape(c.input(i), {}), kInt32);
}

void ConcatVjp(VjpContext& c) {
  const int count = c.input_count() - 1;
  const Tensor axis = AxisInput(c, count);
  Tensors sizes;
  for (int i = 0; i < count; ++i) sizes.push_back(SizeAlong(c.input(i), axis));
  const Results parts = ApplyOp("SplitV", {c.cotangent(), PackInts(sizes), axis}, {{"num_split", int64_t{count}}});
  for (int i = 0; i < count; ++i) c.Add(i, parts[i]);
}

Tensors ExpandOldConcat(const ExpandContext& c) { return {Concat(AsOperands(c.inputs().subspan(1)), c.input(0))}; }

// As far as they are known, the shapes must be those of tensors that can be joined.
absl::Status CheckJoinable(const ExpandContext& c) {
  const std::optional<Sizes> given = c.Ints(0);
  const std::optional<Dims> first = PeekInts(c.type(1));
  if (!first || !given || given->size() != 1) return absl::OkStatus();
  LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given->front(), static_cast<int>(first->size())));
  for (int i = 2; i < c.input_count(); ++i) {
    const std::optional<Dims> other = PeekInts(c.type(i));
    if (!other) continue;
    bool fits = other->size() == first->size();
    for (int k = 0; fits && k < std::ssize(*first); ++k) fits = k == axis || !(*other)[k].Contradicts((*first)[k]);
    if (!fits)
      return InvalidArgument("cannot join ", DimsText(*first), " and ", DimsText(*other), " along axis ", axis);
  }
  return absl::OkStatus();
}

Tensors ExpandConcatOffset(const ExpandContext& c) {
  if (const absl::Status status = CheckJoinable(c); !status.ok()) return {Tensor(status)};
  const Tensor& first = c.input(1);
  const Tensor rank = DimOf(first, 0);
  const Tensor axis = Op("SelectV2", {c.input(0) < 0, c.input(0) + rank, c.input(0)});
  const Tensor zeros = FilledAs(first, 0);
  const Tensor where = Reshape(axis, {1, 1});
  // Only the sizes along the axis take part, so that offsets are known even if other sizes are not.
  Tensor offset = IntVector({0}, first.dtype());
  Tensors offsets;
  for (const Tensor& shape : c.inputs().subspan(1)) {
    offsets.push_back(Op("TensorScatterUpdate", {zeros, where, offset}));
    offset += Op("GatherNd", {shape, where});
  }
  return offsets;
}

absl::Status PackShape(ShapeContext& c) {
  Type part = c.input(0);
  for (const Type& other : c.inputs()) {
    const std::optional<Type> merged = Merge(part, other);
    if (!merged) return InvalidArgument("cannot stack ", part.shape(), " and ", other.shape());
    part = *merged;
  }
  if (!part.has_rank()) return c.Output(Type::Any(part.dtype()));
  LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(c.attrs().Int("axis"), part.rank() + 1));
  Dims dims(part.dims().begin(), part.dims().end());
  dims.insert(dims.begin() + axis, c.input_count());
  return c.Output(Type::Tensor(part.dtype(), std::move(dims)));
}

Tensors ExpandPack(const ExpandContext& c, const Types& outputs) {
  const int axis = *NormalizeAxis(c.attrs().Int("axis"), outputs[0].rank());
  const Tensor shape = FixedShape(WithDim(outputs[0], axis, 1));
  Tensors parts;
  for (const Tensor& part : c.inputs()) parts.push_back(Reshape(part, shape));
  return {Concat(AsOperands(parts), axis)};
}

void PackVjp(VjpContext& c) {
  const Results parts =
      ApplyOp("Unpack", {c.cotangent()}, {{"num", int64_t{c.input_count()}}, {"axis", c.attrs().Int("axis")}});
  for (int i = 0; i < c.input_count(); ++i) c.Add(i, parts[i]);
}

absl::Status UnpackShape(ShapeContext& c) {
  const Type& whole = c.input(0);
  LG_ASSIGN_OR_RETURN(const int64_t count, PartCount(c.attrs(), "num", 0));
  Type part = Type::Any(whole.dtype());
  if (whole.has_rank()) {
    LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(c.attrs().Int("axis"), whole.rank()));
    if (whole.dim(axis).Contradicts(count)) {
      return InvalidArgument("axis ", axis, " has size ", whole.dim(axis), ", not ", count);
    }
    Dims dims(whole.dims().begin(), whole.dims().end());
    dims.erase(dims.begin() + axis);
    part = Type::Tensor(whole.dtype(), std::move(dims));
  }
  c.outputs().assign(count, part.WithSymbols());
  return absl::OkStatus();
}

Tensors ExpandUnpack(const ExpandContext& c, const Types& outputs) {
  Tensors parts = SlicesAlong(c.input(0), c.attrs().Int("axis"), Dims(outputs.size(), 1));
  for (Tensor& part : parts) part = Reshape(part, FixedShape(outputs[0]));
  return parts;
}

// The axis along which Split or SplitV cuts `whole`, if that and the rank are known.
absl::StatusOr<std::optional<int>> SplitAxis(ShapeContext& c, int i, const Type& whole) {
  LG_ASSIGN_OR_RETURN(const std::optional<int64_t> given, SingleInt(c, i, "the axis"));
  if (!given || !whole.has_rank()) return std::optional<int>();
  return NormalizeAxis(*given, whole.rank());
}

absl::Status SplitShape(ShapeContext& c) {
  const Type& whole = c.input(1);
  LG_ASSIGN_OR_RETURN(const int64_t count, PartCount(c.attrs(), "num_split", 1));
  LG_ASSIGN_OR_RETURN(const std::optional<int> axis, SplitAxis(c, 0, whole));
  Type part = OfRank(whole.dtype(), whole.rank());
  if (axis) {
    const Dim size = whole.dim(*axis);
    if (size.known() && size.value() % count != 0) {
      return InvalidArgument("cannot cut axis ", *axis, " of size ", size, " into ", count, " equal parts");
    }
    part = WithDim(whole, *axis, ExactQuotient(size, count));
  }
  c.outputs().assign(count, count == 1 ? whole.WithoutValues() : part.WithSymbols());
  return absl::OkStatus();
}

// `sizes` with its -1 filled in, if they can add up to `total`.
absl::StatusOr<Dims> CompleteSizes(Dims sizes, Dim total) {
  const auto misfit = [&] { return InvalidArgument("cannot cut a size of ", total, " into ", DimsText(sizes)); };
  Dim* rest = nullptr;
  Dim sum = 0;
  for (Dim& size : sizes) {
    if (size == -1 && rest == nullptr) {
      rest = &size;
      continue;
    }
    if (size.known() && (size.value() < 0 || size.value() > kMaxElements)) return misfit();
    sum = sum + size;
    if (sum.known() && sum.value() > kMaxElements) return misfit();
  }
  const Dim left = total - sum;
  if (left.is_fixed() && (rest ? left.least() < 0 : left != 0)) return misfit();
  if (rest) *rest = left;
  return sizes;
}

absl::Status SplitVShape(ShapeContext& c) {
  const Type& whole = c.input(0);
  LG_ASSIGN_OR_RETURN(const int64_t count, PartCount(c.attrs(), "num_split", 1));
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 1, "the list of sizes"));
  if (c.input(1).dim(0).Contradicts(count)) return InvalidArgument("needs ", count, " sizes");
  LG_ASSIGN_OR_RETURN(const std::optional<int> axis, SplitAxis(c, 2, whole));
  LG_ASSIGN_OR_RETURN(const Dims sizes,
                      CompleteSizes(c.PartialInts(1).value_or(Dims(count)), axis ? whole.dim(*axis) : Dim()));
  for (Dim size : sizes)
    c.outputs().push_back(axis ? WithDim(whole, *axis, size) : OfRank(whole.dtype(), whole.rank()));
  return absl::OkStatus();
}

// Split and SplitV differ in where they have the tensor and the axis.
template <int kWhole, int kAxis>
OpDef SplitOp(OpDef op, ShapeRule rule) {
  op.traits = kMovesData | kLinear;
  op.cost = Cost::kFree;
  op.data_inputs = [](int i, int) { return i == kWhole; };
  op.shape = rule;
  op.kernel = [](KernelContext& c) { return CutKernel(c, c.input(kWhole), c.input(kAxis).IntAt(0)); };
  op.expand = OnceFixed(rule, [](const ExpandContext& c, const Types& outputs) {
    const int axis = *NormalizeAxis(c.Ints(kAxis)->front(), outputs[0].rank());
    Dims lengths;
    for (const Type& output : outputs) lengths.push_back(output.dim(axis));
    return SlicesAlong(c.input(kWhole), axis, lengths);
  });
  op.vjp = [](VjpContext& c) { c.Add(kWhole, Concat(Cotangents(c), AxisInput(c, kAxis))); };
  return op;
}

// After an error there are as many results as were asked for, so that the caller can index them.
Tensors Parts(const Results& results, int64_t count) { return results.all(std::clamp<int64_t>(count, 1, kMaxParts)); }

}  // namespace

void AddJoiningOps(OpTable& table) {
  table.Add({.name = "ConcatV2",
             .signature = "values: N*T, axis: Tidx -> output: T; Tidx in integer",
             .traits = kMovesData | kLinear,
             .data_inputs = [](int i, int count) { return i < count - 1; },
             .shape = ConcatShape,
             .kernel = ConcatKernel,
             .vjp = ConcatVjp});
  table.Add({.name = "Concat",
             .signature = "concat_dim: int32, values: N*T -> output: T",
             .traits = kLinear,
             .expand = ExpandOldConcat});
  table.Add({.name = "ConcatOffset",
             .signature = "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type; shape_type in integer",
             .traits = kZeroDerivative,
             .cost = Cost::kFree,
             .expand = ExpandConcatOffset});
  table.Add({.name = "Pack",
             .signature = "values: N*T -> output: T; axis: int = 0",
             .traits = kMovesData | kLinear,
             .data_inputs = [](int, int) { return true; },
             .shape = PackShape,
             .kernel = [](KernelContext& c) { return JoinKernel(c, c.input_count(), c.attrs().Int("axis")); },
             .expand = OnceFixed(PackShape, ExpandPack),
             .vjp = PackVjp});
  table.Add({.name = "Unpack",
             .signature = "value: T -> output: num*T; num: int, axis: int = 0",
             .traits = kMovesData | kLinear,
             .cost = Cost::kFree,
             .shape = UnpackShape,
             .kernel = [](KernelContext& c) { return CutKernel(c, c.input(0), c.attrs().Int("axis")); },
             .expand = OnceFixed(UnpackShape, ExpandUnpack),
             .vjp = [](VjpContext& c) { c.Add(0, Op("Pack", Cotangents(c), {{"axis", c.attrs().Int("axis")}})); }});
  table.Add(SplitOp<1, 0>(
      {.name = "Split", .signature = "split_dim: int32, value: T -> output: num_split*T; num_split: int"}, SplitShape));
  table.Add(SplitOp<0, 2>({.name = "SplitV",
                           .signature = "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split*T; "
                                        "Tlen in integer, num_split: int"},
                          SplitVShape));
}

}  // namespace internal

using internal::ApplyOp;
using internal::Parts;

Tensor Concatenate(std::initializer_list<Operand> parts, int axis) { return internal::Concat(parts, axis); }

Tensor Concatenate(absl::Span<const Tensor> parts, int axis) {
  return internal::Concat(internal::AsOperands(parts), axis);
}

Tensor Stack(std::initializer_list<Operand> parts, int axis) {
  return internal::Op("Pack", parts, {{"axis", int64_t{axis}}});
}

Tensor Stack(absl::Span<const Tensor> parts, int axis) {
  return internal::Op("Pack", internal::AsOperands(parts), {{"axis", int64_t{axis}}});
}

std::vector<Tensor> Unstack(const Operand& x, int count, int axis) {
  return Parts(ApplyOp("Unpack", {x}, {{"num", int64_t{count}}, {"axis", int64_t{axis}}}), count);
}

std::vector<Tensor> Split(const Operand& x, int count, int axis) {
  return Parts(ApplyOp("Split", {axis, x}, {{"num_split", int64_t{count}}}), count);
}

std::vector<Tensor> SplitInto(const Operand& x, const std::vector<int64_t>& sizes, int axis) {
  const int64_t count = std::ssize(sizes);
  return Parts(ApplyOp("SplitV", {x, sizes, axis}, {{"num_split", count}}), count);
}

}  // namespace loopgrad
