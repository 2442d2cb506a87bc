#include "loopgrad/compiler/llvm/operations.h"

#include <cmath>

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/PatternMatch.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

using llvm::CmpInst;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

// It saturates, and NaN gives zero. LLVM's intrinsic for that takes a vector one lane at a time.
Value* Truncated(Emitter& e, Value* x, llvm::Type* to) {
  const unsigned bits = to->getScalarSizeInBits();
  const double limit = std::ldexp(1.0, static_cast<int>(bits) - 1);
  Value* lowest = llvm::ConstantInt::get(to, llvm::APInt::getSignedMinValue(bits));
  Value* beyond = e.CreateSelect(e.CreateFCmpORD(x, x), lowest, llvm::Constant::getNullValue(to));
  beyond = e.CreateSelect(e.CreateFCmpOGT(x, llvm::Constant::getNullValue(x->getType())), e.CreateNot(lowest), beyond);
  Value* fits = e.CreateFCmpOLT(e.CreateUnaryIntrinsic(intrinsic::fabs, x), llvm::ConstantFP::get(x->getType(), limit));
  return e.CreateSelect(fits, e.CreateFPToSI(x, to), beyond);
}

Value* Convert(Emitter& e, Value* x, DType dtype) {
  llvm::Type* from = x->getType();
  llvm::Type* to = e.TypeOf(dtype, Emitter::LanesOf(x));
  const bool is_signed = !from->isIntOrIntVectorTy(1);
  if (!from->isFPOrFPVectorTy()) {
    if (dtype == kBool) return e.CreateIsNotNull(x);
    if (IsInteger(dtype)) return e.CreateIntCast(x, to, is_signed);
    return is_signed ? e.CreateSIToFP(x, to)
                     : e.CreateSelect(x, llvm::ConstantFP::get(to, 1), llvm::ConstantFP::get(to, 0));
  }
  if (dtype == kBool) return e.CreateFCmpUNE(x, llvm::ConstantFP::get(from, 0));
  return IsFloat(dtype) ? e.CreateFPCast(x, to) : Truncated(e, x, to);
}

// The inner choice is one instruction on most processors, and keeps a NaN of `a`. With masks it makes the outer too.
Value* Extreme(Emitter& e, CmpInst::Predicate beats, Value* a, Value* b) {
  return e.CreateSelect(e.CreateFCmpORD(b, b), e.CreateSelect(e.CreateFCmp(beats, b, a), b, a), b);
}

Value* Fusable(const Operation& operation, Value* result) {
  if (auto* instruction = llvm::dyn_cast<llvm::Instruction>(result))
    instruction->setHasAllowContract(operation.may_fuse);
  return result;
}

Value* OnFloats(Emitter& e, const Operation& operation, Value* a, Value* b) {
  const auto number = [&](double value) { return llvm::ConstantFP::get(a->getType(), value); };
  switch (operation.code) {
    case Opcode::kNeg:
      return e.CreateFNeg(a);
    case Opcode::kAbs:
      return e.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Opcode::kSign:
      return e.CreateSelect(
          e.CreateFCmpOGT(a, number(0)), number(1),
          e.CreateSelect(e.CreateFCmpOLT(a, number(0)), number(-1), e.CreateUnaryIntrinsic(intrinsic::fabs, a)));
    case Opcode::kFloor:
      return e.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Opcode::kCeil:
      return e.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Opcode::kRint:
      return e.CreateUnaryIntrinsic(intrinsic::rint, a);
    case Opcode::kTrunc:
      return e.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case Opcode::kSqrt:
      return e.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Opcode::kIsNan:
      return e.CreateFCmpUNO(a, a);
    case Opcode::kAdd:
      return Fusable(operation, e.CreateFAdd(a, b));
    case Opcode::kSub:
      return Fusable(operation, e.CreateFSub(a, b));
    case Opcode::kMul:
      return Fusable(operation, e.CreateFMul(a, b));
    case Opcode::kDiv:
      return e.CreateFDiv(a, b);
    case Opcode::kMax:
      return Extreme(e, CmpInst::FCMP_OGT, a, b);
    case Opcode::kMin:
      return Extreme(e, CmpInst::FCMP_OLT, a, b);
    case Opcode::kEqual:
      return e.CreateFCmpOEQ(a, b);
    case Opcode::kNotEqual:
      return e.CreateFCmpUNE(a, b);
    case Opcode::kLess:
      return e.CreateFCmpOLT(a, b);
    case Opcode::kLessEqual:
      return e.CreateFCmpOLE(a, b);
    default:
      return EmitPolynomial(e, operation.code, a);
  }
}

// No processor divides vectors of integers, but a double's quotient has the right whole part for numbers of 52 bits.
Value* Quotient(Emitter& e, Value* a, Value* b) {
  const bool is_wide = a->getType()->isIntOrIntVectorTy(64);
  const bool shifts_or_multiplies = is_wide ? match(b, llvm::PatternMatch::m_Power2()) : llvm::isa<llvm::Constant>(b);
  // AVX-512, which has the masks, is also the first to convert vectors of wide integers.
  const bool converts = !is_wide || e.target().has_masks;
  if (Emitter::LanesOf(a) == 1 || shifts_or_multiplies || !converts) return e.CreateSDiv(a, b);
  llvm::Type* doubles = e.TypeOf(kFloat64, Emitter::LanesOf(a));
  Value* quotient = e.CreateFPToSI(e.CreateFDiv(e.CreateSIToFP(a, doubles), e.CreateSIToFP(b, doubles)), a->getType());
  if (!is_wide) return quotient;
  Value* size = e.CreateBinaryIntrinsic(intrinsic::abs, a, e.getFalse());
  Value* fits = e.CreateICmpULT(size, llvm::ConstantInt::get(a->getType(), int64_t{1} << 52));
  return e.OrElse(fits, quotient, [&] { return e.CreateSDiv(a, b); });
}

// The processor traps on a divisor of zero, and on the lowest integer divided by -1.
Value* Divide(Emitter& e, Opcode code, Value* a, Value* b) {
  Value* negates = e.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(b->getType()));
  Value* safe = e.CreateSelect(e.CreateOr(negates, e.CreateIsNull(b)), llvm::ConstantInt::get(b->getType(), 1), b);
  if (code == Opcode::kDiv) return e.CreateSelect(negates, e.CreateNeg(a), Quotient(e, a, safe));
  return Emitter::LanesOf(a) == 1 ? e.CreateSRem(a, safe) : e.CreateSub(a, e.CreateMul(Quotient(e, a, safe), safe));
}

Value* OnIntegers(Emitter& e, Opcode code, Value* a, Value* b) {
  const auto number = [&](int64_t value) { return llvm::ConstantInt::getSigned(a->getType(), value); };
  switch (code) {
    case Opcode::kNeg:
      return e.CreateNeg(a);
    case Opcode::kAbs:
      return e.CreateBinaryIntrinsic(intrinsic::abs, a, e.getFalse());
    case Opcode::kSign:
      return OnIntegers(e, Opcode::kMax, OnIntegers(e, Opcode::kMin, a, number(1)), number(-1));
    case Opcode::kIsNan:
      return e.CreateICmpNE(a, a);
    case Opcode::kNot:
      return e.CreateNot(a);
    case Opcode::kAnd:
      return e.CreateAnd(a, b);
    case Opcode::kOr:
      return e.CreateOr(a, b);
    case Opcode::kXor:
      return e.CreateXor(a, b);
    case Opcode::kShiftLeft:
      return e.CreateShl(a, b);
    case Opcode::kShiftRight:
      return e.CreateLShr(a, b);
    case Opcode::kAdd:
      return e.CreateAdd(a, b);
    case Opcode::kSub:
      return e.CreateSub(a, b);
    case Opcode::kMul:
      return e.CreateMul(a, b);
    case Opcode::kMax:
      return e.CreateBinaryIntrinsic(intrinsic::smax, a, b);
    case Opcode::kMin:
      return e.CreateBinaryIntrinsic(intrinsic::smin, a, b);
    case Opcode::kEqual:
      return e.CreateICmpEQ(a, b);
    case Opcode::kNotEqual:
      return e.CreateICmpNE(a, b);
    case Opcode::kLess:
      return e.CreateICmpSLT(a, b);
    case Opcode::kLessEqual:
      return e.CreateICmpSLE(a, b);
    default:
      return Divide(e, code, a, b);
  }
}

Value* CallOnScalars(Emitter& e, const Operation& operation, const Values& scalars) {
  llvm::Type* type = e.TypeOf(operation.dtype);
  llvm::CallInst* call = nullptr;
  if (operation.code == Opcode::kLibm) {
    const std::string name = std::string(kLibmFunctions[operation.immediate].name) + (type->isFloatTy() ? "f" : "");
    call = e.CallC(name.c_str(), type, scalars);
  } else {
    call = e.CreateCall(llvm::FunctionType::get(type, std::vector(scalars.size(), type), false),
                        e.CreateIntToPtr(e.Int(operation.immediate), e.getPtrTy()), scalars);
  }
  call->setDoesNotAccessMemory();
  return call;
}

Value* CallByLane(Emitter& e, const Operation& operation, const Values& operands) {
  Values results;
  for (int lane = 0; lane < Emitter::LanesOf(operands[0]); ++lane) {
    Values scalars;
    for (Value* operand : operands) scalars.push_back(e.Lane(operand, lane));
    results.push_back(CallOnScalars(e, operation, scalars));
  }
  return e.Pack(results);
}

Value* CallLibrary(Emitter& e, const Operation& operation, const Values& operands) {
  if (e.target().vector_abi == 0) return CallByLane(e, operation, operands);
  const int width = e.target().lanes(operation.dtype);
  const std::string name =
      Text("_ZGV", std::string(1, e.target().vector_abi), "N", width, std::string(operands.size(), 'v'), "_",
           kLibmFunctions[operation.immediate].name, operation.dtype == kFloat32 ? "f" : "");
  return InRegisters(e, operands, width, [&](const Values& arguments) {
    llvm::CallInst* call = e.CallC(name.c_str(), arguments[0]->getType(), arguments);
    call->setDoesNotAccessMemory();
    return call;
  });
}

// For a whole `y` from -1 to 4. The reciprocal of a higher power would be zero wherever that overflows.
Value* WholePower(Emitter& e, Value* x, Value* y) {
  const auto number = [&](double value) { return llvm::ConstantFP::get(y->getType(), value); };
  Value* square = e.CreateFMul(x, x);
  Value* power = number(1);
  int exponent = 0;
  for (Value* next : {x, square, e.CreateFMul(square, x), e.CreateFMul(square, square)})
    power = e.CreateSelect(e.CreateFCmpOEQ(y, number(++exponent)), next, power);
  return e.CreateSelect(e.CreateFCmpOLT(y, number(0)), e.CreateFDiv(number(1), x), power);
}

// Small fractions, the exponents of most fitted laws, take under half the library's time. Small whole numbers, such as
// the orders of reactions, take less still. Half numbers go to the library, as people expect 9^0.5 to be exact.
Value* Power(Emitter& e, const Operation& operation, const Values& operands) {
  Value* y = operands[1];
  const auto number = [&](double value) { return llvm::ConstantFP::get(y->getType(), value); };
  // A sum with this is rounded to a half number. Unlike an intrinsic, it folds for a constant exponent.
  Value* rounder = number(operation.dtype == kFloat32 ? 0x1.8p22 : 0x1.8p51);
  Value* is_fraction = e.CreateAnd({e.CreateFCmpOGT(y, number(-kFractionalPowerLimit)),
                                    e.CreateFCmpOLT(y, number(kFractionalPowerLimit)),
                                    e.CreateFCmpONE(e.CreateFSub(e.CreateFAdd(y, rounder), rounder), y)});
  const auto by_series = [&] { return EmitFractionalPower(e, operands[0], y); };
  const auto without_series = [&] {
    Value* is_whole = e.CreateAnd({e.CreateFCmpOGE(y, number(-1)), e.CreateFCmpOLE(y, number(4)),
                                   e.CreateFCmpOEQ(e.CreateUnaryIntrinsic(intrinsic::rint, y), y)});
    Value* whole = WholePower(e, operands[0], y);
    return e.OrElse(is_whole, whole,
                    [&] { return e.CreateSelect(is_whole, whole, CallLibrary(e, operation, operands)); });
  };
  const auto by_either = [&] {
    Value* usual = by_series();
    return e.OrElse(is_fraction, usual, [&] { return e.CreateSelect(is_fraction, usual, without_series()); });
  };
  return e.Choose(e.IsTrueInAllLanes(e.CreateNot(is_fraction)), without_series, by_either);
}

// The bits of fmod, which has no form for vectors. The product of a whole quotient is taken off without rounding, and
// the quotient is at most one too large. Only a huge one, or an operand that is not finite, needs the library.
Value* Remainder(Emitter& e, const Operation& operation, const Values& operands) {
  // Even in float32, such a quotient is rounded by less than one.
  constexpr double kMaxQuotient = 1 << 22;
  if (!e.target().has_fused_multiply_add) return CallByLane(e, operation, operands);
  llvm::Type* type = operands[0]->getType();
  Value* a = e.CreateUnaryIntrinsic(intrinsic::fabs, operands[0]);
  Value* b = e.CreateUnaryIntrinsic(intrinsic::fabs, operands[1]);
  Value* quotient = e.CreateUnaryIntrinsic(intrinsic::trunc, e.CreateFDiv(a, b));
  Value* rest = e.CreateIntrinsic(intrinsic::fma, {type}, {e.CreateFNeg(quotient), b, a});
  Value* is_usual =
      e.CreateAnd(e.CreateFCmpOLT(quotient, llvm::ConstantFP::get(type, kMaxQuotient)), e.CreateFCmpORD(rest, rest));
  rest = e.CreateSelect(e.CreateFCmpOLT(rest, llvm::ConstantFP::get(type, 0)), e.CreateFAdd(rest, b), rest);
  Value* usual = e.CreateBinaryIntrinsic(intrinsic::copysign, rest, operands[0]);
  return e.OrElse(is_usual, usual, [&] { return CallByLane(e, operation, operands); });
}

}  // namespace

Value* MulAdd(Emitter& e, Value* a, Value* b, Value* c) {
  if (!a->getType()->isFPOrFPVectorTy()) return e.CreateAdd(e.CreateMul(a, b), c);
  return e.CreateIntrinsic(intrinsic::fmuladd, {a->getType()}, {a, b, c});
}

Value* InRegisters(Emitter& e, const Values& operands, int width, absl::FunctionRef<Value*(const Values&)> apply) {
  const int lanes = Emitter::LanesOf(operands[0]);
  Values parts;
  for (int first = 0; first < lanes; first += width) {
    std::vector<int> picks(width);
    for (int lane = 0; lane < width; ++lane) picks[lane] = (first + lane) % lanes;
    Values arguments;
    for (Value* operand : operands)
      arguments.push_back(lanes == 1 ? e.Spread(operand, width) : e.CreateShuffleVector(operand, picks));
    parts.push_back(apply(arguments));
  }
  Value* all = parts.size() == 1 ? parts[0] : llvm::concatenateVectors(e, parts);
  return lanes == 1 ? e.Lane(all, 0) : e.Resized(all, lanes);
}

Value* CallOnVectors(Emitter& e, const Operation& operation, const Values& operands) {
  const std::string_view function = kLibmFunctions[operation.immediate].name;
  if (function == "fmod") return Remainder(e, operation, operands);
  return function == "pow" ? Power(e, operation, operands) : CallLibrary(e, operation, operands);
}

Value* EmitOperation(Emitter& e, const Operation& operation, const Values& operands) {
  switch (operation.code) {
    case Opcode::kCast:
      return Convert(e, operands[0], operation.dtype);
    case Opcode::kBitcast:
      return e.CreateBitCast(operands[0], e.TypeOf(operation.dtype, Emitter::LanesOf(operands[0])));
    case Opcode::kSelect:
      return e.CreateSelect(operands[0], operands[1], operands[2]);
    case Opcode::kMulAdd:
      return MulAdd(e, operands[0], operands[1], operands[2]);
    case Opcode::kLibm:
      return Emitter::LanesOf(operands[0]) > 1 ? CallOnVectors(e, operation, operands)
                                               : CallByLane(e, operation, operands);
    case Opcode::kCall:
      return CallByLane(e, operation, operands);
    default:
      return operands[0]->getType()->isFPOrFPVectorTy()
                 ? OnFloats(e, operation, operands.front(), operands.back())
                 : OnIntegers(e, operation.code, operands.front(), operands.back());
  }
}

}  // namespace loopgrad::internal::native
