// Running sums, products and log-sum-exps.

#include <limits>
#include <optional>
#include <utility>

#include "loopgrad/graph/array.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/library/library.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/long_sums.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/recurrences.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/math/scalar_math.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

CumulativeOptions OptionsOf(const Attrs& attrs) {
  return {.exclusive = attrs.Bool("exclusive"), .reverse = attrs.Bool("reverse")};
}

Attrs AttrsOf(CumulativeOptions options) { return {{"exclusive", options.exclusive}, {"reverse", options.reverse}}; }

absl::Status CumulativeShape(ShapeContext& c) {
  if (c.input(1).rank() > 0) return InvalidArgument("its axis must be a scalar");
  if (const std::optional<Sizes> axis = c.Ints(1); axis && c.input(0).has_rank()) {
    LG_RETURN_IF_ERROR(NormalizeAxis((*axis)[0], c.input(0).rank()).status());
  }
  return c.Output(c.input(0).WithoutValues());
}

template <template <typename> typename Total, typename Combine>
absl::Status Accumulate(KernelContext& c, int identity, Combine combine) {
  const CumulativeOptions options = OptionsOf(c.attrs());
  const AxisLines lines(c.input(0), c.input(1).IntAt(0));
  DispatchNumeric(c.input(0).dtype(), [&]<typename T> {
    for (int64_t line = 0; line < lines.count; ++line) {
      const T* x = c.input(0).data<T>() + lines.Start(line);
      T* y = c.output().data<T>() + lines.Start(line);
      auto total = static_cast<Total<T>>(identity);
      for (int64_t k = 0; k < lines.length; ++k) {
        const int64_t at = (options.reverse ? lines.length - 1 - k : k) * lines.stride;
        const Total<T> before = std::exchange(total, combine(total, Total<T>{x[at]}));
        y[at] = static_cast<T>(options.exclusive ? before : total);
      }
    }
  });
  return absl::OkStatus();
}

void CumsumVjp(VjpContext& c) {
  const CumulativeOptions options = OptionsOf(c.attrs());
  c.Add(0, Cumsum(c.cotangent(), c.input(1), {.exclusive = options.exclusive, .reverse = !options.reverse}));
}

// An element's derivative is the product of those before it, times a recurrence over those after it. Nothing is
// divided, so derivatives of every order are right at zeros too.
void CumprodVjp(VjpContext& c) {
  const CumulativeOptions options = OptionsOf(c.attrs());
  const Tensor& axis = c.input(1);
  const auto swap = [&](const Tensor& t) { return SwapWithLast(t, axis); };
  const Tensor d = options.exclusive ? Shifted(swap(c.cotangent()), options.reverse) : swap(c.cotangent());
  const Tensor x = Masked(swap(c.input(0)), [&] { return Cumsum(Abs(d), -1, {.reverse = !options.reverse}) == 0; });
  const Tensor after = swap(SolveRecurrence(x, d, options.reverse));
  c.Add(0, Times(after, Cumprod(c.input(0), axis, {.exclusive = true, .reverse = options.reverse})));
}

LibraryCall LogSumExpCall(absl::Span<const Type> inputs, absl::Span<const Type> /*outputs*/, const Attrs& attrs) {
  const Type& x = inputs[0];
  const int axis = *NormalizeAxis(inputs[1].known_values()->front(), x.rank());
  const CumulativeOptions options = OptionsOf(attrs);
  return {LoopgradCumulativeLogSumExp,
          "LoopgradCumulativeLogSumExp",
          {AsParameter(x.dtype()), CountAlong(x, 0, axis), x.dim(axis), CountAlong(x, axis + 1, x.rank()),
           options.exclusive, options.reverse}};
}

// An element counts in each later total by its share of its own total, times that total's share of the next, and so on.
// No share is above 1, so nothing overflows.
void LogSumExpVjp(VjpContext& c) {
  const CumulativeOptions options = OptionsOf(c.attrs());
  const auto swap = [&](const Tensor& t) { return SwapWithLast(t, c.input(1)); };
  const Tensor x = swap(c.input(0));
  const Tensor totals = options.exclusive ? CumulativeLogSumExp(x, -1, {.reverse = options.reverse}) : swap(c.output());
  const Tensor d = options.exclusive ? Shifted(swap(c.cotangent()), options.reverse) : swap(c.cotangent());
  const auto share = [&](const Tensor& part) {
    return Where(totals == -std::numeric_limits<double>::infinity(), 0, Exp(Minimum(part - totals, 0)));
  };
  const Tensor carried = Masked(share(Shifted(totals, !options.reverse)),
                                [&] { return Cumsum(Abs(d), -1, {.reverse = !options.reverse}) == 0; });
  c.Add(0, swap(Times(SolveRecurrence(carried, d, options.reverse), share(x))));
}

}  // namespace

void AddCumulativeOps(OpTable& table) {
  constexpr const char* kSignature =
      "x: T, axis: Tidx -> out: T; T in numeric, Tidx in integer, exclusive: bool = false, reverse: bool = false";
  table.Add({.name = "Cumsum",
             .signature = kSignature,
             .traits = kLinear,
             .cost = Cost::kReduction,
             .shape = CumulativeShape,
             .kernel = [](KernelContext& c) { return Accumulate<SumType>(c, 0, scalar::kPlus); },
             .vjp = CumsumVjp});
  table.Add({.name = "Cumprod",
             .signature = kSignature,
             .cost = Cost::kReduction,
             .shape = CumulativeShape,
             .kernel = [](KernelContext& c) { return Accumulate<std::type_identity_t>(c, 1, scalar::kTimes); },
             .vjp = CumprodVjp});
  table.Add(
      {.name = "CumulativeLogsumexp",
       .signature =
           "x: T, axis: Tidx -> out: T; T in float, Tidx in integer, exclusive: bool = false, reverse: bool = false",
       .cost = Cost::kHeavy,
       .shape = CumulativeShape,
       .vjp = LogSumExpVjp,
       .library_call = LogSumExpCall});
}

}  // namespace internal

Tensor Cumsum(const Operand& x, const Operand& axis, CumulativeOptions options) {
  return internal::Op("Cumsum", {x, axis}, internal::AttrsOf(options));
}

Tensor Cumprod(const Operand& x, const Operand& axis, CumulativeOptions options) {
  return internal::Op("Cumprod", {x, axis}, internal::AttrsOf(options));
}

Tensor CumulativeLogSumExp(const Operand& x, const Operand& axis, CumulativeOptions options) {
  return internal::Op("CumulativeLogsumexp", {x, axis}, internal::AttrsOf(options));
}

}  // namespace loopgrad
