// A slice whose bounds move is the same op with those axes left open, and then a stretch of each.

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/strided_slice_spec.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/padding/padded_op.h"

namespace loopgrad::internal::padding {
namespace {

// The inputs of both strided ops.
constexpr int kBegin = 1;
constexpr int kEnd = 2;
constexpr int kStrides = 3;

// What is taken of one axis, once the open slice has reversed that if need be.
struct Stretch {
  int result_axis;
  Tensor start;
  int64_t step;
  // Of the padded tensors: the elements from the first that is taken to the last, and those of the whole axis.
  Dim length;
  Dim whole;
};

// The begin, end and strides that take every `step`th element along the axis of `stretch`, in a tensor of that shape.
Tensors BoundsInSteps(const Stretch& stretch, const Dims& shape) {
  Sizes strides(shape.size(), 1);
  strides[stretch.result_axis] = stretch.step;
  return {IntVector(Sizes(shape.size(), 0)), DimVector(shape, kInt32), IntVector(strides)};
}

Tensor Taken(const Tensor& whole, const Stretch& stretch) {
  Tensor part = StretchFrom(whole, stretch.result_axis, stretch.start, stretch.length);
  if (stretch.step == 1) return part;
  return Op("StridedSlice", AsOperands(Joined({part}, BoundsInSteps(stretch, DimsOf(TypeOf(part))))));
}

Tensor PutBack(Tensor part, const Stretch& stretch) {
  if (stretch.step != 1) {
    const Dims shape = DimsOf(WithSize(TypeOf(part), stretch.result_axis, stretch.length));
    const Tensors bounds = BoundsInSteps(stretch, shape);
    part = Op("StridedSliceGrad", {DimVector(shape, kInt32), bounds[0], bounds[1], bounds[2], part});
  }
  return PlacedAt(part, stretch.result_axis, stretch.start, stretch.whole);
}

// A new size for `count` elements of an axis. Less room than the whole has is worth an assumption only if it is much
// less.
Dim SizeOfPart(PaddedOp& op, Room whole, std::optional<Room> likely, const Tensor& count) {
  if (likely && op.may_assume && IsMuchLess(likely->most, whole.most)) {
    op.require(count <= DimScalar(likely->most), "compiled code needs its bounds not to be negative");
    return op.extents.Add(*likely, count);
  }
  return op.extents.Add({whole.most, whole.is_sparse || !likely || likely->is_sparse}, count);
}

// A strided slice of a tensor that is fixed or padded.
class OpenSlice {
 public:
  OpenSlice(PaddedOp& op, Type whole) : op_(op), whole_(std::move(whole)), node_(op.node) {}

  // False if nothing is to be opened, or something cannot be.
  bool Open() {
    const std::optional<Dims> begin = PeekInts(op_.types[kBegin]);
    const std::optional<Dims> end = PeekInts(op_.types[kEnd]);
    const std::optional<Sizes> strides = op_.types[kStrides].known_values();
    if (!begin || !end || !strides || !op_.extents.Padded(whole_)) return false;
    const auto spec = ResolveStridedSlice(whole_.dims(), *begin, *end, ToDims(*strides), node_.attrs);
    if (!spec.ok() || (whole_.is_fixed() && (!op_.may_assume || AreFixed(spec->shape)))) return false;
    shape_ = spec->shape;
    strides_ = *strides;
    for (int i = 0; i < std::ssize(*begin); ++i) begin_.push_back(ElementOf(op_.inputs[kBegin], i));
    for (int axis = 0; axis < whole_.rank(); ++axis) {
      const SlicedAxis& sliced = spec->axes[axis];
      const Dim size = whole_.dim(axis);
      if (sliced.position < 0 || (size.is_fixed() && sliced.length.is_fixed())) continue;
      if (sliced.shrunk) {
        CheckIndex(sliced.position, size);
      } else if (sliced.length == 0 || !FitsInInt32(strides_[sliced.position])) {
        return false;
      } else {
        OpenAxis(sliced, size);
      }
    }
    return std::ranges::all_of(shape_, [&](Dim dim) { return op_.extents.Knows(dim); });
  }

  // Of the true slice.
  Type type() const { return Type::Tensor(whole_.dtype(), shape_); }
  const std::vector<Stretch>& stretches() const { return stretches_; }

  Tensor Apply(Tensors inputs) const {
    if (!begin_.empty()) inputs[kBegin] = PackInts(begin_);
    inputs[kStrides] = IntVector(strides_, inputs[kStrides].dtype());
    return CopyNode(kNoNode, node_, inputs)[0];
  }

 private:
  bool IsOpen(int input, int position) const {
    return HasMaskBit(op_.node.attrs, input == kBegin ? "begin_mask" : "end_mask", position);
  }

  Tensor FromFront(int input, int position, Dim size) const {
    const Tensor bound = op_.Int32(input, position);
    return Where(bound < 0, bound + op_.extents.CountOf(size), bound);
  }

  void CheckIndex(int position, Dim size) {
    const Tensor index = FromFront(kBegin, position, size);
    op_.require(index >= 0 && index < op_.extents.CountOf(size),
                "an index is out of range for an axis whose size depends on the data");
    begin_[position] = CastTo(Clip(index, 0, DimScalar(op_.extents.RoomOf(size).most - 1)), begin_[position].dtype());
  }

  void OpenAxis(const SlicedAxis& sliced, Dim size) {
    const int position = sliced.position;
    const bool is_forward = strides_[position] > 0;
    const int64_t step = std::abs(std::exchange(strides_[position], is_forward ? 1 : -1));
    const Tensor count = op_.extents.CountOf(size);
    const Dim most = op_.extents.RoomOf(size).most;
    // The indices that it takes are those from `low` to before `high`, in either direction.
    const auto edge = [&](int input, const Tensor& if_open) {
      if (IsOpen(input, position)) return if_open;
      const Tensor index = FromFront(input, position, size);
      return is_forward ? Clip(index, 0, DimScalar(most)) : Clip(index, -1, DimScalar(most - 1)) + 1;
    };
    const Tensor low = edge(is_forward ? kBegin : kEnd, IntScalar(0));
    const Tensor high = Minimum(edge(is_forward ? kEnd : kBegin, count), count);
    const Dim length = sliced.length.SameAs(size) ? size : NewSize(position, size, is_forward, Maximum(high - low, 0));
    shape_[sliced.result_axis] = op_.extents.InSteps(length, step);
    const Tensor start = is_forward ? low : DimScalar(most) - high;
    stretches_.push_back({sliced.result_axis, start, step, op_.extents.RoomOf(length).most, most});
    for (const char* mask : {"begin_mask", "end_mask"})
      node_.attrs.Set(mask, node_.attrs.Int(mask) | int64_t{1} << position);
  }

  Dim NewSize(int position, Dim size, bool is_forward, const Tensor& count) const {
    const Room room = op_.extents.RoomOf(size);
    LinearSum length;
    const bool has_upper = AddEdge(length, is_forward ? kEnd : kBegin, position, room.most, 1);
    const bool has_lower = AddEdge(length, is_forward ? kBegin : kEnd, position, room.most, -1);
    if (!is_forward) length.Add((IsOpen(kBegin, position) ? 0 : 1) - (IsOpen(kEnd, position) ? 0 : 1));
    std::optional<Room> likely = op_.spans.RoomFor(length);
    if (likely && !(has_upper && has_lower)) likely->most = room.most;
    return SizeOfPart(op_, room, likely, count);
  }

  // Adds the upper or takes off the lower edge. False if it counts from the front on some trips, and else from the
  // back.
  bool AddEdge(LinearSum& length, int input, int position, Dim size, int sign) const {
    if (IsOpen(input, position)) {
      length.Add(sign > 0 ? size : 0);
      return true;
    }
    length.Add(op_.element(input, position), sign);
    const Span span = op_.spans.Of(LinearSum().Add(op_.element(input, position)));
    const bool counts_back = span.most.most() < 0;
    if (counts_back) length.Add(size * sign);
    return counts_back || !span.least.is_fixed() || span.least.least() >= 0;
  }

  PaddedOp& op_;
  Type whole_;
  Node node_;
  Tensors begin_;
  Sizes strides_;
  Dims shape_;
  std::vector<Stretch> stretches_;
};

std::optional<Tensors> OnStridedSlice(PaddedOp& op) {
  OpenSlice slice(op, op.types[0]);
  if (!slice.Open() || !op.extents.Padded(slice.type())) return std::nullopt;
  Tensor part = slice.Apply(op.inputs);
  for (const Stretch& stretch : slice.stretches()) part = Taken(part, stretch);
  op.outputs = {slice.type()};
  return Tensors{part};
}

std::optional<Tensors> OnStridedSliceGrad(PaddedOp& op) {
  constexpr int kPart = 4;
  const Type& part = op.types[kPart];
  OpenSlice slice(op, op.outputs[0]);
  if (!slice.Open() || slice.type().rank() != part.rank()) return std::nullopt;
  for (int axis = 0; axis < part.rank(); ++axis) {
    if (slice.type().dim(axis).Contradicts(part.dim(axis))) return std::nullopt;
  }
  for (int axis = 0; axis < part.rank(); ++axis) {
    if (slice.type().dim(axis) == part.dim(axis)) continue;
    op.require(op.extents.CountOf(slice.type().dim(axis)) == op.extents.CountOf(part.dim(axis)),
               "dy does not have the shape of the slice");
  }
  Tensors inputs = op.inputs;
  inputs[0] = DimVector(op.extents.MostsOf(op.outputs[0].dims()), inputs[0].dtype());
  const Tensor filled = op.extents.Filled(inputs[kPart], part, EagerTensor(Array::Scalar(part.dtype(), 0)));
  inputs[kPart] = Resized(filled, op.extents.MostsOf(slice.type().dims()));
  for (const Stretch& stretch : slice.stretches()) inputs[kPart] = PutBack(inputs[kPart], stretch);
  return Tensors{slice.Apply(inputs)};
}

// A size of -1 stands for the rest of its axis, which only an assumption rules out for one that is not known.
std::optional<Tensors> OnSlice(PaddedOp& op) {
  const Type& whole = op.types[0];
  const std::optional<Dims> sizes = PeekInts(op.types[2]);
  if (!sizes || std::ssize(*sizes) != whole.rank() || op.types[1].element_count() != whole.rank() ||
      (whole.is_fixed() && op.outputs[0].is_fixed())) {
    return std::nullopt;
  }
  Tensor part = op.inputs[0];
  Dims shape = *sizes;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const Tensor size = op.extents.CountOf(whole.dim(axis));
    const Room room = op.extents.RoomOf(whole.dim(axis));
    const Tensor start = op.Int32(1, axis);
    const bool takes_rest = shape[axis] == -1;
    const Tensor count = takes_rest ? size - start : op.Int32(2, axis);
    if (op.extents.Knows(op.outputs[0].dim(axis))) {
      shape[axis] = op.outputs[0].dim(axis);
    } else if (op.may_assume) {
      const LinearSum length =
          takes_rest ? LinearSum().Add(room.most).Add(op.element(1, axis), -1) : LinearSum().Add(op.element(2, axis));
      shape[axis] = SizeOfPart(op, room, op.spans.RoomFor(length), count);
    } else {
      return std::nullopt;
    }
    op.require(start >= 0 && count >= 0 && count <= size - start, "it reaches past an end of its input");
    part = StretchFrom(part, axis, Clip(start, 0, DimScalar(room.most)), op.extents.RoomOf(shape[axis]).most);
  }
  const Type type = Type::Tensor(whole.dtype(), shape);
  if (!op.extents.Padded(type)) return std::nullopt;
  op.outputs = {type};
  return Tensors{part};
}

}  // namespace

std::optional<Tensors> OnSlices(PaddedOp& op) {
  if (Is(op.node, "StridedSlice")) return OnStridedSlice(op);
  if (Is(op.node, "StridedSliceGrad")) return OnStridedSliceGrad(op);
  return Is(op.node, "Slice") ? OnSlice(op) : std::nullopt;
}

}  // namespace loopgrad::internal::padding
