// Ops on the emulated dtypes. The twin of an op is a composite that takes its inputs apart, computes in the dtypes that
// hold them, and puts the results together again:
//
//   Exp(z)        =>  Complex(Exp(Real(z)) * Cos(Imag(z)), Exp(Real(z)) * Sin(Imag(z)))
//   Mul(u8, u8)   =>  Cast(Mul(Cast(u8, int32), Cast(u8, int32)), uint8)
//
// That gives it shapes, both engines and derivatives. SplitDTypes later removes the joints between such steps.

#ifndef LOOPGRAD_OPS_EMULATION_TWINS_H_
#define LOOPGRAD_OPS_EMULATION_TWINS_H_

#include <optional>

#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// Nothing for an op that hands values on whatever their dtype.
std::optional<OpDef> TwinOf(const OpDef& op);

// The expansions of twins: of an op that has a complex input, and of one that has other emulated dtypes.
Tensors EmulateComplex(const OpDef& op, const ExpandContext& c);
Tensors EmulateIntegers(const OpDef& op, const ExpandContext& c);
// Those of Cast and of Bitcast.
Tensor EmulateCast(const Tensor& x, DType dtype);
Tensor EmulateBitcast(const Tensor& x, DType dtype);

// `attrs` with each dtype replaced by the one that holds it.
Attrs WithHeldDTypes(const Attrs& attrs);

// The integers `held`, wrapped into the range of the emulated `dtype` but still in the one that holds it.
Tensor WrappedAs(const Tensor& held, DType dtype);

// The error of a twin that has no rule.
Tensor NoOpFor(DType dtype);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_EMULATION_TWINS_H_
