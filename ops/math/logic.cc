// Comparing, selecting and converting elements.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

using enum Domain;

// These two give 1 or 0, if that is the same in every run.
Dim IsBelow(Dim a, Dim b) {
  if (IsAtMost(b, a)) return 0;
  return IsAtMost(a + 1, b) ? 1 : Dim();
}

Dim Differ(Dim a, Dim b) { return IsBelow(a, b) + IsBelow(b, a); }

// Python's `==` turns the attribute off, so it is refused only where it would matter.
template <typename Formula>
OpDef Equality(const char* name, Formula formula) {
  OpDef op = Predicate<kAll>(name, formula);
  op.signature = "x: T, y: T -> z: bool; incompatible_shape_error: bool = true";
  op.shape = [shape = std::move(op.shape)](ShapeContext& c) {
    absl::Status status = shape(c);
    if (status.ok() || c.attrs().Bool("incompatible_shape_error")) return status;
    return WithContext(status, "incompatible_shape_error=false is not supported");
  };
  return op;
}

template <typename T>
void SelectRun(KernelContext& c, const BroadcastRun& run) {
  const bool* condition = c.input(0).data<bool>();
  const T* x = c.input(1).data<T>();
  const T* y = c.input(2).data<T>();
  T* z = c.output().data<T>() + run.start;
  for (int64_t i = 0; i < run.length; ++i) z[i] = condition[run.At(0, i)] ? x[run.At(1, i)] : y[run.At(2, i)];
}

// The derivative of a careful select is careful too, so that a run which skips the one needs no mask for the other.
Tensor SelectPartial(const OpValues& op, int i, const Tensor& d) {
  if (i == 1) return Where(op.input(0), d, 0);
  return Op("SelectV2", {op.input(0), 0, d}, op.attrs().Find(kCarefulAttr) ? op.attrs() : Attrs());
}

// Known conditions choose among partly known integers.
absl::Status SelectV2Shape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(BroadcastShape(c));
  Type& result = c.outputs()[0];
  const std::vector<Dim>* conditions = c.input(0).values();
  if (conditions == nullptr || !IsInteger(result.dtype()) || !result.SameShape(c.input(0))) return absl::OkStatus();
  Dims values;
  for (Dim condition : *conditions) {
    const std::vector<Dim>* chosen = condition.known() ? c.input(condition == 1 ? 1 : 2).values() : nullptr;
    const bool lines_up = chosen && (chosen->size() == 1 || chosen->size() == conditions->size());
    values.push_back(lines_up ? (*chosen)[values.size() % chosen->size()] : Dim());
  }
  result = result.WithValues(values);
  return absl::OkStatus();
}

OpDef SelectV2() {
  OpDef op{.name = "SelectV2",
           .signature = "condition: bool, t: T, e: T -> output: T",
           .traits = kElementwise | kLinear,
           .shape = SelectV2Shape,
           .partial = SelectPartial};
  op.kernel = [](KernelContext& c) {
    return Dispatch(c.output().dtype(), [&]<typename T> { return MapRuns(c, SelectRun<T>); });
  };
  return op;
}

// The older Select does not broadcast: its condition is a scalar, chooses whole rows, or has the values' shape.
absl::Status SelectShape(ShapeContext& c) {
  const Type& condition = c.input(0);
  const std::optional<Type> result = Merge(c.input(1).WithoutValues(), c.input(2).WithoutValues());
  if (!result) return InvalidArgument("its two values must have one shape");
  const bool by_rows = condition.rank() == 1 && result->rank() != 0;
  const bool fits = by_rows ? !condition.dim(0).Contradicts(result->dim(0))
                            : condition.rank() == 0 || Merge(condition.WithDType(result->dtype()), *result);
  if (!fits)
    return InvalidArgument("its condition must be a scalar, have one element per row, or have the values' shape");
  return c.Output(*result);
}

Tensors ExpandSelect(const ExpandContext& c) {
  Tensor condition = c.input(0);
  const int condition_rank = c.type(0).rank();
  const int rank = std::max(c.type(1).rank(), c.type(2).rank());
  if (condition_rank < 0 || (condition_rank == 1 && rank < 0)) return {Tensor(NotKnownYet("the ranks of its inputs"))};
  if (condition_rank == 1) {
    for (int axis = 1; axis < rank; ++axis) condition = Op("ExpandDims", {condition, axis});
  }
  return {Where(condition, c.input(1), c.input(2))};
}

void SelectVjp(VjpContext& c) {
  const Tensor d = c.cotangent();
  const Tensor zeros = ZerosOf(d);
  if (c.wants(1)) c.Add(1, Op("Select", {c.input(0), d, zeros}));
  if (c.wants(2)) c.Add(2, Op("Select", {c.input(0), zeros, d}));
}

template <typename To>
struct Convert {
  template <typename From>
  To operator()(From x) const {
    if constexpr (std::floating_point<From> && std::signed_integral<To>) {
      constexpr auto kLowest = static_cast<From>(std::numeric_limits<To>::min());  // A power of two, so exact.
      if (std::isnan(x)) return 0;
      return x >= -kLowest ? std::numeric_limits<To>::max() : static_cast<To>(std::max(x, kLowest));
    } else {
      return static_cast<To>(x);
    }
  }
};

absl::Status CastShape(ShapeContext& c) {
  const Type& x = c.input(0);
  const DType to = c.attrs().Get<DType>("DstT");
  if (!IsDense(to)) return Unimplemented("cannot cast to ", to);
  if (c.attrs().Bool("Truncate") && x.dtype() == kFloat64 && to == kFloat32) {
    return Unimplemented("Truncate=true is not supported from float64 to float32");
  }
  if (!IsInteger(to) || !x.values()) return c.Output(x.WithDType(to));
  Dims values;
  for (Dim value : *x.values())
    values.push_back(to == kInt32 && value.is_fixed() && !FitsInInt32(value) ? Dim() : value);
  return c.Output(x.WithDType(to).WithValues(values));
}

absl::Status CastKernel(KernelContext& c) {
  if (IsEmulated(c.input(0).dtype()) || IsEmulated(c.output().dtype())) {
    DispatchWhole(c.output().dtype(), [&]<typename To> {
      for (int64_t i = 0; i < c.output().size(); ++i) c.output().data<To>()[i] = static_cast<To>(c.input(0).IntAt(i));
    });
    return absl::OkStatus();
  }
  return Dispatch(c.output().dtype(), [&]<typename To> { return MapKernel<kAll, Convert<To>>(c); });
}

// The truth of a loop's condition.
Tensors ExpandToBool(const ExpandContext& c) {
  if (!c.type(0).has_rank()) return {Tensor(NotKnownYet("the rank of its input"))};
  return {c.type(0).rank() == 0 ? c.input(0) != 0 : Op("Size", {c.input(0)}) > 0};
}

absl::Status CheckNumericsKernel(KernelContext& c) {
  const Array& x = c.input(0);
  bool has_nan = false;
  bool has_infinity = false;
  DispatchFloat(x.dtype(), [&]<typename T> {
    for (T value : x.flat<T>()) {
      has_nan |= std::isnan(value);
      has_infinity |= std::isinf(value);
    }
  });
  if (!has_nan && !has_infinity) return c.SetOutput(0, std::move(c.value(0)));
  return InvalidArgument(Printable(c.attrs().String("message")), ": the tensor holds ", has_nan ? "NaN" : "",
                         has_nan && has_infinity ? " and " : "", has_infinity ? "Inf" : "");
}

void CheckNumericsVjp(VjpContext& c) {
  c.Add(0, CheckNumerics(c.cotangent(), "in the gradient of: " + c.attrs().String("message")));
}

}  // namespace

void AddLogicOps(OpTable& table) {
  table.Add(Predicate<kFloats>("IsNan", [](auto x) { return std::isnan(x); }));
  table.Add(OnDims(IsBelow, Predicate<kNumbers>("Less", [](auto x, auto y) { return x < y; })));
  table.Add(OnDims([](Dim a, Dim b) { return 1 - IsBelow(b, a); },
                   Predicate<kNumbers>("LessEqual", [](auto x, auto y) { return x <= y; })));
  table.Add(OnDims([](Dim a, Dim b) { return IsBelow(b, a); },
                   Predicate<kNumbers>("Greater", [](auto x, auto y) { return x > y; })));
  table.Add(OnDims([](Dim a, Dim b) { return 1 - IsBelow(a, b); },
                   Predicate<kNumbers>("GreaterEqual", [](auto x, auto y) { return x >= y; })));
  table.Add(
      OnDims([](Dim a, Dim b) { return 1 - Differ(a, b); }, Equality("Equal", [](auto x, auto y) { return x == y; })));
  table.Add(OnDims(Differ, Equality("NotEqual", [](auto x, auto y) { return x != y; })));
  table.Add(Predicate<kBools>("LogicalNot", [](bool x) { return !x; }));
  table.Add(Predicate<kBools>("LogicalAnd", [](bool x, bool y) { return x && y; }));
  table.Add(Predicate<kBools>("LogicalOr", [](bool x, bool y) { return x || y; }));
  table.Add(SelectV2());
  table.Add({.name = "Select",
             .signature = "condition: bool, t: T, e: T -> output: T",
             .traits = kLinear,
             .shape = SelectShape,
             .expand = ExpandSelect,
             .vjp = SelectVjp});
  // It has no `partial`, as its tangents and its cotangents are cast in opposite directions.
  table.Add({.name = "Cast",
             .signature = "x: SrcT -> y: DstT; DstT: type, Truncate: bool = false",
             .traits = kElementwise | kLinear,
             .shape = CastShape,
             .kernel = CastKernel,
             .vjp = [](VjpContext& c) { c.Add(0, Cast(c.cotangent(), c.type(0).dtype())); },
             // It converts any integers itself, which is how twins get at theirs.
             .needs_twin =
                 [](DType from, const Attrs& attrs) {
                   const DType to = attrs.Get<DType>("DstT");
                   return (IsEmulated(from) || IsEmulated(to)) && !(IsWhole(from) && IsWhole(to));
                 }});
  table.Add({.name = "ToBool",
             .signature = "input: T -> output: bool",
             .traits = kZeroDerivative | kTakesEveryDType,
             .expand = ExpandToBool});
  table.Add({.name = "CheckNumerics",
             .signature = "tensor: T -> output: T; T in float, message: string",
             .traits = kLinear | kMayFail | kSelfChecking,
             .shape = BroadcastShape,
             .kernel = CheckNumericsKernel,
             .vjp = CheckNumericsVjp});
  table.AddAlias("CheckNumericsV2", "CheckNumerics");
}

}  // namespace loopgrad::internal
