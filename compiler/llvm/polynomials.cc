// exp, log, small powers, tanh, the logistic function, sin and cos; only the last two branch. Each reduces its argument
// to a short interval and sums a Taylor series there. Most constants are split so that no fused multiply-add is needed.

#include <cmath>
#include <limits>
#include <numbers>

#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/Module.h"
#include "loopgrad/compiler/llvm/operations.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

struct Format {
  int mantissa_bits;
  int bias;
  // Their sum is ln 2, and the first times any exponent is exact.
  double ln2_high;
  double ln2_low;
  // Beyond these, exp is zero or infinite, and tanh is one.
  double exp_lowest;
  double exp_highest;
  double tanh_highest;
  // The highest powers in the series.
  int exp_degree;
  int exp_degree_with_table;
  int log_degree;
  int sin_degree;
};

// The sum of the parts is pi. They are all positive, which keeps the sign of an angle of zero. Up to the limit, taking
// any half number of turns off an angle loses none of its digits.
struct HalfTurn {
  double parts[3];
  double limit;
  // So far under half of it that no rounding takes the sine past 1.
  double under_half;
};

constexpr Format kSingle = {23, 127, 0x1.62e4p-1, 0x1.7f7d1cf79abcap-20, -105, 89, 10, 7, 3, 9, 13};
constexpr Format kDouble = {52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746, 710, 20, 13, 7, 21, 21};

// The products of floats are exact only within a fused multiply-add.
constexpr HalfTurn kSingleHalfTurn = {{0x1.921fb4p+1, 0x1.4442dp-23, 0x1.84698ap-47}, 1e5, 1.569};
constexpr HalfTurn kDoubleHalfTurn = {{0x1.921fb544p+1, 0x1.0b4611a6p-33, 0x1.3198a2e037073p-68}, 1e6, 1.570796};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double InverseFactorial(int n) { return 1 / std::tgamma(n + 1); }

class Polynomials {
 public:
  Polynomials(Emitter& e, llvm::Type* type)
      : e_(e),
        type_(type),
        bits_(type->getWithNewType(e.getIntNTy(type->getScalarSizeInBits()))),
        format_(type->getScalarType()->isFloatTy() ? kSingle : kDouble) {}

  Value* Exp(Value* x) {
    x = AtMost(AtLeast(x, format_.exp_lowest), format_.exp_highest);
    if (e_.target().has_masks) return ExpByTable(x);
    const auto [rest, exponent] = ReduceByLn2(x, 2 * format_.bias);
    return ScaledExp(rest, exponent);
  }

  // With x = 2^n m, it is 2^(n y) m^y. The whole part of n y is found exactly, so only small numbers are rounded.
  Value* Power(Value* x, Value* y) {
    const auto [n, f, s, correction] = SplitForLog(x);
    // This sum leaves so few bits of y that their product with any n is exact.
    Value* high = e_.CreateFSub(e_.CreateFAdd(y, Number(0x1.8p12)), Number(0x1.8p12));
    Value* low = e_.CreateFMul(e_.CreateFSub(y, high), Number(std::numbers::ln2));
    const double limit = format_.bias + format_.mantissa_bits + 8;
    Value* whole = AtMost(AtLeast(e_.CreateFMul(n, high), -limit), limit);
    Value* rest = MulAdd(e_, MulAdd(e_, s, correction, f), y, e_.CreateFMul(n, low));
    Value* offset = Number(Rounder() + 2 * format_.bias);
    Value* rounded = e_.CreateFAdd(MulAdd(e_, rest, Number(std::numbers::log2e), whole), offset);
    Value* fraction = e_.CreateFSub(whole, e_.CreateFSub(rounded, offset));
    Value* power = ScaledExp(MulAdd(e_, fraction, Number(std::numbers::ln2), rest), Bits(rounded));
    power = e_.CreateSelect(e_.CreateFCmpOGT(x, Number(0)), power, llvm::ConstantFP::getNaN(type_));
    const auto by_sign = [&](double if_positive, double if_negative) {
      return e_.CreateSelect(e_.CreateFCmpOGT(y, Number(0)), Number(if_positive), Number(if_negative));
    };
    power = e_.CreateSelect(e_.CreateFCmpOEQ(x, Number(0)), by_sign(0, kInfinity), power);
    return e_.CreateSelect(e_.CreateFCmpOEQ(Abs(x), Number(kInfinity)), by_sign(kInfinity, 0), power);
  }

  Value* Sigmoid(Value* x) { return e_.CreateFDiv(Number(1), e_.CreateFAdd(Exp(e_.CreateFNeg(x)), Number(1))); }

  // u / (u + 2), where u = exp(2|x|) - 1 is formed without cancellation.
  Value* Tanh(Value* x) {
    Value* magnitude = AtMost(Abs(x), format_.tanh_highest);
    const auto [rest, exponent] = ReduceByLn2(e_.CreateFAdd(magnitude, magnitude), format_.bias);
    Value* scale = PowerOfTwo(exponent);
    Value* small = SmallExpm1(rest, format_.exp_degree);
    Value* ratio = e_.CreateFDiv(MulAdd(e_, scale, small, e_.CreateFSub(scale, Number(1))),
                                 MulAdd(e_, scale, small, e_.CreateFAdd(scale, Number(1))));
    return e_.CreateBinaryIntrinsic(llvm::Intrinsic::copysign, ratio, x);
  }

  Value* Log(Value* x) {
    const auto [n, f, s, correction] = SplitForLog(x);
    Value* low = MulAdd(e_, s, correction, e_.CreateFMul(n, Number(format_.ln2_low)));
    Value* log = MulAdd(e_, n, Number(format_.ln2_high), e_.CreateFAdd(f, low));
    log = e_.CreateSelect(e_.CreateFCmpOLT(x, Number(kInfinity)), log, x);
    Value* not_positive =
        e_.CreateSelect(e_.CreateFCmpOEQ(x, Number(0)), Number(-kInfinity), llvm::ConstantFP::getNaN(type_));
    return e_.CreateSelect(e_.CreateFCmpOGT(x, Number(0)), log, not_positive);
  }

  // For angles up to the limit. With x = (k + 1/2) pi + r for cos, or k pi + r for sin, it is plus or minus sin r.
  Value* Sine(Value* x, bool is_cos, int degree) {
    Value* turns = is_cos ? e_.CreateFAdd(MulAdd(e_, x, Number(std::numbers::inv_pi), Number(0.5)), Number(Rounder()))
                          : MulAdd(e_, x, Number(std::numbers::inv_pi), Number(Rounder()));
    Value* k = e_.CreateFSub(turns, Number(Rounder()));
    if (is_cos) k = e_.CreateFSub(k, Number(0.5));
    Value* r = LessHalfTurns(x, k);
    Value* sign = e_.CreateShl(Bits(turns), bits_->getScalarSizeInBits() - 1);
    // Rounding could pass 1, and so make a NaN of a root or an inverse sine.
    return AtMost(AtLeast(SineNearZero(Float(e_.CreateXor(Bits(r), sign)), r, degree), -1), 1);
  }

  // x - k pi.
  Value* LessHalfTurns(Value* x, Value* k) {
    for (double part : half_turn().parts) x = MulAdd(e_, k, Number(-part), x);
    return x;
  }

  // For a quarter turn at most. `magnitude` is r or -r, whichever is known sooner.
  Value* SineNearZero(Value* r, Value* magnitude, int degree) {
    Value* square = e_.CreateFMul(magnitude, magnitude);
    Value* series =
        Series(square, 1, degree / 2, [](int n) { return (n % 2 == 0 ? 1 : -1) * InverseFactorial(2 * n + 1); });
    // Adding zero to the cube makes the last product a negative zero, which keeps the sign of a zero r.
    return MulAdd(e_, MulAdd(e_, r, square, Number(0)), series, r);
  }

  DType dtype() const { return type_->getScalarType()->isFloatTy() ? kFloat32 : kFloat64; }
  const HalfTurn& half_turn() const { return dtype() == kFloat32 ? kSingleHalfTurn : kDoubleHalfTurn; }
  Value* Abs(Value* x) { return e_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  Value* Number(double value) const { return llvm::ConstantFP::get(type_, value); }

 private:
  // x = 2^n m, and log m = f + s * correction.
  struct LogParts {
    Value* n;
    Value* f;
    Value* s;
    Value* correction;
  };

  // With x = 2^n m and m within a root of two of 1, log m = 2 atanh((m - 1) / (m + 1)).
  LogParts SplitForLog(Value* x) {
    const int shift = format_.mantissa_bits;
    Value* is_subnormal = e_.CreateFCmpOLT(x, Number(std::ldexp(1, 1 - format_.bias)));
    Value* bits = Bits(e_.CreateSelect(is_subnormal, e_.CreateFMul(x, Number(std::ldexp(1, shift))), x));
    Value* field =
        e_.CreateLShr(e_.CreateAdd(bits, e_.CreateSub(Bits(Number(1)), Bits(Number(std::sqrt(0.5))))), shift);
    Value* m = Float(e_.CreateAdd(e_.CreateSub(bits, e_.CreateShl(field, shift)), Bits(Number(1))));
    const double base = std::ldexp(1, shift);
    Value* n =
        e_.CreateFSub(Float(e_.CreateOr(field, Bits(Number(base)))),
                      e_.CreateSelect(is_subnormal, Number(base + format_.bias + shift), Number(base + format_.bias)));
    Value* f = e_.CreateFSub(m, Number(1));
    Value* s = e_.CreateFDiv(f, e_.CreateFAdd(m, Number(1)));
    Value* square = e_.CreateFMul(s, s);
    Value* series = Series(square, 1, format_.log_degree / 2, [](int k) { return 2.0 / (2 * k + 1); });
    // 2s = f - sf, and f is exact.
    return {n, f, s, MulAdd(e_, square, series, e_.CreateFNeg(f))};
  }

  // exp(rest) times 2 to the low bits of `exponent` less twice the bias. The power of two is applied in two halves, so
  // that results can be subnormal or infinite.
  Value* ScaledExp(Value* rest, Value* exponent) {
    Value* series = Series(rest, 0, format_.exp_degree, InverseFactorial);
    if (e_.target().has_masks)
      return Scaled(series, e_.CreateFSub(Float(exponent), Number(Rounder() + 2 * format_.bias)));
    Value* half = e_.CreateLShr(exponent, 1);
    return e_.CreateFMul(e_.CreateFMul(series, PowerOfTwo(half)), PowerOfTwo(e_.CreateSub(exponent, half)));
  }

  // With AVX-512, which picks from two registers in one instruction. They hold 2^f for evenly spaced f from 0 to 1, so
  // that x = (whole + f) ln 2 + r leaves a far smaller r.
  Value* ExpByTable(Value* x) {
    const int lanes = e_.target().lanes(dtype());
    Value* rounder = Number(Rounder() / (2 * lanes));
    Value* rounded = MulAdd(e_, x, Number(std::numbers::log2e), rounder);
    Value* n = e_.CreateFSub(rounded, rounder);
    Values table;
    for (int i = 0; i < 2 * lanes; ++i) table.push_back(e_.Number(FloatConstant(dtype(), std::exp2(0.5 * i / lanes))));
    Value* power = InRegisters(e_, {rounded}, lanes, [&](const Values& parts) {
      Value* picks = e_.CreateBitCast(parts[0], parts[0]->getType()->getWithNewType(bits_->getScalarType()));
      return e_.CreateIntrinsic(
          lanes == 8 ? llvm::Intrinsic::x86_avx512_vpermi2var_pd_512 : llvm::Intrinsic::x86_avx512_vpermi2var_ps_512,
          {}, {e_.Pack(absl::MakeSpan(table).first(lanes)), picks, e_.Pack(absl::MakeSpan(table).last(lanes))});
    });
    return Scaled(MulAdd(e_, power, SmallExpm1(LessLn2Times(x, n), format_.exp_degree_with_table), power), n);
  }

  // x times 2 to the floor of n, by one instruction of AVX-512.
  Value* Scaled(Value* x, Value* n) {
    constexpr int kCurrentRounding = 4;
    const int lanes = e_.target().lanes(dtype());
    return InRegisters(e_, {x, n}, lanes, [&](const Values& parts) {
      return e_.CreateIntrinsic(
          lanes == 8 ? llvm::Intrinsic::x86_avx512_mask_scalef_pd_512 : llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
          {},
          {parts[0], parts[1], parts[0], llvm::Constant::getAllOnesValue(e_.getIntNTy(lanes)),
           e_.getInt32(kCurrentRounding)});
    });
  }

  Value* Bits(Value* x) { return e_.CreateBitCast(x, bits_); }
  Value* Float(Value* bits) { return e_.CreateBitCast(bits, type_); }
  // These keep a NaN.
  Value* AtLeast(Value* x, double low) { return e_.CreateSelect(e_.CreateFCmpOGT(Number(low), x), Number(low), x); }
  Value* AtMost(Value* x, double high) { return e_.CreateSelect(e_.CreateFCmpOLT(Number(high), x), Number(high), x); }
  // From an exponent field in the low bits.
  Value* PowerOfTwo(Value* field) { return Float(e_.CreateShl(field, format_.mantissa_bits)); }
  // Adding this leaves the nearest integer in the low bits.
  double Rounder() const { return std::ldexp(1.5, format_.mantissa_bits); }

  // x = n ln 2 + r. Returns r, and n + `bias` in the low bits of an integer.
  std::pair<Value*, Value*> ReduceByLn2(Value* x, int bias) {
    Value* rounded = MulAdd(e_, x, Number(std::numbers::log2e), Number(Rounder() + bias));
    Value* n = e_.CreateFSub(rounded, Number(Rounder() + bias));
    return {LessLn2Times(x, n), Bits(rounded)};
  }

  Value* LessLn2Times(Value* x, Value* n) {
    return MulAdd(e_, n, Number(-format_.ln2_low), MulAdd(e_, n, Number(-format_.ln2_high), x));
  }

  // exp(x) - 1, for a small x.
  Value* SmallExpm1(Value* x, int degree) {
    return MulAdd(e_, e_.CreateFMul(x, x), Series(x, 2, degree, InverseFactorial), x);
  }

  // The sum of coefficient(k) x^(k - first) for k from `first` to `last`. Estrin's scheme keeps the chain short.
  Value* Series(Value* x, int first, int last, double (*coefficient)(int)) {
    Values terms;
    for (int k = first; k <= last; ++k) terms.push_back(Number(coefficient(k)));
    for (; terms.size() > 1; x = terms.size() > 1 ? e_.CreateFMul(x, x) : x) {
      Values pairs;
      for (size_t k = 0; k < terms.size(); k += 2)
        pairs.push_back(k + 1 < terms.size() ? MulAdd(e_, terms[k + 1], x, terms[k]) : terms[k]);
      terms = std::move(pairs);
    }
    return terms[0];
  }

  Emitter& e_;
  llvm::Type* type_;
  llvm::Type* bits_;
  const Format& format_;
};

// The C library takes the lanes that are huge.
Value* SineOfAnyAngle(Emitter& e, Value* x, bool is_cos, int degree) {
  const int lanes = Emitter::LanesOf(x);
  Polynomials polynomials(e, x->getType());
  Value* usual = polynomials.Sine(x, is_cos, degree);
  Value* is_huge = e.CreateFCmpOGT(polynomials.Abs(x), polynomials.Number(polynomials.half_turn().limit));
  return e.OrElse(e.CreateNot(is_huge), usual, [&] {
    Value* memory = e.Scratch(lanes * static_cast<int64_t>(sizeof(double)));
    e.Store(memory, e.CreateFPExt(x, e.TypeOf(kFloat64, lanes)));
    e.For(e.Int(0), e.Int(lanes), 1, [&](Value* lane) {
      Value* element = e.Offset(memory, kFloat64, lane);
      e.Store(element, e.CallC(is_cos ? "cos" : "sin", e.getDoubleTy(), {e.Load(element, kFloat64)}));
    });
    return e.CreateSelect(is_huge, e.CreateFPTrunc(e.Load(memory, kFloat64, lanes), x->getType()), usual);
  });
}

// Of one number. Code on scalars mostly waits for each result, and finding the number of turns is a long part of that
// wait. So a branch guesses that the angle is near zero, where the same steps give the same bits.
// Without it the benchmark `scalar` takes a fifth longer, on an AMD EPYC with AVX2.
Value* SineOfLikelySmallAngle(Emitter& e, Value* x, bool is_cos, int degree) {
  Polynomials polynomials(e, x->getType());
  // cos x = sin(pi / 2 - |x|). The test needs no more than one subtraction, and so is decided early.
  Value* roughly = is_cos ? e.CreateFSub(polynomials.Abs(x), polynomials.Number(std::numbers::pi / 2)) : x;
  const auto near_zero = [&] {
    Value* r = is_cos ? polynomials.LessHalfTurns(polynomials.Abs(x), polynomials.Number(0.5)) : x;
    return polynomials.SineNearZero(is_cos ? e.CreateFNeg(r) : r, r, degree);
  };
  Value* is_small = e.CreateFCmpOLT(polynomials.Abs(roughly), polynomials.Number(polynomials.half_turn().under_half));
  return e.Choose(is_small, near_zero, [&] { return SineOfAnyAngle(e, x, is_cos, degree); });
}

// Without fused multiply-add, floats too are computed in double precision, but with their shorter series.
Value* SinOrCos(Emitter& e, Value* given, bool is_cos) {
  const int lanes = Emitter::LanesOf(given);
  const int degree = (given->getType()->getScalarType()->isFloatTy() ? kSingle : kDouble).sin_degree;
  Value* x = e.target().has_fused_multiply_add ? given : e.CreateFPExt(given, e.TypeOf(kFloat64, lanes));
  const bool guesses = lanes == 1 && !llvm::isa<llvm::Constant>(x);
  Value* result = guesses ? SineOfLikelySmallAngle(e, x, is_cos, degree) : SineOfAnyAngle(e, x, is_cos, degree);
  return e.CreateFPTrunc(result, given->getType());
}

}  // namespace

Value* EmitPolynomial(Emitter& e, Opcode code, Value* x) {
  Polynomials polynomials(e, x->getType());
  switch (code) {
    case Opcode::kExp:
      return polynomials.Exp(x);
    case Opcode::kLog:
      return polynomials.Log(x);
    case Opcode::kTanh:
      return polynomials.Tanh(x);
    case Opcode::kSigmoid:
      return polynomials.Sigmoid(x);
    default:
      return SinOrCos(e, x, /*is_cos=*/code == Opcode::kCos);
  }
}

Value* EmitFractionalPower(Emitter& e, Value* x, Value* y) { return Polynomials(e, x->getType()).Power(x, y); }

Value* CallPolynomial(Emitter& e, Opcode code, Value* x) {
  const std::string name =
      Text("loopgrad.", NameOf(code), x->getType()->getScalarSizeInBits(), "x", Emitter::LanesOf(x));
  auto* function =
      llvm::cast<llvm::Function>(e.module().getOrInsertFunction(name, x->getType(), x->getType()).getCallee());
  if (function->empty()) {
    function->setLinkage(llvm::Function::InternalLinkage);
    Emitter inside(function, e.target());
    inside.CreateRet(EmitPolynomial(inside, code, function->getArg(0)));
  }
  return e.CreateCall(function, {x});
}

}  // namespace loopgrad::internal::native
