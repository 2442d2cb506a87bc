// All work in float64, and without branches.

#include "loopgrad/compiler/lowering/special_functions.h"

#include <cmath>
#include <numbers>
#include <ranges>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/control_flow.h"

namespace loopgrad::internal::native {
namespace {

using enum Opcode;

// B2, B4 and so on.
constexpr double kBernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
// From here on, series in those are good to the last place.
constexpr int kAsymptoticFrom = 10;

// The normal quantile's rational functions, lowest power first, from Wichura's Algorithm AS 241 (1988).
constexpr double kCentreAbove[] = {3.3871328727963666080e+0, 1.3314166789178437745e+2, 1.9715909503065514427e+3,
                                   1.3731693765509461125e+4, 4.5921953931549871457e+4, 6.7265770927008700853e+4,
                                   3.3430575583588128105e+4, 2.5090809287301226727e+3};
constexpr double kCentreBelow[] = {1,
                                   4.2313330701600911252e+1,
                                   6.8718700749205790830e+2,
                                   5.3941960214247511077e+3,
                                   2.1213794301586595867e+4,
                                   3.9307895800092710610e+4,
                                   2.8729085735721942674e+4,
                                   5.2264952788528545610e+3};
constexpr double kTailAbove[] = {1.42343711074968357734e+0, 4.63033784615654529590e+0, 5.76949722146069140550e+0,
                                 3.64784832476320460504e+0, 1.27045825245236838258e+0, 2.41780725177450611770e-1,
                                 2.27238449892691845833e-2, 7.74545014278341407640e-4};
constexpr double kTailBelow[] = {1,
                                 2.05319162663775882187e+0,
                                 1.67638483018380384940e+0,
                                 6.89767334985100004550e-1,
                                 1.48103976427480074590e-1,
                                 1.51986665636164571966e-2,
                                 5.47593808499534494600e-4,
                                 1.05075007164441684324e-9};
constexpr double kCentreWidth = 0.425;
constexpr double kTailOrigin = 1.6;
constexpr double kLeastTail = 1.4e-11;

// A value, and whether its argument was one that the method is for.
struct Attempt {
  ValueId value;
  ValueId is_sound;
};

class SpecialFunctions {
 public:
  explicit SpecialFunctions(Builder& b) : b_(b) {}

  // With x = m + z for a whole m, it follows from its series at 2 + z, or from Stirling's.
  Attempt LogGamma(ValueId x) {
    const ValueId m = b_.Apply(kRint, {x});
    const ValueId z = Minus(x, m);
    ValueId factors = Where(Below(m, 1), MulAdd(x, x, x), Where(Below(m, 2), x, Number(1)));
    for (int k = 2; k + 1 < kAsymptoticFrom; ++k)
      factors = Where(Below(m, k + 1), factors, Times(factors, Plus(z, Number(k))));
    const ValueId is_near = Below(m, kAsymptoticFrom);
    const ValueId log = b_.Apply(kLog, {Where(is_near, factors, x)});
    const ValueId near = MulAdd(z, Series(SeriesAtTwo(), z), Where(Below(m, 2), Minus(Number(0), log), log));

    const ValueId inverse = b_.Apply(kDiv, {Number(1), x});
    const ValueId rest = Series(BernoulliOver([](int n) { return n * (n - 1); }), Times(inverse, inverse));
    const ValueId far = MulAdd(Minus(x, Number(0.5)), Minus(log, Number(1)),
                               MulAdd(rest, inverse, Number((std::log(2 * std::numbers::pi) - 1) / 2)));
    return {Where(is_near, near, far), IsModerate(x)};
  }

  // That of x + n, less the sum of 1 / (x + k) for k below n, which is kept as one fraction.
  Attempt Digamma(ValueId x) {
    ValueId above = Number(1);
    ValueId below = x;
    for (int k = 1; k < kAsymptoticFrom; ++k) {
      const ValueId factor = Plus(x, Number(k));
      above = MulAdd(above, factor, below);
      below = Times(below, factor);
    }
    const ValueId y = Plus(x, Number(kAsymptoticFrom));
    const ValueId inverse = b_.Apply(kDiv, {Number(1), y});
    const ValueId series = Series(BernoulliOver([](int n) { return n; }), Times(inverse, inverse));
    const ValueId small = MulAdd(MulAdd(series, inverse, Number(0.5)), inverse, b_.Apply(kDiv, {above, below}));
    return {Minus(b_.Apply(kLog, {y}), small), IsModerate(x)};
  }

  Attempt NormalQuantile(ValueId p) {
    return Quantile(Minus(p, Number(0.5)), b_.Apply(kMin, {p, Minus(Number(1), p)}));
  }

  Attempt InverseErf(ValueId y) {
    const ValueId twice_tail = Minus(Number(1), b_.Apply(kAbs, {y}));
    const auto [value, is_sound] = Quantile(y, Times(twice_tail, Number(0.5)), /*scale=*/0.5);
    return {Times(value, Number(std::numbers::sqrt2 / 2)), is_sound};
  }

 private:
  // Of the probability 1/2 + `offset` * `scale`, which is `tail` away from 0 or 1.
  Attempt Quantile(ValueId offset, ValueId tail, double scale = 1) {
    const ValueId q = Times(offset, Number(scale));
    const ValueId centre = MulAdd(b_.Apply(kNeg, {q}), q, Number(kCentreWidth * kCentreWidth));
    const ValueId depth = Minus(b_.Apply(kSqrt, {b_.Apply(kNeg, {b_.Apply(kLog, {tail})})}), Number(kTailOrigin));
    const ValueId is_outer = Below(centre, 0);
    const ValueId outer = Times(b_.Apply(kSign, {q}), Series(kTailAbove, depth));
    const ValueId above = Where(is_outer, outer, Times(offset, Times(Series(kCentreAbove, centre), Number(scale))));
    const ValueId below = Where(is_outer, Series(kTailBelow, depth), Series(kCentreBelow, centre));
    return {b_.Apply(kDiv, {above, below}), b_.Apply(kLess, {Number(kLeastTail), tail})};
  }

  // Of lgamma(2 + z) / z. Where |z| <= 1/2, each term is less than a quarter of the one before.
  static std::vector<double> SeriesAtTwo() {
    constexpr int kDegree = 26;
    std::vector<double> terms = {1 - std::numbers::egamma};
    for (int k = 2; k <= kDegree; ++k)
      terms.push_back(static_cast<double>((std::riemann_zetal(k) - 1) / (k % 2 == 0 ? k : -k)));
    return terms;
  }

  // Each Bernoulli number over a function of its index.
  static std::vector<double> BernoulliOver(int (*divisor)(int)) {
    std::vector<double> terms;
    for (double number : kBernoulli) terms.push_back(number / divisor(2 * static_cast<int>(terms.size()) + 2));
    return terms;
  }

  ValueId Series(absl::Span<const double> terms, ValueId x) {
    ValueId sum = Number(terms.back());
    for (double term : std::views::reverse(terms.first(terms.size() - 1))) sum = MulAdd(sum, x, Number(term));
    return sum;
  }

  // Positive, and such that ten factors like it neither overflow nor vanish.
  ValueId IsModerate(ValueId x) { return b_.Apply(kAnd, {b_.Apply(kLess, {Number(1e-300), x}), Below(x, 1e30)}); }

  ValueId Number(double value) { return b_.Constant(FloatConstant(kFloat64, value)); }
  ValueId Plus(ValueId a, ValueId b) { return b_.Apply(kAdd, {a, b}); }
  ValueId Minus(ValueId a, ValueId b) { return b_.Apply(kSub, {a, b}); }
  ValueId Times(ValueId a, ValueId b) { return b_.Apply(kMul, {a, b}); }
  ValueId MulAdd(ValueId a, ValueId b, ValueId c) { return b_.Apply(kMulAdd, {a, b, c}); }
  ValueId Below(ValueId x, double bound) { return b_.Apply(kLess, {x, Number(bound)}); }
  ValueId Where(ValueId condition, ValueId a, ValueId b) { return b_.Apply(kSelect, {condition, a, b}); }

  Builder& b_;
};

struct SpecialRule {
  OpName op;
  Attempt (SpecialFunctions::*attempt)(ValueId);
};

constexpr SpecialRule kRules[] = {{"Lgamma", &SpecialFunctions::LogGamma},
                                  {"Digamma", &SpecialFunctions::Digamma},
                                  {"Ndtri", &SpecialFunctions::NormalQuantile},
                                  {"Erfinv", &SpecialFunctions::InverseErf}};

}  // namespace

Dense SpecialFunctionOnLanes(const TensorOp& op, absl::FunctionRef<Dense()> by_kernel) {
  Builder& b = op.b;
  const SpecialRule* rule = FindRule(kRules, *op.node.op);
  if (rule == nullptr || !b.is_gang() || !op.inputs[0]->is_small()) return nullptr;
  SpecialFunctions functions(b);
  ValueIds values;
  ValueId are_sound = b.Constant(ConstantOf(kBool, 1));
  for (ValueId x : op.inputs[0]->scalars) {
    const auto [value, is_sound] = (functions.*rule->attempt)(b.Cast(x, kFloat64));
    values.push_back(b.Cast(value, op.dtype()));
    are_sound = b.Apply(kAnd, {are_sound, is_sound});
  }
  return OrElse(b, are_sound, FromScalars(b, op.dtype(), op.shape(), std::move(values)), by_kernel);
}

}  // namespace loopgrad::internal::native
