// The primitives of arithmetic: signs, rounding, the four operations, remainders and powers.

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/beside.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/scalar_math.h"

namespace loopgrad::internal {
namespace {

using enum Domain;

constexpr auto kAbs = []<typename T>(T x) { return std::signbit(x) ? scalar::kNegate(x) : x; };
constexpr auto kSign = []<typename T>(T x) { return std::isnan(x) ? x : static_cast<T>((x > 0) - (x < 0)); };

// The processor traps on the lowest integer divided by -1, so that divisor is set apart.
constexpr auto kTruncateDiv = []<typename T>(T x, T y) -> T {
  if constexpr (std::integral<T>) {
    return y == -1 ? scalar::kNegate(x) : x / y;
  } else {
    return std::trunc(x / y);
  }
};

constexpr auto kTruncateMod = []<typename T>(T x, T y) -> T {
  if constexpr (std::integral<T>) {
    return y == -1 ? 0 : x % y;
  } else {
    return std::fmod(x, y);
  }
};

template <typename T>
bool HasOtherSign(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

constexpr auto kFloorDiv = []<typename T>(T x, T y) -> T {
  if constexpr (std::integral<T>) {
    return kTruncateDiv(x, y) - (HasOtherSign(kTruncateMod(x, y), y) ? 1 : 0);
  } else {
    return std::floor(x / y);
  }
};

constexpr auto kFloorMod = []<typename T>(T x, T y) -> T {
  const T remainder = kTruncateMod(x, y);
  return HasOtherSign(remainder, y) ? remainder + y : remainder;
};

constexpr auto kPow = []<typename T>(T base, T exponent) -> T {
  if constexpr (std::integral<T>) {
    T power = 1;
    for (; exponent > 0; exponent /= 2, base = scalar::kTimes(base, base)) {
      if (exponent % 2 == 1) power = scalar::kTimes(power, base);
    }
    return power;
  } else {
    return std::pow(base, exponent);
  }
};

// The zeroth power is flat even at zero, where the formula would give zero times infinity.
Tensor PowByBase(const Tensor& x, const Tensor& y, const Tensor& d) {
  return Times(d, y * Pow(Where(y == 0, Where(x == 0, 1, x), x), y - 1));
}

// As in TensorFlow, a base that has no logarithm gives the exponent no gradient.
Tensor PowPartial(const Point& p, const Tensor& d) {
  return p.by_x() ? PowByBase(p.x, p.y, d) : Times(d, p.z * Log(Where(p.x > 0, p.x, 1)));
}

// `d` where input i was the one taken.
Tensor IfTaken(const Tensor& x_taken, int i, const Tensor& d) {
  return i == 0 ? Where(x_taken, d, 0) : Where(x_taken, 0, d);
}

// An op that takes its first input where `TakesX` holds. In reverse mode both inputs share one mask, which a loop may
// store in their place.
template <typename TakesX, typename Formula>
OpDef Choice(const char* name, Formula formula) {
  OpDef op = Primitive<kNumbers>(name, Cost::kCheap, formula, [](const Point& p, const Tensor& d) {
    return IfTaken(TakesX()(p.x, p.y), p.input, d);
  });
  op.vjp = [](VjpContext& c) {
    const Tensor x_taken = Beside(c.output(), [&] { return TakesX()(c.input(0), c.input(1)); });
    for (int i : {0, 1}) {
      if (c.wants(i)) c.Add(i, Unbroadcast(IfTaken(x_taken, i, c.cotangent()), c.input(i), c.output()));
    }
  };
  return op;
}

// Makes `op` fail with `message` if its second input holds an integer that `is_bad`.
OpDef Rejecting(bool (*is_bad)(int64_t), const char* message, OpDef op) {
  op.traits |= kMayFail;
  op.kernel = [is_bad, message, kernel = std::move(op.kernel)](KernelContext& c) {
    const Array& y = c.input(1);
    const auto any_bad = [&]<typename T> { return std::ranges::any_of(y.flat<T>(), is_bad); };
    const bool fails = IsInteger(y.dtype()) && c.output().size() > 0 && DispatchInteger(y.dtype(), any_bad);
    return fails ? InvalidArgument(message) : kernel(c);
  };
  return op;
}

template <typename Formula>
OpDef Division(const char* name, Formula formula, Partial partial = nullptr) {
  return Rejecting([](int64_t y) { return y == 0; }, "integer division by zero",
                   Primitive<kNumbers>(name, Cost::kTranscendental, formula, partial));
}

template <typename Formula>
OpDef Remainder(const char* name, Formula formula, Partial partial) {
  OpDef op = Division(name, formula, partial);
  op.scalar_function = ScalarFunction<kFloats, Formula>;
  return op;
}

OpDef Power() {
  OpDef op = Primitive<kNumbers>("Pow", Cost::kTranscendental, kPow, PowPartial);
  op.scalar_function = ScalarFunction<kNumbers, decltype(kPow)>;
  return Rejecting([](int64_t y) { return y < 0; }, "an integer cannot be raised to a negative power", std::move(op));
}

OpDef Product() {
  OpDef op = Primitive<kNumbers>("Mul", Cost::kCheap, scalar::kTimes,
                                 [](const Point& p, const Tensor& d) { return Times(d, p.by_x() ? p.y : p.x); });
  op.traits |= kMultilinear;
  return OnDims(operator*, std::move(op));
}

OpDef Linear(OpDef op) {
  op.traits |= kLinear;
  return op;
}

void AddSignsAndRounding(OpTable& table) {
  table.Add(Linear(
      Primitive<kNumbers>("Neg", Cost::kCheap, scalar::kNegate, [](const Point&, const Tensor& d) { return -d; })));
  table.Add(Primitive<kNumbers>("Abs", Cost::kCheap, kAbs,
                                [](const Point& p, const Tensor& d) { return Times(d, Sign(p.x)); }));
  table.Add(Primitive<kNumbers>("Sign", Cost::kCheap, kSign));
  table.Add(Primitive<kFloats>("Floor", Cost::kCheap, [](auto x) { return std::floor(x); }));
  table.Add(Primitive<kFloats>("Ceil", Cost::kCheap, [](auto x) { return std::ceil(x); }));
  table.Add(Primitive<kFloats>("Rint", Cost::kCheap, [](auto x) { return std::rint(x); }));
}

void AddDivisions(OpTable& table) {
  table.Add(Primitive<kFloats>(
      "RealDiv", Cost::kTranscendental, [](auto x, auto y) { return x / y; },
      [](const Point& p, const Tensor& d) { return p.by_x() ? Over(d, p.y) : -Times(Over(d, p.y), p.z); }));
  table.Add(OnDims(ExactQuotient, Division("FloorDiv", kFloorDiv)));
  table.Add(Division("TruncateDiv", kTruncateDiv));
  table.Add(Remainder("FloorMod", kFloorMod,
                      [](const Point& p, const Tensor& d) { return p.by_x() ? d : -Times(d, FloorDiv(p.x, p.y)); }));
  table.Add(Remainder("TruncateMod", kTruncateMod,
                      [](const Point& p, const Tensor& d) { return p.by_x() ? d : -Times(d, TruncateDiv(p.x, p.y)); }));
  table.AddAlias("Mod", "TruncateMod");
}

}  // namespace

void AddArithmeticOps(OpTable& table) {
  AddSignsAndRounding(table);
  table.Add(OnDims(operator+, Linear(Primitive<kNumbers>("AddV2", Cost::kCheap, scalar::kPlus,
                                                         [](const Point&, const Tensor& d) { return d; }))));
  table.AddAlias("Add", "AddV2");
  table.Add(OnDims(operator-,
                   Linear(Primitive<kNumbers>("Sub", Cost::kCheap, scalar::kMinus,
                                              [](const Point& p, const Tensor& d) { return p.by_x() ? d : -d; }))));
  table.Add(Product());
  AddDivisions(table);
  table.Add(Power());
  table.Add(OnDims(Larger, Choice<std::greater_equal<>>("Maximum", scalar::kLarger)));
  table.Add(OnDims(Smaller, Choice<std::less_equal<>>("Minimum", scalar::kSmaller)));
}

}  // namespace loopgrad::internal
