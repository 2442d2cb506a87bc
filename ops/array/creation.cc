#include "loopgrad/ops/array/creation.h"

#include <cmath>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/broadcasting.h"
#include "loopgrad/ops/array/copying.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

Tensor ScalarOf(double value, DType dtype) {
  if (!IsDense(dtype)) return Fail(InvalidArgument("cannot make a tensor of ", dtype));
  return EagerTensor(Array::Scalar(dtype, value));
}

absl::Status FillShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 0, "the value"));
  return c.Output(TypeFromShape(c, 0, c.input(1).dtype()));
}

absl::Status FillKernel(KernelContext& c) {
  FillWith(c.input(1), c.output());
  return absl::OkStatus();
}

Tensors ExpandFill(const ExpandContext& c, const Types& outputs) {
  return {outputs[0].rank() == 0 ? c.input(1) : BroadcastTo(c.input(1), FixedShape(outputs[0]))};
}

void FillVjp(VjpContext& c) {
  if (c.wants(1)) c.Add(1, SumOfAll(c.cotangent()));
}

template <typename T>
absl::StatusOr<int64_t> RangeLength(T start, T limit, T delta) {
  if (delta == 0) return InvalidArgument("its step is zero");
  if (delta > 0 ? start > limit : start < limit) {
    return InvalidArgument("steps of ", delta, " lead from ", start, " away from ", limit);
  }
  if constexpr (std::floating_point<T>) {
    const T length = std::ceil(std::abs((limit - start) / delta));
    if (length <= static_cast<T>(kMaxElements)) return static_cast<int64_t>(length);
  } else {
    const auto gap = static_cast<uint64_t>(std::max(start, limit)) - static_cast<uint64_t>(std::min(start, limit));
    const uint64_t step = delta > 0 ? static_cast<uint64_t>(delta) : -static_cast<uint64_t>(delta);
    const uint64_t length = gap == 0 ? 0 : (gap - 1) / step + 1;
    if (length <= kMaxElements) return static_cast<int64_t>(length);
  }
  return InvalidArgument("there are too many steps of ", delta, " from ", start, " to ", limit);
}

absl::StatusOr<Dim> RangeSize(ShapeContext& c) {
  if (c.input(0).is_float()) {
    if (c.Actual(0) == nullptr) return Dim();
    return DispatchFloat(c.input(0).dtype(), [&]<typename T> {
      return RangeLength(*c.Actual(0)->data<T>(), *c.Actual(1)->data<T>(), *c.Actual(2)->data<T>());
    });
  }
  const auto scalar = [&](int i) { return c.PartialInts(i).value_or(Dims(1))[0]; };
  const Dims given = {scalar(0), scalar(1), scalar(2)};
  if (const std::optional<Sizes> known = KnownSizes(given)) return RangeLength((*known)[0], (*known)[1], (*known)[2]);
  if (given[2] == 1) return given[0] == 0 || IsAtMost(given[0], given[1]) ? given[1] - given[0] : Dim();
  return given[2] == -1 && IsAtMost(given[1], given[0]) ? given[0] - given[1] : Dim();
}

absl::Status RangeShape(ShapeContext& c) {
  for (const Type& input : c.inputs()) LG_RETURN_IF_ERROR(CheckRank(input, 0, "each of start, stop and step"));
  LG_ASSIGN_OR_RETURN(const Dim size, RangeSize(c));
  return c.Output(Type::Tensor(c.input(0).dtype(), {size}));
}

absl::Status RangeKernel(KernelContext& c) {
  DispatchNumeric(c.output().dtype(), [&]<typename T> {
    // Every element fits, but the product on the way to it need not.
    using Wrapping = std::conditional_t<std::integral<T>, uint64_t, T>;
    const auto start = static_cast<Wrapping>(*c.input(0).data<T>());
    const auto delta = static_cast<Wrapping>(*c.input(2).data<T>());
    const absl::Span<T> result = c.output().flat<T>();
    for (size_t i = 0; i < result.size(); ++i) result[i] = static_cast<T>(start + static_cast<Wrapping>(i) * delta);
  });
  return absl::OkStatus();
}

void RangeVjp(VjpContext& c) {
  const Tensor g = c.cotangent();
  if (c.wants(0)) c.Add(0, SumOfAll(g));
  if (c.wants(2)) c.Add(2, SumOfAll(g * CastTo(Iota(DimOf(g, 0)), g.dtype())));
}

Tensors ExpandLinSpace(const ExpandContext& c) {
  for (const Tensor& input : c.inputs()) {
    const absl::Status status = CheckRank(TypeOf(input), 0, "each of start, stop and count");
    if (!status.ok()) return {Tensor(status)};
  }
  if (const std::optional<Sizes> count = c.Ints(2); count && count->front() <= 0) {
    return {Tensor(InvalidArgument("its count must be positive, but is ", count->front()))};
  }
  const Tensor& start = c.input(0);
  const Tensor& stop = c.input(1);
  const Tensor positions = Iota(c.input(2));
  const Tensor last = Op("Maximum", {c.input(2) - 1, 1});
  const Tensor step = (stop - start) / CastTo(last, start.dtype());
  // The last is `stop` itself, whatever the rounding.
  return {Op("SelectV2", {positions == last, stop, start + step * CastTo(positions, start.dtype())})};
}

Tensors ExpandOneHot(const ExpandContext& c) {
  for (int i = 1; i < c.input_count(); ++i) {
    const absl::Status status = CheckRank(c.type(i), 0, "each of depth, on_value and off_value");
    if (!status.ok()) return {Tensor(status)};
  }
  if (const std::optional<Sizes> depth = c.Ints(1); depth && depth->front() < 0) {
    return {Tensor(InvalidArgument("its depth, ", depth->front(), ", is negative"))};
  }
  const int64_t axis = c.attrs().Int("axis");
  const int rank = c.type(0).rank();
  if (axis != -1 && rank < 0) return {Tensor(NotKnownYet("the rank of its indices"))};
  if (axis < -1 || axis > std::max(rank, 0))
    return {Tensor(InvalidArgument("axis ", axis, " is not between -1 and ", rank))};
  const int trailing = axis == -1 ? 0 : rank - static_cast<int>(axis);
  const Tensor classes = AlongAxis(CastTo(Iota(c.input(1)), c.input(0).dtype()), trailing);
  return {Op("SelectV2", {ExpandDims(c.input(0), static_cast<int>(axis)) == classes, c.input(2), c.input(3)})};
}

}  // namespace

void AddCreationOps(OpTable& table) {
  table.Add({.name = "Fill",
             .signature = "dims: index_type, value: T -> output: T; index_type in integer",
             .traits = kMovesData | kLinear,
             .cost = Cost::kFree,
             .data_inputs = [](int i, int) { return i == 1; },
             .shape = FillShape,
             .kernel = FillKernel,
             .expand = OnceFixed(FillShape, ExpandFill),
             .vjp = FillVjp});
  table.Add({.name = "Range",
             .signature = "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx; Tidx in numeric",
             .shape = RangeShape,
             .kernel = RangeKernel,
             .vjp = RangeVjp});
  table.Add({.name = "LinSpace",
             .signature = "start: T, stop: T, num: Tidx -> output: T; T in float, Tidx in integer",
             .traits = kLinear,
             .expand = ExpandLinSpace});
  table.Add({.name = "OneHot",
             .signature = "indices: TI, depth: int32, on_value: T, off_value: T -> output: T; TI in integer, "
                          "axis: int = -1",
             .traits = kLinear,
             .expand = ExpandOneHot});
}

}  // namespace internal

using internal::Op;
using internal::ScalarOf;

Tensor Zeros(const Operand& shape, DType dtype) { return Full(shape, ScalarOf(0, dtype)); }

Tensor Ones(const Operand& shape, DType dtype) { return Full(shape, ScalarOf(1, dtype)); }

Tensor Full(const Operand& shape, const Operand& value) { return Op("Fill", {shape, value}); }

Tensor Range(const Operand& stop) { return Op("Range", {0, stop, 1}); }

Tensor Range(const Operand& start, const Operand& stop, const Operand& step) {
  return Op("Range", {start, stop, step});
}

Tensor LinSpace(const Operand& start, const Operand& stop, const Operand& count) {
  return Op("LinSpace", {start, stop, count});
}

Tensor OneHot(const Operand& indices, const Operand& depth, DType dtype) {
  return Op("OneHot", {indices, depth, ScalarOf(1, dtype), ScalarOf(0, dtype)});
}

}  // namespace loopgrad
