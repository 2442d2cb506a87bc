// The operations on numbers, shared by values in registers and by the formulas of loops.
#ifndef LOOPGRAD_COMPILER_IR_OPERATION_H_
#define LOOPGRAD_COMPILER_IR_OPERATION_H_

#include <cstdint>
#include <string_view>

#include "loopgrad/graph/array.h"
#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal::native {

// Integers wrap, and NaN propagates.
enum class Opcode : uint8_t {
  kConstant,   // The immediate is the number; for a float, the bits of a double.
  kParameter,  // A variable or a result of a Loop or a Switch.
  kLoad,
  kPack,      // A vector of scalars.
  kExtract,   // The lane that the immediate says.
  kScalar,    // In a formula: the value whose id is the immediate.
  kIndex,     // In a formula: the int64 offset that its view would load from.
  kInside,    // In a formula: whether the element lies within the bounds of its view, which has no storage.
  kPrefetch,  // Asks the cache for what a load would read, which need not exist. It has no value.
  kLane,      // In a gang: the int64 number of each lane.
  kSize,      // The formula of run-time sizes that is the offset of its address.
  kNeg,
  kAbs,
  kSign,
  kFloor,
  kCeil,
  kRint,
  kTrunc,
  kIsNan,
  kNot,
  kCast,
  kBitcast,
  kAdd,
  kSub,
  kMul,
  kMax,
  kMin,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,  // Of the bits, with zeros coming in.
  kAcross,      // In a gang: all the lanes as one, combined by the opcode that is the immediate.
  kSelect,
  kMulAdd,  // a * b + c, rounded once or twice.
  kDiv,     // Of integers, toward zero, and anything for a zero divisor.
  kRem,
  kSqrt,
  kExp,
  kLog,
  kSin,
  kCos,
  kTanh,
  kSigmoid,
  kLibm,  // The function of kLibmFunctions whose index is the immediate.
  kCall,  // The C function whose address is the immediate.
};

// An op that the C library has, and its name there for doubles.
struct LibmFunction {
  OpName op;
  std::string_view name;
};

inline constexpr LibmFunction kLibmFunctions[] = {
    {"Acos", "acos"}, {"Acosh", "acosh"}, {"Asin", "asin"},   {"Asinh", "asinh"},
    {"Atan", "atan"}, {"Atan2", "atan2"}, {"Atanh", "atanh"}, {"Cosh", "cosh"},
    {"Erf", "erf"},   {"Erfc", "erfc"},   {"Expm1", "expm1"}, {"Log1p", "log1p"},
    {"Pow", "pow"},   {"Sinh", "sinh"},   {"Tan", "tan"},     {"TruncateMod", "fmod"}};

struct Operation {
  Opcode code;
  DType dtype;  // Of the result.
  int64_t immediate = 0;
  // Whether a product and a sum may be rounded as one.
  bool may_fuse = false;

  friend bool operator==(const Operation&, const Operation&) = default;
};

inline bool IsArithmetic(Opcode code) { return code >= Opcode::kNeg; }
inline bool IsCall(Opcode code) { return code >= Opcode::kLibm; }
inline bool IsPolynomial(Opcode code) { return code >= Opcode::kExp && code <= Opcode::kSigmoid; }

// Roughly the number of instructions.
int CostOf(Opcode code);

std::string_view NameOf(Opcode code);

// The operation, with the dtype that it gives for a last operand of `dtype`.
Operation OperationOn(Opcode code, DType dtype);

// A kConstant, and its number.
Operation FloatConstant(DType dtype, double value);
Operation IntConstant(DType dtype, int64_t value);
Operation ConstantOf(DType dtype, int value);
Operation ElementOf(const Array& array, int64_t i);
double FloatOf(const Operation& constant);

// The constant that kAdd, kMul, kMax, kMin, kAnd or kOr leaves others unchanged by.
Operation IdentityOf(Opcode combine, DType dtype);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_IR_OPERATION_H_
