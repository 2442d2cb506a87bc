// StridedSlice, its gradient, and Slice. Their builders are the subscripts of indexing.h.

#include <algorithm>
#include <cstring>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/copying.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/array/strided_slice_spec.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Both strided ops have begin, end and strides here.
constexpr int kBegin = 1;
constexpr int kEnd = 2;
constexpr int kStrides = 3;
// Of TensorFlow's masks.
constexpr int kMaskBits = 32;

using MaybeSpec = std::optional<StridedSliceSpec>;

// `bounds(i)` is what is known of input i. There is no spec without the rank and the number of bounds.
absl::StatusOr<MaybeSpec> Resolve(const Type& whole, absl::FunctionRef<std::optional<Dims>(int)> bounds,
                                  const Attrs& attrs) {
  const std::optional<Dims> begin = bounds(kBegin);
  const std::optional<Dims> end = bounds(kEnd);
  const std::optional<Dims> strides = bounds(kStrides);
  if (!whole.has_rank() || !begin || !end || !strides) return MaybeSpec();
  return ResolveStridedSlice(whole.dims(), *begin, *end, *strides, attrs);
}

// The shape of `x[i]` does not depend on `i`, so the bounds are asked for only if it is open without them.
absl::StatusOr<Type> SlicedType(ShapeContext& c, const Type& whole) {
  for (int i : {kBegin, kEnd, kStrides}) LG_RETURN_IF_ERROR(CheckRank(c.input(i), 1, "each of begin, end and strides"));
  const auto peek = [&](int i) { return PeekInts(c.input(i)); };
  LG_ASSIGN_OR_RETURN(MaybeSpec spec, Resolve(whole, peek, c.attrs()));
  if (!spec || !AreFixed(spec->shape)) {
    const auto ask = [&](int i) { return c.PartialInts(i); };
    LG_ASSIGN_OR_RETURN(spec, Resolve(whole, ask, c.attrs()));
  }
  return spec ? Type::Tensor(whole.dtype(), std::move(spec->shape)) : Type::Any(whole.dtype());
}

// Where in `whole` the elements of `part` lie.
absl::StatusOr<BlockLayout> SlicedLayout(const KernelContext& c, const Array& whole, const Array& part) {
  const auto bounds = [&](int i) { return ToDims(c.input(i).Ints()); };
  LG_ASSIGN_OR_RETURN(const StridedSliceSpec spec, ResolveStridedSlice(ToDims(whole.sizes()), bounds(kBegin),
                                                                       bounds(kEnd), bounds(kStrides), c.attrs()));
  const Sizes strides = RowMajorStrides(whole.sizes());
  BlockLayout layout{Sizes(part.rank(), 0)};
  for (int i = 0; i < whole.rank(); ++i) {
    const SlicedAxis& axis = spec.axes[i];
    layout.offset += axis.start.value() * strides[i];
    if (!axis.shrunk) layout.strides[axis.result_axis] = axis.stride.value() * strides[i];
  }
  return layout;
}

absl::Status StridedSliceShape(ShapeContext& c) { return c.Output(SlicedType(c, c.input(0))); }

absl::Status StridedSliceKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const BlockLayout layout, SlicedLayout(c, c.input(0), c.output()));
  ReadBlock(c.input(0), layout, c.output());
  return absl::OkStatus();
}

absl::Status StridedSliceGradShape(ShapeContext& c) {
  const Type& part = c.input(4);
  LG_ASSIGN_OR_RETURN(Type whole, TypeFromShape(c, 0, part.dtype()));
  LG_ASSIGN_OR_RETURN(const Type sliced, SlicedType(c, whole));
  if (!Merge(sliced, part)) return InvalidArgument("dy has shape ", part.shape(), ", but the slice ", sliced.shape());
  return c.Output(std::move(whole));
}

absl::Status StridedSliceGradKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const BlockLayout layout, SlicedLayout(c, c.output(), c.input(4)));
  std::memset(c.output().raw(), 0, c.output().bytes());
  WriteBlock(c.input(4), c.output(), layout);
  return absl::OkStatus();
}

// The indices that a slice takes along one axis: the scalar `start` alone, or `length` of them.
struct Stretch {
  Tensor start;
  Tensor length;
  int64_t stride = 1;
};

// The indices of the block that has `stretches` as its leading axes.
Tensor BlockIndices(absl::Span<const Stretch> stretches) {
  Tensors grid;
  for (const Stretch& stretch : stretches) {
    if (stretch.length.defined()) grid.push_back(stretch.length);
  }
  int trailing = static_cast<int>(grid.size());
  Tensors coordinates;
  for (const auto& [start, length, stride] : stretches) {
    if (!length.defined()) {
      coordinates.push_back(start);
      continue;
    }
    Tensor indices = stride == 1 ? Iota(length) : Iota(length) * stride;
    if (const Array* constant = ConstantOf(start); !constant || constant->IntAt(0) != 0) indices += start;
    coordinates.push_back(AlongAxis(indices, --trailing));
  }
  return IndexGrid(coordinates, grid);
}

// Even where inference knows it, as a run may feed another.
Tensor BoundAt(const Tensor& bounds, int position) {
  return Op("StridedSlice", {bounds, {position}, {position + 1}, {1}}, {{"shrink_axis_mask", int64_t{1}}});
}

// The first index along `axis`, computed as ResolveStridedSlice does.
Tensor StartOf(const OpValues& c, const SlicedAxis& sliced, int axis) {
  const DType dtype = c.input(kBegin).dtype();
  const bool is_open = sliced.position < 0 || (!sliced.shrunk && HasMaskBit(c.attrs(), "begin_mask", sliced.position));
  if (is_open && sliced.start.known()) return IntScalar(sliced.start.value(), dtype);
  const Tensor size = DimOf(c.input(0), axis, dtype);
  if (is_open) return size - 1;
  const Tensor begin = BoundAt(c.input(kBegin), sliced.position);
  Tensor index = Op("SelectV2", {begin < 0, begin + size, begin});
  if (sliced.shrunk) return index;
  // Beyond the other end the slice is empty.
  return sliced.stride.value() > 0 ? Op("Maximum", {index, 0}) : Op("Minimum", {index, size - 1});
}

// Whether a slice takes so few rows of a large tensor that its gradient is better added to them than padded.
bool TakesFewRows(const Type& whole, const StridedSliceSpec& spec) {
  constexpr int64_t kMinElements = 256;
  constexpr int64_t kMinRowsPerTaken = 32;
  constexpr int64_t kMinStackedRows = 5;
  if (spec.axes.empty() || (whole.is_static() && whole.element_count().value() < kMinElements)) return false;
  const SlicedAxis& rows = spec.axes[0];
  if (!whole.dim(0).known()) return rows.shrunk;
  // Such rows are mostly all taken in turn, and a sum of their paddings would go through all for each.
  if (rows.shrunk && whole.dim(0).value() >= kMinStackedRows) return true;
  return rows.length.known() && rows.length != 0 && rows.length.value() * kMinRowsPerTaken <= whole.dim(0).value();
}

// Whether one end of the axis moves and the other stays, as in x[:t] or x[t:]. Much of it is then taken, on average.
bool HasOneMovingEnd(const OpValues& c, const SlicedAxis& axis) {
  const auto moves = [&](int input, std::string_view mask) {
    return !HasMaskBit(c.attrs(), mask, axis.position) && !(*PeekInts(c.type(input)))[axis.position].known();
  };
  return axis.position >= 0 && !axis.shrunk && moves(kBegin, "begin_mask") != moves(kEnd, "end_mask");
}

// The spec of a slice that takes few rows or whose place moves, and whose strides are constant. For an input of unknown
// rank it covers the leading axes.
MaybeSpec SparseSlice(const OpValues& c) {
  const std::optional<Dims> begin = PeekInts(c.type(kBegin));
  if (!begin || !c.Ints(kStrides)) return std::nullopt;
  Type whole = c.type(0);
  if (!whole.has_rank() && c.attrs().Int("ellipsis_mask") == 0) whole = OfRank(whole.dtype(), std::ssize(*begin));
  const auto peek = [&](int i) { return PeekInts(c.type(i)); };
  MaybeSpec spec = Resolve(whole, peek, c.attrs()).value_or(std::nullopt);
  const auto moves = [&](const SlicedAxis& axis) {
    return axis.position >= 0 && !(*begin)[axis.position].known() && !HasOneMovingEnd(c, axis) &&
           (axis.shrunk || !HasMaskBit(c.attrs(), "begin_mask", axis.position));
  };
  return spec && (std::ranges::any_of(spec->axes, moves) || TakesFewRows(c.type(0), *spec)) ? spec : std::nullopt;
}

Tensor WithoutNewAxes(const Tensor& part, const StridedSliceSpec& spec) {
  std::vector<int64_t> added;
  for (int axis = 0; axis < std::ssize(spec.shape); ++axis) {
    if (std::ranges::count(spec.axes, axis, &SlicedAxis::result_axis) == 0) added.push_back(axis);
  }
  return added.empty() ? part : Op("Squeeze", {part}, {{"squeeze_dims", added}});
}

// `part`, which has no new axes, in zeros that make it whole along the input's axes from `depth` on.
Tensor WholeFrom(int depth, const OpValues& c, const StridedSliceSpec& spec, const Tensor& part) {
  const DType dtype = c.input(kBegin).dtype();
  Tensors shape;
  Tensors begin;
  Tensors end;
  Tensors strides;
  Attrs masks = {{"begin_mask", int64_t{0}}, {"end_mask", int64_t{0}}};
  for (int axis = 0; axis < std::ssize(spec.axes); ++axis) {
    const SlicedAxis& sliced = spec.axes[axis];
    if (sliced.shrunk) continue;
    const int position = static_cast<int>(shape.size());
    const bool is_taken_whole = axis < depth || sliced.position < 0;
    shape.push_back(axis < depth ? DimOf(part, position, dtype) : DimOf(c.input(0), axis, dtype));
    begin.push_back(is_taken_whole ? IntScalar(0, dtype) : BoundAt(c.input(kBegin), sliced.position));
    end.push_back(is_taken_whole ? IntScalar(0, dtype) : BoundAt(c.input(kEnd), sliced.position));
    strides.push_back(IntScalar(is_taken_whole ? 1 : (*c.Ints(kStrides))[sliced.position], dtype));
    for (const char* mask : {"begin_mask", "end_mask"}) {
      if (is_taken_whole || HasMaskBit(c.attrs(), mask, sliced.position))
        masks.Set(mask, masks.Int(mask) | int64_t{1} << position);
    }
  }
  return Op("StridedSliceGrad", {PackInts(shape), PackInts(begin), PackInts(end), PackInts(strides), part}, masks);
}

void StridedSliceVjp(VjpContext& c) {
  const Tensor g = c.cotangent();
  const DType dtype = c.input(kBegin).dtype();
  const MaybeSpec spec = SparseSlice(c);
  if (!spec) {
    const Tensor shape = ShapeOf(c.input(0), dtype);
    return c.Add(0, Op("StridedSliceGrad", {shape, c.input(kBegin), c.input(kEnd), c.input(kStrides), g}, c.attrs()));
  }
  const auto is_whole = [&](const SlicedAxis& axis) {
    return axis.position < 0 || (!axis.shrunk && axis.start == 0 && axis.stride == 1 &&
                                 axis.length.SameAs(c.type(0).dim(static_cast<int>(&axis - spec->axes.data()))));
  };
  int depth = static_cast<int>(spec->axes.size());
  const auto is_padded = [&](const SlicedAxis& axis) {
    return c.type(0).has_rank() && c.type(0).rank() < kMaskBits && HasOneMovingEnd(c, axis);
  };
  while (depth > 1 && (is_whole(spec->axes[depth - 1]) || is_padded(spec->axes[depth - 1]))) --depth;
  Tensor rows = WithoutNewAxes(g, *spec);
  if (std::any_of(spec->axes.begin() + depth, spec->axes.end(), is_padded)) rows = WholeFrom(depth, c, *spec, rows);
  std::vector<Stretch> stretches;
  for (int axis = 0; axis < depth; ++axis) {
    const SlicedAxis& sliced = spec->axes[axis];
    const Tensor length = sliced.shrunk ? Tensor() : DimOf(g, sliced.result_axis, dtype);
    stretches.push_back({StartOf(c, sliced, axis), length, sliced.stride.value()});
  }
  AddGradientAt(c, 0, BlockIndices(stretches), rows);
}

void StridedSliceGradVjp(VjpContext& c) {
  c.Add(4, Op("StridedSlice", {c.cotangent(), c.input(kBegin), c.input(kEnd), c.input(kStrides)}, c.attrs()));
}

absl::Status CheckStretch(int axis, Dim begin, Dim length, Dim size) {
  const Dim first = begin.is_fixed() ? begin : 0;
  const Dim count = length.is_fixed() && length != -1 ? length : 0;
  if (first.least() >= 0 && count.least() >= 0 && (!size.is_fixed() || IsAtMost(count, size - first)))
    return absl::OkStatus();
  return InvalidArgument("cannot take ", length, " elements from index ", begin, " of axis ", axis, " of size ", size);
}

absl::Status SliceShape(ShapeContext& c) {
  const Type& x = c.input(0);
  for (int i : {1, 2}) LG_RETURN_IF_ERROR(CheckRank(c.input(i), 1, "each of begin and size"));
  std::optional<Dims> dims = c.PartialInts(2);
  if (!dims) return c.Output(OfRank(x.dtype(), x.rank()));
  const int rank = static_cast<int>(dims->size());
  if ((x.has_rank() && x.rank() != rank) || c.input(1).dim(0).Contradicts(rank)) {
    return InvalidArgument("begin and size must each have one number for each axis");
  }
  const bool takes_rest = std::ranges::count(*dims, Dim(-1)) > 0;
  Dims begin = PeekInts(c.input(1)).value_or(Dims(rank));
  for (int axis = 0; takes_rest && axis < rank; ++axis) {
    if ((*dims)[axis] == -1 && !begin[axis].is_fixed()) begin = c.PartialInts(1).value_or(begin);
  }
  for (int axis = 0; axis < rank; ++axis) {
    Dim& length = (*dims)[axis];
    LG_RETURN_IF_ERROR(CheckStretch(axis, begin[axis], length, x.dim(axis)));
    if (length == -1) length = x.dim(axis) - begin[axis];
  }
  return c.Output(Type::Tensor(x.dtype(), *std::move(dims)));
}

absl::Status SliceKernel(KernelContext& c) {
  const Array& x = c.input(0);
  const Sizes begin = c.input(1).Ints();
  for (int axis = 0; axis < x.rank(); ++axis) {
    LG_RETURN_IF_ERROR(CheckStretch(axis, begin[axis], c.output().dim(axis), x.dim(axis)));
  }
  ReadBlock(x, BlockAt(x.sizes(), begin), c.output());
  return absl::OkStatus();
}

// What Pad must put around the slice to give it the input's shape.
Tensor MarginsOf(const OpValues& c, const Tensor& part) {
  const Tensor& begin = c.input(1);
  const Tensor after = ShapeOf(c.input(0), begin.dtype()) - ShapeOf(part, begin.dtype()) - begin;
  return Op("Pack", {begin, after}, {{"axis", int64_t{1}}});
}

void SliceVjp(VjpContext& c) {
  const Tensor g = c.cotangent();
  const Type sliced = TypeOf(c.output());
  if (sliced.rank() < 1) return c.Add(0, Op("Pad", {g, MarginsOf(c, g)}));
  if (c.Ints(1)) {
    // Unlike Pad's, this op's shape does not depend on the start, which a run may feed.
    const Tensor& begin = c.input(1);
    const Tensor end = begin + ShapeOf(g, begin.dtype());
    const Tensor strides = IntVector(Sizes(sliced.rank(), 1), begin.dtype());
    return c.Add(0, Op("StridedSliceGrad", {ShapeOf(c.input(0), begin.dtype()), begin, end, strides, g}));
  }
  int depth = sliced.rank();
  while (depth > 1 && sliced.dim(depth - 1).SameAs(c.type(0).dim(depth - 1))) --depth;
  std::vector<Stretch> stretches;
  for (int axis = 0; axis < depth; ++axis) {
    stretches.push_back({BoundAt(c.input(1), axis), DimOf(g, axis, c.input(1).dtype())});
  }
  AddGradientAt(c, 0, BlockIndices(stretches), g);
}

}  // namespace

void AddSlicingOps(OpTable& table) {
  constexpr std::string_view kDeclarations =
      "Index in integer, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, "
      "shrink_axis_mask: int = 0";
  constexpr std::string_view kBounds = "begin: Index, end: Index, strides: Index";
  constexpr uint32_t kTraits = kMovesData | kLinear | kMayFail;
  table.Add({.name = "StridedSlice",
             .signature = Text("input: T, ", kBounds, " -> output: T; ", kDeclarations).c_str(),
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = StridedSliceShape,
             .kernel = StridedSliceKernel,
             .vjp = StridedSliceVjp});
  table.Add({.name = "StridedSliceGrad",
             .signature = Text("shape: Index, ", kBounds, ", dy: T -> output: T; ", kDeclarations).c_str(),
             .traits = kTraits,
             .data_inputs = [](int i, int) { return i == 4; },
             .shape = StridedSliceGradShape,
             .kernel = StridedSliceGradKernel,
             .vjp = StridedSliceGradVjp});
  table.Add({.name = "Slice",
             .signature = "input: T, begin: Index, size: Index -> output: T; Index in integer",
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = SliceShape,
             .kernel = SliceKernel,
             .vjp = SliceVjp});
}

}  // namespace loopgrad::internal
