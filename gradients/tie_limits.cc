#include "loopgrad/gradients/tie_limits.h"

#include <cmath>
#include <map>

#include "loopgrad/gradients/gradients.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/phases.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {
namespace {

constexpr char kRefusal[] =
    "there is no derivative at these repeated eigenvalues or singular values, as a result depends on the choice among "
    "their vectors. Make a smooth function of the matrix from its values and vectors, all in the body that decomposes "
    "it. Sort both by the same indices, if at all. A second derivative must be in that body too, "
    "and follows the vectors through only a few ops. This derivative is 0 / 0";

// A margin over the width of a tie, wide enough that no smooth function is refused.
constexpr double kRoundingsOfValues = 16;

// Numbers like `x` with no pattern that a function could be blind to.
Tensor Irregular(const Tensor& x) {
  const Tensor count = Cumsum(Reshape(FilledAs(Abs(x), 1), {-1}));
  const auto wave = [&](double rate) { return ReshapeAs(Sin(rate * count * count + 1), x); };
  return TypeOf(x).is_float() ? wave(0.7) : Complex(wave(0.7), wave(1.9));
}

// An irregular change of all the elements of `x`, zeros too, that is about as large as `x` is.
Tensor ShakeOf(const Tensor& x) {
  const Tensor largest = Max(Where(IsFinite(x), Abs(x), 0));
  return CastTo(Where(largest > 0, largest, 1), x.dtype()) * Irregular(x);
}

Tensor LargestInMatrix(const Tensor& x) { return Max(x, {-2, -1}, {.keep_dims = true}); }

// Steps that part all tied values, and lift singular values from zero. Each value moves away from the middle of its
// cluster, and the faster the further it is from there, so that the limit errs only as the slope varies in the cluster.
Tensor SpreadingSteps(absl::Span<const Tensor> outputs) {
  const Tensor values = Real(outputs[0]);
  const Tensor starts_cluster = !Any(Tril(IsTie(values, Gap::kDifference, Tie::kNear), -1), -1);
  const Tensor together = GapsOf(Cumsum(Cast(starts_cluster, kInt32), -1), Gap::kDifference) == 0;
  const Tensor ones = Cast(together, values.dtype());
  const Tensor count = Sum(ones, -1);
  const Tensor rounding = RelativeWidth(Tie::kExact, values.dtype()) * Max(Abs(values), -1, {.keep_dims = true});
  const Tensor from_middle = -Sum(Where(together, GapsOf(values, Gap::kDifference), 0), -1) / count;
  const Tensor place = Sum(Tril(ones) - Triu(ones), -1) / count;
  if (!IsSvd(outputs)) return DivNoNan(from_middle, rounding) + place;
  // Singular values come largest first.
  const Tensor reaches_zero = Any(together && IsTie(values, Gap::kValue, Tie::kNear), -1);
  return DivNoNan(Where(reaches_zero, values, from_middle), rounding) - place + Cast(reaches_zero, values.dtype());
}

// The inputs of the region, but for the columns of its vectors that have no value. The rule of the op turns those.
Tensors WithoutExtraColumns(const TieRegion& region, Tensors inputs) {
  for (size_t i = 2; region.has_extra_columns && i <= region.output_count; ++i)
    inputs[i] = inputs[i](kEllipsis, Slice(kOpen, DimOf(inputs[1], -1)));
  return inputs;
}

// The other `columns`, with the extra ones of `all` after them.
Tensor WithExtraColumns(const TieRegion& region, const Tensor& columns, const Tensor& all) {
  if (!region.has_extra_columns) return columns;
  return ReshapeAs(Concatenate({columns, all(kEllipsis, Slice(DimOf(columns, -1), kOpen))}, -1), all);
}

// The region, run on copies of its inputs, so that what is computed from the inputs themselves does not move with
// those.
class Replay {
 public:
  Replay(const TieRegion& region, const Tensors& inputs)
      : region_(region), copies_(WithoutExtraColumns(region, inputs)) {
    for (size_t i = 0; i <= region.output_count; ++i) copies_[i] = Identity(copies_[i]);
    for (size_t i : region.parameters) copies_[i] = Identity(copies_[i]);
    Tensors arguments = copies_;
    for (size_t i = 2; i <= region.output_count; ++i) arguments[i] = WithExtraColumns(region, copies_[i], inputs[i]);
    exits_ = Inline(**region.function, arguments);
  }

  const Tensors& exits() const { return exits_; }
  Tensors matrix_and_values() const { return {copies_[0], copies_[1]}; }
  Tensors vectors() const {
    return {copies_.begin() + 2, copies_.begin() + 1 + static_cast<ptrdiff_t>(region_.output_count)};
  }
  Tensors parameters() const {
    Tensors parameters;
    for (size_t i : region_.parameters) parameters.push_back(copies_[i]);
    return parameters;
  }

 private:
  const TieRegion& region_;
  Tensors copies_;
  Tensors exits_;
};

class Limits {
 public:
  Limits(const TieRegion& region, const Tensors& inputs)
      : region_(region),
        inputs_(inputs),
        outputs_(OutputsAmong(WithoutExtraColumns(region, inputs))),
        steps_(StopGradient(SpreadingSteps(outputs_))) {
    const Probe probe = MakeProbe();
    Judge(probe, Gap::kDifference);
    if (!IsSvd(outputs_)) return;
    Judge(probe, Gap::kSum);
    Judge(probe, Gap::kValue);
  }

  Tensors Terms(const Tensor& change) const {
    const Tensor checked = OneUnless(is_lost_, kRefusal, change.dtype());
    const Tensors quotients = TurnsOfVectors(outputs_, change, [&](const Tensor& numerators, Gap gap) {
      const Tensor is_wanted = IsTie(values(), gap, Tie::kNear) && !takes_limit_.at(gap);
      return Where(is_wanted, OverGaps(numerators, values(), gap, Tie::kClosed), 0) * checked;
    });
    Tensors terms;
    for (Port port : region_.vectors)
      terms.push_back(WithExtraColumns(region_, quotients[port.index - 1], ZerosOf(inputs_[port.index + 1])));
    return Joined(terms, LimitsOfExits(change));
  }

 private:
  // The cotangents of the vectors for irregular ones of the exits, and their tangents as the values spread and as the
  // parameters shake. They tell how the exits depend on each pair of vectors.
  struct Probe {
    Tensors cotangents;
    Tensors spread;
    Tensors shaken;
  };

  Tensors OutputsAmong(const Tensors& inputs) const {
    return {inputs.begin() + 1, inputs.begin() + 1 + static_cast<ptrdiff_t>(region_.output_count)};
  }

  Tensor values() const { return Real(outputs_[0]); }

  Tensors AlongSteps(const Replay& replay, const Tensors& ys) const {
    const Tensor steps = CastTo(steps_, outputs_[0].dtype());
    return Jvp(ys, replay.matrix_and_values(), {ChangeOfValues(outputs_, steps), steps});
  }

  // The turns of the vectors with slopes in the place of the gaps, times the `weight` of each gap over its slope.
  Tensors Turns(const Tensor& change, absl::FunctionRef<Tensor(const Tensor& ratio)> weight) const {
    return TurnsOfVectors(outputs_, change, [&](const Tensor& numerators, Gap gap) {
      const Tensor is_wanted = takes_limit_.at(gap) && GapsOf(steps_, gap) != 0;
      const Tensor slopes = Where(is_wanted, GapsOf(steps_, gap), 1);
      return Where(is_wanted, numerators, 0) *
             CastTo(weight(GapsOf(values(), gap) / slopes) / slopes, numerators.dtype());
    });
  }

  Tensors LimitsOfExits(const Tensor& change) const {
    const Replay replay(region_, inputs_);
    const auto along_turns = [&](absl::FunctionRef<Tensor(const Tensor&)> weight) {
      return Jvp(replay.exits(), replay.vectors(), Turns(change, weight));
    };
    Tensors numerators = along_turns([](const Tensor& ratio) { return OnesLike(ratio); });
    if (region_.is_smooth) {
      const Tensors next = AlongSteps(replay, along_turns([](const Tensor& ratio) { return -0.5 * ratio; }));
      for (size_t i = 0; i < next.size(); ++i) numerators[i] += next[i];
    }
    return AlongSteps(replay, numerators);
  }

  Probe MakeProbe() const {
    const Replay replay(region_, inputs_);
    Tensors weights;
    for (const Tensor& exit : replay.exits()) weights.push_back(Irregular(exit));
    const Tensors vectors(outputs_.begin() + 1, outputs_.end());
    Probe probe{CotangentsWithSpin(vectors, Vjp(replay.exits(), replay.vectors(), weights))};
    probe.spread = AlongSteps(replay, probe.cotangents);
    Tensors shakes;
    for (size_t i : region_.parameters) shakes.push_back(ShakeOf(inputs_[i]));
    if (!shakes.empty()) probe.shaken = Jvp(probe.cotangents, replay.parameters(), shakes);
    return probe;
  }

  // The size of the numbers that each numerator is a difference of.
  static Tensor ScaleOf(const Tensors& cotangents, Gap gap) {
    Tensor columns = Max(Abs(cotangents[0]), -2);
    if (cotangents.size() > 1) columns += Max(Abs(cotangents[1]), -2);
    return GapsOf(columns, gap == Gap::kValue ? gap : Gap::kSum);
  }

  void Judge(const Probe& probe, Gap gap) {
    const DType dtype = values().dtype();
    const double near = RelativeWidth(Tie::kNear, dtype);
    const double exact = RelativeWidth(Tie::kExact, dtype);
    const Tensor is_exact = IsTie(values(), gap, Tie::kExact);
    const auto largest_at_ties = [&](const Tensor& x) { return LargestInMatrix(Where(is_exact, x, 0)); };
    const Tensor numerators = NumeratorsOf(outputs_, probe.cotangents, gap);
    const Tensor limits = DivNoNan(NumeratorsOf(outputs_, probe.spread, gap), Abs(GapsOf(steps_, gap)));
    const Tensor scales = ScaleOf(probe.cotangents, gap);
    const Tensor magnitudes = GapsOf(Abs(values()), gap == Gap::kValue ? gap : Gap::kSum);

    const Tensor has_digits = numerators > near * (scales + magnitudes * limits);
    const Tensor has_no_quotient = region_.uses_values ? IsTie(values(), gap, Tie::kClosed) : is_exact;
    takes_limit_[gap] = IsTie(values(), gap, Tie::kNear) && (has_no_quotient || !has_digits);

    // A numerator that stays as its gap closes belongs to an exit that notices the turn.
    const Tensor noticed = largest_at_ties(numerators);
    const Tensor noise = std::sqrt(exact) * LargestInMatrix(scales) +
                         kRoundingsOfValues * exact * LargestInMatrix(magnitudes) * largest_at_ties(limits);
    if (region_.uses_values) is_lost_ = is_lost_ || Any(noticed > noise);
    if (probe.shaken.empty()) return;
    // So does one that is zero only for these very parameters. They may move with the values, by a way that is not
    // seen.
    const Tensor once_shaken = largest_at_ties(NumeratorsOf(outputs_, probe.shaken, gap));
    const Tensor shaken_scale = LargestInMatrix(scales + ScaleOf(probe.shaken, gap));
    is_lost_ =
        is_lost_ || Any(noticed <= near * LargestInMatrix(scales) && once_shaken > std::sqrt(exact) * shaken_scale);
  }

  const TieRegion& region_;
  const Tensors& inputs_;
  Tensors outputs_;
  // Any steps give the same limit, so a further derivative need not follow them.
  Tensor steps_;
  std::map<Gap, Tensor> takes_limit_;
  Tensor is_lost_ = Operand(false).tensor();
};

}  // namespace

Tensors TermsAtTies(const TieRegion& region, const Tensors& inputs, const Tensor& change) {
  return Limits(region, inputs).Terms(change);
}

}  // namespace loopgrad::internal
