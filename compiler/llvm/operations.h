// The instructions of each arithmetic operation, on scalars or vectors.
#ifndef LOOPGRAD_COMPILER_LLVM_OPERATIONS_H_
#define LOOPGRAD_COMPILER_LLVM_OPERATIONS_H_

#include "loopgrad/compiler/llvm/emitter.h"

namespace loopgrad::internal::native {

// The operands have equally many lanes.
llvm::Value* EmitOperation(Emitter& e, const Operation& operation, const Values& operands);

// What `apply` gives lane by lane, though it takes only vectors of `width`. Fewer lanes than that are repeated.
llvm::Value* InRegisters(Emitter& e, const Values& operands, int width,
                         absl::FunctionRef<llvm::Value*(const Values&)> apply);

// A kLibm by the C library's function for vectors, or by quicker code. EmitOperation does so too, except for a scalar,
// whose last bits may then differ.
llvm::Value* CallOnVectors(Emitter& e, const Operation& operation, const Values& operands);

// An operation for which IsPolynomial holds. Every lane gets the same bits as a scalar would.
llvm::Value* EmitPolynomial(Emitter& e, Opcode code, llvm::Value* x);

// `x` to the power `y`, for a `y` that is no whole number and is smaller in size than the limit. The error grows with
// it.
inline constexpr double kFractionalPowerLimit = 4;
llvm::Value* EmitFractionalPower(Emitter& e, llvm::Value* x, llvm::Value* y);

// EmitPolynomial by a call to a function that the whole module shares.
llvm::Value* CallPolynomial(Emitter& e, Opcode code, llvm::Value* x);

llvm::Value* MulAdd(Emitter& e, llvm::Value* a, llvm::Value* b, llvm::Value* c);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_OPERATIONS_H_
