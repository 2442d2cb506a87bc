#include "loopgrad/compiler/ir/operation.h"

#include <array>
#include <bit>
#include <limits>

namespace loopgrad::internal::native {

int CostOf(Opcode code) {
  if (IsCall(code)) return 100;
  if (IsPolynomial(code)) return 24;
  if (code >= Opcode::kDiv) return 8;
  return code == Opcode::kConstant || code == Opcode::kScalar ? 0 : 1;
}

std::string_view NameOf(Opcode code) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"constant", "parameter", "load",    "pack",       "extract", "scalar", "index", "inside",     "prefetch",
       "lane",     "size",      "neg",     "abs",        "sign",    "floor",  "ceil",  "rint",       "trunc",
       "is_nan",   "not",       "cast",    "bitcast",    "add",     "sub",    "mul",   "max",        "min",
       "equal",    "not_equal", "less",    "less_equal", "and",     "or",     "xor",   "shift_left", "shift_right",
       "across",   "select",    "mul_add", "div",        "rem",     "sqrt",   "exp",   "log",        "sin",
       "cos",      "tanh",      "sigmoid", "libm",       "call"});
  static_assert(kNames.size() == static_cast<size_t>(Opcode::kCall) + 1);
  return kNames[static_cast<size_t>(code)];
}

Operation OperationOn(Opcode code, DType dtype) {
  const bool is_test = code == Opcode::kIsNan || (code >= Opcode::kEqual && code <= Opcode::kLessEqual);
  return {code, is_test ? kBool : dtype};
}

Operation FloatConstant(DType dtype, double value) { return {Opcode::kConstant, dtype, std::bit_cast<int64_t>(value)}; }

Operation IntConstant(DType dtype, int64_t value) {
  return {Opcode::kConstant, dtype, dtype == kInt32 ? static_cast<int32_t>(value) : value};
}

Operation ConstantOf(DType dtype, int value) {
  return IsFloat(dtype) ? FloatConstant(dtype, value) : IntConstant(dtype, value);
}

Operation ElementOf(const Array& array, int64_t i) {
  return IsFloat(array.dtype()) ? FloatConstant(array.dtype(), array.DoubleAt(i))
                                : IntConstant(array.dtype(), array.IntAt(i));
}

double FloatOf(const Operation& constant) { return std::bit_cast<double>(constant.immediate); }

Operation IdentityOf(Opcode combine, DType dtype) {
  if (combine != Opcode::kMax && combine != Opcode::kMin) {
    return ConstantOf(dtype, combine == Opcode::kMul || combine == Opcode::kAnd ? 1 : 0);
  }
  const bool lowest = combine == Opcode::kMax;
  if (IsFloat(dtype)) return FloatConstant(dtype, (lowest ? -1 : 1) * std::numeric_limits<double>::infinity());
  const int64_t highest = dtype == kInt32 ? std::numeric_limits<int32_t>::max() : std::numeric_limits<int64_t>::max();
  return IntConstant(dtype, lowest ? -highest - 1 : highest);
}

}  // namespace loopgrad::internal::native
