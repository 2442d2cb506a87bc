#include "loopgrad/ops/math/reductions.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "loopgrad/graph/array.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/broadcast_runs.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/long_sums.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/scalar_math.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// For each axis of the input, whether it is reduced.
using AxisMask = absl::InlinedVector<bool, 8>;

absl::StatusOr<AxisMask> MaskOf(absl::Span<const int64_t> axes, int rank) {
  AxisMask mask(rank, false);
  for (int64_t given : axes) {
    LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, rank));
    if (mask[axis]) return InvalidArgument("axis ", axis, " is listed twice");
    mask[axis] = true;
  }
  return mask;
}

// The result's type if only the number of axes, at most, is known.
absl::StatusOr<Type> ReducedSomehow(const Type& x, Dim axis_count, bool keep_dims) {
  if (axis_count == 0 || x.rank() == 0) return x.WithoutValues();
  if (!x.has_rank() || (!keep_dims && !axis_count.known())) return Type::Any(x.dtype());
  if (axis_count.value() > x.rank()) return InvalidArgument("cannot reduce ", axis_count, " of ", x.rank(), " axes");
  return Type::Tensor(x.dtype(), Dims(keep_dims ? x.rank() : x.rank() - axis_count.value()));
}

absl::StatusOr<Type> Reduced(ShapeContext& c, bool keep_dims) {
  const Type& x = c.input(0);
  if (c.input(1).rank() > 1) return InvalidArgument("its axes must be a scalar or a vector");
  const std::optional<Sizes> axes = c.Ints(1);
  if (!axes || !x.has_rank()) return ReducedSomehow(x, c.input(1).element_count(), keep_dims);
  LG_ASSIGN_OR_RETURN(const AxisMask mask, MaskOf(*axes, x.rank()));
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!mask[axis] || keep_dims) dims.push_back(mask[axis] ? 1 : x.dim(axis));
  }
  return Type::Tensor(x.dtype(), std::move(dims));
}

absl::Status ReductionShape(ShapeContext& c) { return c.Output(Reduced(c, c.attrs().Bool("keep_dims"))); }

// The product of a shape may be known, though not as a number.
absl::Status ProdShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(ReductionShape(c));
  Type& result = c.outputs()[0];
  const std::optional<Dims> factors = c.input(0).fixed_values();
  if (!factors || result.element_count() != 1) return absl::OkStatus();
  const Dim product = Type::Tensor(kBool, *factors).element_count();
  if (result.dtype() == kInt64 || FitsInInt32(product)) result = result.WithValues({product});
  return absl::OkStatus();
}

// Each run of the input either collapses into one result, or is combined into as many.
template <typename T, typename Accumulator, typename Total, typename Combine>
void ReduceInto(KernelContext& c, absl::Span<Total> totals, Combine combine) {
  const Array& input = c.input(0);
  Sizes kept = input.sizes();
  for (int64_t axis : c.input(1).Ints()) kept[axis < 0 ? axis + input.rank() : axis] = 1;
  const auto step = [&](Accumulator total, Accumulator next) { return combine(total, next); };
  ForEachRun(input.sizes(), {kept}, [&](const BroadcastRun& run) {
    const T* x = input.data<T>() + run.start;
    Total* y = totals.data() + run.offset[0];
    if (run.step[0] == 0) {
      *y = static_cast<Total>(std::accumulate(x, x + run.length, Accumulator{*y}, step));
    } else {
      std::transform(y, y + run.length, x, y, step);
    }
  });
}

template <typename T, typename Accumulator = T, typename Combine>
absl::Status Reduce(KernelContext& c, T identity, Combine combine) {
  std::ranges::fill(c.output().flat<T>(), identity);
  ReduceInto<T, Accumulator>(c, c.output().flat<T>(), combine);
  return absl::OkStatus();
}

// No value of T lies below or above these.
template <typename T>
constexpr T kBottom = std::floating_point<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min();
template <typename T>
constexpr T kTop = std::floating_point<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

absl::Status SumKernel(KernelContext& c) {
  Array& sums = c.output();
  if (sums.size() == 0 || !IsLongSum(sums.dtype(), c.input(0).size() / sums.size())) {
    return DispatchNumeric(sums.dtype(), [&]<typename T> { return Reduce<T, SumType<T>>(c, 0, scalar::kPlus); });
  }
  LG_ASSIGN_OR_RETURN(Array totals, Array::Zeros(kFloat64, sums.sizes()));
  ReduceInto<float, double>(c, totals.flat<double>(), scalar::kPlus);
  std::ranges::copy(totals.flat<double>(), sums.data<float>());
  return absl::OkStatus();
}

absl::Status ProdKernel(KernelContext& c) {
  return DispatchNumeric(c.input(0).dtype(), [&]<typename T> { return Reduce<T>(c, 1, scalar::kTimes); });
}

absl::Status MaxKernel(KernelContext& c) {
  return DispatchNumeric(c.input(0).dtype(), [&]<typename T> { return Reduce<T>(c, kBottom<T>, scalar::kLarger); });
}

absl::Status MinKernel(KernelContext& c) {
  return DispatchNumeric(c.input(0).dtype(), [&]<typename T> { return Reduce<T>(c, kTop<T>, scalar::kSmaller); });
}

// The mask of a reduction, if it can be told before running.
std::optional<AxisMask> KnownMask(const ExpandContext& c) {
  const std::optional<Sizes> axes = c.Ints(1);
  if (!axes || !c.type(0).has_rank()) return std::nullopt;
  absl::StatusOr<AxisMask> mask = MaskOf(*axes, c.type(0).rank());
  return mask.ok() ? std::optional(*std::move(mask)) : std::nullopt;
}

// The mask as a bool vector, for any axes and any rank.
Tensor ComputedMask(const ExpandContext& c) {
  const Tensor rank = Op("Size", {ShapeOf(c.input(0))});
  const Tensor axes = Op("Reshape", {Cast(c.input(1), kInt32), {-1, 1}});
  return Any(Where(axes < 0, axes + rank, axes) == Op("Range", {0, rank, 1}), 0);
}

// The number of elements that each result combines, as a scalar of `dtype`.
Tensor ReducedCount(const ExpandContext& c, DType dtype) {
  const std::optional<AxisMask> mask = KnownMask(c);
  if (!mask) return Cast(Prod(Where(ComputedMask(c), ShapeOf(c.input(0), kInt64), 1), 0), dtype);
  int64_t known = 1;
  Tensor unknown;
  for (int axis = 0; axis < std::ssize(*mask); ++axis) {
    if (!(*mask)[axis]) continue;
    if (const Dim dim = c.type(0).dim(axis); dim.known()) {
      known *= dim.value();
    } else {
      const Tensor size = DimOf(c.input(0), axis, kInt64);
      unknown = unknown.defined() ? unknown * size : size;
    }
  }
  return unknown.defined() ? Cast(unknown * known, dtype) : EagerTensor(Array::FromInts(dtype, {}, {known}));
}

// `d`, which has the result's shape, in a shape that broadcasts along the reduced axes of the input.
Tensor Aligned(const ExpandContext& c, Tensor d) {
  if (c.attrs().Bool("keep_dims")) return d;
  if (const std::optional<AxisMask> mask = KnownMask(c)) {
    // Broadcasting restores the leading axes by itself.
    const auto leading = static_cast<int>(std::ranges::find(*mask, false) - mask->begin());
    for (int axis = leading; axis < std::ssize(*mask); ++axis) {
      if ((*mask)[axis]) d = Op("ExpandDims", {d, axis - leading});
    }
    return d;
  }
  return Op("Reshape", {d, Where(ComputedMask(c), 1, ShapeOf(c.input(0)))});
}

void SumVjp(VjpContext& c) { c.Add(0, BroadcastAs(Aligned(c, c.cotangent()), c.input(0))); }

Tensors ExpandMean(const ExpandContext& c) {
  const DType dtype = c.type(0).dtype();
  const ReduceOptions options{.keep_dims = c.attrs().Bool("keep_dims")};
  if (IsFloat(dtype)) return {Sum(c.input(0), c.input(1), options) / ReducedCount(c, dtype)};
  const Tensor sum = Sum(Cast(c.input(0), kInt64), c.input(1), options);
  return {Cast(TruncateDiv(sum, Maximum(ReducedCount(c, kInt64), 1)), dtype)};
}

void MeanVjp(VjpContext& c) {
  c.Add(0, BroadcastAs(Aligned(c, c.cotangent() / ReducedCount(c, c.type(0).dtype())), c.input(0)));
}

// Each element's derivative is the product of the others. Running products find it without dividing, so zeros are
// no special case. Several axes are taken one after another.
void ProdVjp(VjpContext& c) {
  const Dim axis_count = c.type(1).element_count();
  if (!axis_count.known() || axis_count.value() > kMaxRank) {
    c.Add(0, Tensor(NotKnownYet("the number of its axes")));
    return;
  }
  const std::optional<Sizes> known = c.Ints(1);
  Tensor gradient = Aligned(c, c.cotangent());
  Tensor x = c.input(0);
  for (int i = 0; i < axis_count.value(); ++i) {
    const Operand axis = known ? Operand((*known)[i]) : Op("GatherV2", {Op("Reshape", {c.input(1), {-1}}), i, 0});
    const Tensor before = Cumprod(x, axis, {.exclusive = true});
    gradient = Times(gradient, before * Cumprod(x, axis, {.exclusive = true, .reverse = true}));
    if (i + 1 < axis_count.value()) x = Prod(x, axis, {.keep_dims = true});
  }
  c.Add(0, gradient);
}

// The input is reduced again, because one that was computed a second time may be rounded unlike the first.
void ExtremeVjp(const char* op, VjpContext& c) {
  const Tensor& x = c.input(0);
  const Tensor taken = Cast(x == Op(op, {x, c.input(1)}, {{"keep_dims", true}}), x.dtype());
  c.Add(0, Times(Over(Aligned(c, c.cotangent()), Sum(taken, c.input(1), {.keep_dims = true})), taken));
}

Tensors ExpandEuclideanNorm(const ExpandContext& c) {
  return {Sqrt(Sum(Square(c.input(0)), c.input(1), {.keep_dims = c.attrs().Bool("keep_dims")}))};
}

absl::Status IndexShape(ShapeContext& c) {
  const Type& x = c.input(0);
  const DType dtype = c.attrs().Get<DType>("output_type");
  if (!IsInteger(dtype)) return Unimplemented("output_type must be int32 or int64, but is ", dtype);
  if (c.input(1).rank() > 0) return InvalidArgument("its axis must be a scalar");
  LG_ASSIGN_OR_RETURN(const Type result, Reduced(c, /*keep_dims=*/false));
  if (const std::optional<Sizes> axis = c.Ints(1); axis && x.has_rank()) {
    if (x.dim(*NormalizeAxis((*axis)[0], x.rank())) == 0) return InvalidArgument("axis ", (*axis)[0], " is empty");
  }
  return c.Output(result.WithDType(dtype));
}

// The index of the first element that no other `beats`. NaN never beats anything.
template <typename T, typename Beats>
int64_t BestIndex(const T* line, const AxisLines& lines, Beats beats) {
  T leader = beats(1, 0) ? kBottom<T> : kTop<T>;
  int64_t best = 0;
  for (int64_t k = 0; k < lines.length; ++k) {
    if (!beats(line[k * lines.stride], leader)) continue;
    leader = line[k * lines.stride];
    best = k;
  }
  return best;
}

template <typename Beats>
absl::Status IndexKernel(KernelContext& c) {
  const Array& x = c.input(0);
  const AxisLines lines(x, c.input(1).IntAt(0));
  for (int64_t i = 0; i < lines.count; ++i) {
    const int64_t best =
        Dispatch(x.dtype(), [&]<typename T> { return BestIndex(x.data<T>() + lines.Start(i), lines, Beats()); });
    DispatchInteger(c.output().dtype(),
                    [&]<typename Index> { c.output().data<Index>()[i] = static_cast<Index>(best); });
  }
  return absl::OkStatus();
}

void AddNumericReductions(OpTable& table) {
  const OpDef base{
      .signature =
          "input: T, reduction_indices: Tidx -> output: T; T in numeric, Tidx in integer, keep_dims: bool = false",
      .cost = Cost::kReduction,
      .shape = ReductionShape};
  const auto add = [&](const char* name, uint32_t traits, absl::Status (*kernel)(KernelContext&),
                       void (*vjp)(VjpContext&)) {
    OpDef op = base;
    op.name = name;
    op.traits = traits;
    op.kernel = kernel;
    op.vjp = vjp;
    if (kernel == ProdKernel) op.shape = ProdShape;
    table.Add(std::move(op));
  };
  add("Sum", kLinear, SumKernel, SumVjp);
  add("Prod", 0, ProdKernel, ProdVjp);
  add("Max", 0, MaxKernel, [](VjpContext& c) { ExtremeVjp("Max", c); });
  add("Min", 0, MinKernel, [](VjpContext& c) { ExtremeVjp("Min", c); });
  table.Add({.name = "Mean",
             .signature = base.signature,
             .traits = kLinear,
             .cost = Cost::kReduction,
             .shape = ReductionShape,
             .expand = ExpandMean,
             .vjp = MeanVjp});
}

OpDef LogicalReduction(const char* name, absl::Status (*kernel)(KernelContext&)) {
  return {.name = name,
          .signature = "input: bool, reduction_indices: Tidx -> output: bool; Tidx in integer, keep_dims: bool = false",
          .traits = kZeroDerivative,
          .cost = Cost::kReduction,
          .shape = ReductionShape,
          .kernel = kernel};
}

OpDef IndexReduction(const char* name, absl::Status (*kernel)(KernelContext&)) {
  return {.name = name,
          .signature = "input: T, dimension: Tidx -> output: output_type; Tidx in integer, output_type: type = int64",
          .traits = kZeroDerivative,
          .cost = Cost::kReduction,
          .shape = IndexShape,
          .kernel = kernel};
}

Tensor Flattened(const Operand& x) { return Op("Reshape", {x, {-1}}); }

using Reduction = Tensor (*)(const Operand& x, const Operand& axes, ReduceOptions options);

// Flattening a tensor of unknown rank lets the result be known as a scalar.
Tensor OverAllAxes(Reduction reduce, const Operand& x) {
  const int rank = internal::TypeOf(x.tensor()).rank();
  if (rank < 0) return reduce(Flattened(x), 0, {});
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return reduce(x, axes, {});
}

Tensor Along(const char* op, const Operand& x, const Operand& axes, ReduceOptions options) {
  return Op(op, {x, axes}, {{"keep_dims", options.keep_dims}});
}

}  // namespace

void AddReductionOps(OpTable& table) {
  AddNumericReductions(table);
  table.Add(LogicalReduction("All", [](KernelContext& c) { return Reduce(c, true, std::logical_and()); }));
  table.Add(LogicalReduction("Any", [](KernelContext& c) { return Reduce(c, false, std::logical_or()); }));
  table.Add(IndexReduction("ArgMax", IndexKernel<std::greater<>>));
  table.Add(IndexReduction("ArgMin", IndexKernel<std::less<>>));
  table.Add({.name = "EuclideanNorm",
             .signature =
                 "input: T, reduction_indices: Tidx -> output: T; T in float, Tidx in integer, keep_dims: bool = false",
             .cost = Cost::kReduction,
             .shape = ReductionShape,
             .expand = ExpandEuclideanNorm});
  table.Add({.name = "L2Loss",
             .signature = "t: T -> output: T; T in float",
             .cost = Cost::kReduction,
             .expand = [](const ExpandContext& c) { return Tensors{0.5 * Sum(Square(c.input(0)))}; },
             .vjp = [](VjpContext& c) { c.Add(0, Times(c.cotangent(), c.input(0))); }});
}

}  // namespace internal

using internal::Along;
using internal::OverAllAxes;

Tensor Sum(const Operand& x) { return OverAllAxes(Sum, x); }
Tensor Prod(const Operand& x) { return OverAllAxes(Prod, x); }
Tensor Mean(const Operand& x) { return OverAllAxes(Mean, x); }
Tensor Max(const Operand& x) { return OverAllAxes(Max, x); }
Tensor Min(const Operand& x) { return OverAllAxes(Min, x); }
Tensor All(const Operand& x) { return OverAllAxes(All, x); }
Tensor Any(const Operand& x) { return OverAllAxes(Any, x); }
Tensor Norm(const Operand& x) { return OverAllAxes(Norm, x); }
Tensor Variance(const Operand& x) { return OverAllAxes(Variance, x); }
Tensor LogSumExp(const Operand& x) { return OverAllAxes(LogSumExp, x); }

Tensor Sum(const Operand& x, const Operand& axes, ReduceOptions options) { return Along("Sum", x, axes, options); }
Tensor Prod(const Operand& x, const Operand& axes, ReduceOptions options) { return Along("Prod", x, axes, options); }
Tensor Mean(const Operand& x, const Operand& axes, ReduceOptions options) { return Along("Mean", x, axes, options); }
Tensor Max(const Operand& x, const Operand& axes, ReduceOptions options) { return Along("Max", x, axes, options); }
Tensor Min(const Operand& x, const Operand& axes, ReduceOptions options) { return Along("Min", x, axes, options); }
Tensor All(const Operand& x, const Operand& axes, ReduceOptions options) { return Along("All", x, axes, options); }
Tensor Any(const Operand& x, const Operand& axes, ReduceOptions options) { return Along("Any", x, axes, options); }

Tensor Norm(const Operand& x, const Operand& axes, ReduceOptions options) {
  return Along("EuclideanNorm", x, axes, options);
}

Tensor Variance(const Operand& x, const Operand& axes, ReduceOptions options) {
  return Mean(SquaredDifference(x, Mean(x, axes, {.keep_dims = true})), axes, options);
}

Tensor LogSumExp(const Operand& x, const Operand& axes, ReduceOptions options) {
  const Tensor largest = internal::Op("StopGradient", {Max(x, axes, {.keep_dims = true})});
  const Tensor shift = Where(IsFinite(largest), largest, 0);
  const Tensor result = Log(Sum(Exp(x - shift), axes, {.keep_dims = true})) + shift;
  // Summing over axes of size 1 drops them.
  return options.keep_dims ? result : Sum(result, axes);
}

Tensor ArgMax(const Operand& x) { return ArgMax(internal::Flattened(x), 0); }
Tensor ArgMax(const Operand& x, const Operand& axis) { return internal::Op("ArgMax", {x, axis}); }
Tensor ArgMin(const Operand& x) { return ArgMin(internal::Flattened(x), 0); }
Tensor ArgMin(const Operand& x, const Operand& axis) { return internal::Op("ArgMin", {x, axis}); }

}  // namespace loopgrad
