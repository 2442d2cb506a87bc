#include "loopgrad/compiler/lowering/orders.h"

#include <utility>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/control_flow.h"
#include "loopgrad/compiler/lowering/movement.h"

namespace loopgrad::internal::native {
namespace {

using enum Opcode;

// Each of the largest takes a few passes over the tensor. For more, the kernel's partial sort is faster.
constexpr int64_t kMaxLargest = 8;
// The totals along so short an axis are formulas, which fuse with the work around them.
constexpr int64_t kMaxWrittenOut = 8;

Dense WrittenOut(Builder& b, const Dense& x, const Run& run) {
  const int64_t length = x->shape[run.axis].value();
  std::vector<Dense> totals(length);
  Dense total = BroadcastTo(b, Number(b, IdentityOf(run.combine, x->dtype)), SliceAlong(b, x, run.axis, {0, 1})->shape);
  for (int64_t done = 0; done < length; ++done) {
    const int64_t i = run.is_reversed ? length - 1 - done : done;
    const Dense element = SliceAlong(b, x, run.axis, {i, i + 1});
    const Dense before = std::exchange(total, done == 0 ? element : Map(b, run.combine, {total, element}));
    totals[i] = run.is_exclusive ? before : total;
  }
  return Concatenate(b, totals, run.axis);
}

// The result has the axis first in memory, so that each trip writes its totals side by side.
Dense ByLoop(Builder& b, const Dense& x, const Run& run) {
  const Dim length = x->shape[run.axis];
  Dims slice = x->shape;
  slice[run.axis] = 1;
  const View source = ViewOf(b, x);
  View target = DenseView(b.NewBuffer(x->dtype, x->size()), slice);
  target.strides[run.axis] = ElementCount(slice);
  const bool widens = run.combine == kAdd && x->dtype == kFloat32 && length.most() > kMaxFloat32Chain;
  const Dense start = BroadcastTo(b, Number(b, IdentityOf(run.combine, widens ? kFloat64 : x->dtype)), slice);
  Write(b, Cast(b, start, x->dtype), target, /*defines=*/true);
  LowerCount({.b = b, .begin = b.Int(0), .end = b.Int(length), .initial = {start}}, [&](ValueId done,
                                                                                        const Outputs& state) {
    const ValueId i = run.is_reversed ? b.Apply(kSub, {b.Int(length - 1), done}) : done;
    const auto at = [&](const View& view) {
      return View{b.Advance(view.start, i, view.strides[run.axis]), view.strides};
    };
    const auto& before = std::get<Dense>(state[0]);
    if (run.is_exclusive) Write(b, Cast(b, before, x->dtype), at(target), /*defines=*/false);
    const Dense total = Map(b, run.combine, {before, Cast(b, Snapshot(b, x->dtype, slice, at(source)), before->dtype)});
    if (!run.is_exclusive) Write(b, Cast(b, total, x->dtype), at(target), /*defines=*/false);
    return Outputs{total};
  });
  return FromView(b, x->dtype, x->shape, target);
}

}  // namespace

Dense RunningTotals(Builder& b, const Dense& x, const Run& run) {
  const Dim length = x->shape[run.axis];
  const bool is_short = length.known() && length.value() <= kMaxWrittenOut && !b.is_gang();
  if (is_short && IsComputed(x)) Materialize(b, x);
  return x->is_small() || is_short ? WrittenOut(b, x, run) : ByLoop(b, x, run);
}

// NaN comes before every number, and of equal elements the first.
std::optional<Outputs> Largest(Builder& b, const Dense& x, int64_t k, DType index_dtype) {
  if (k > kMaxLargest) return std::nullopt;
  if (IsComputed(x)) Materialize(b, x);
  const int axis = x->rank() - 1;
  const Dense lowest = Number(b, IdentityOf(kMax, x->dtype));
  const Dense places = Cast(b, IndicesAlong(b, x->shape, axis), index_dtype);
  Dense is_left = Number(b, ConstantOf(kBool, 1));
  std::vector<Dense> values;
  std::vector<Dense> indices;
  while (std::ssize(values) < k) {
    const Dense most = Reduce(b, kMax, Map(b, kSelect, {is_left, x, lowest}), {axis});
    Dense is_most = Map(b, kEqual, {x, most});
    if (IsFloat(x->dtype)) is_most = Map(b, kOr, {is_most, Map(b, kIsNan, {x})});
    const Dense candidates =
        Map(b, kSelect, {Map(b, kAnd, {is_left, is_most}), places, Number(b, IdentityOf(kMin, index_dtype))});
    indices.push_back(Reduce(b, kMin, candidates, {axis}));
    const Dense is_taken = Map(b, kEqual, {places, indices.back()});
    values.push_back(Reduce(b, kMax, Map(b, kSelect, {is_taken, x, lowest}), {axis}));
    is_left = Map(b, kAnd, {is_left, Map(b, kNot, {is_taken})});
  }
  return Outputs{Concatenate(b, values, axis), Concatenate(b, indices, axis)};
}

}  // namespace loopgrad::internal::native
