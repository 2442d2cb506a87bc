#include "loopgrad/ops/math/complex.h"

#include <complex>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

absl::Status JoinShape(ShapeContext& c) {
  if (!c.input(0).is_float()) return InvalidArgument("its parts must be float32 or float64");
  LG_ASSIGN_OR_RETURN(const Type both, Broadcast(c.input(0), c.input(1)));
  return c.Output(both.WithDType(ComplexOf(both.dtype())));
}

absl::Status JoinKernel(KernelContext& c) {
  return DispatchFloat(c.input(0).dtype(), [&]<typename T> {
    return MapRuns(c, MapBinary<decltype([](T real, T imaginary) { return std::complex<T>(real, imaginary); }), T>);
  });
}

void JoinVjp(VjpContext& c) {
  if (c.wants(0)) c.Add(0, Unbroadcast(Real(c.cotangent()), c.input(0), c.output()));
  if (c.wants(1)) c.Add(1, Unbroadcast(Imag(c.cotangent()), c.input(1), c.output()));
}

// An op from a complex tensor to a real one of its shape.
OpDef RealValued(const char* name, const char* signature = "input: T -> output: Tout; T in complex") {
  return {
      .name = name, .signature = signature, .traits = kElementwise | kTakesEveryDType, .shape = [](ShapeContext& c) {
        return c.Output(c.input(0).WithDType(HeldAs(c.input(0).dtype())));
      }};
}

OpDef Part(const char* name, int part) {
  OpDef op = RealValued(name);
  op.traits |= kLinear;
  op.cost = Cost::kFree;
  op.kernel = [part](KernelContext& c) {
    DispatchFloat(c.output().dtype(), [&]<typename T> {
      for (int64_t i = 0; i < c.output().size(); ++i) c.output().data<T>()[i] = c.input(0).data<T>()[2 * i + part];
    });
    return absl::OkStatus();
  };
  op.vjp = [part](VjpContext& c) { c.Add(0, part == 0 ? Complex(c.cotangent(), 0) : Complex(0, c.cotangent())); };
  return op;
}

// Scaled, so that the squares neither overflow nor vanish. The scale cancels, and so needs no derivative.
Tensors ExpandMagnitude(const ExpandContext& c) {
  const Tensor real = Real(c.input(0));
  const Tensor imaginary = Imag(c.input(0));
  const Tensor scale = StopGradient(Maximum(Abs(real), Abs(imaginary)));
  return {Where(scale == 0 || IsInf(scale), scale, scale * Sqrt(Square(real / scale) + Square(imaginary / scale)))};
}

bool HasParts(const Operand& z) { return IsComplex(z.tensor().dtype()); }

}  // namespace

void AddComplexOps(OpTable& table) {
  table.Add({.name = "Complex",
             .signature = "real: T, imag: T -> out: Tout; T in float",
             .traits = kElementwise | kLinear | kTakesEveryDType,
             .cost = Cost::kFree,
             .shape = JoinShape,
             .kernel = JoinKernel,
             .vjp = JoinVjp});
  table.Add(Part("Real", 0));
  table.Add(Part("Imag", 1));
  OpDef magnitude = RealValued("ComplexAbs", "x: T -> y: Tout; T in complex");
  magnitude.cost = Cost::kTranscendental;
  magnitude.expand = ExpandMagnitude;
  table.Add(std::move(magnitude));
  OpDef angle = RealValued("Angle");
  angle.cost = Cost::kTranscendental;
  angle.expand = [](const ExpandContext& c) { return Tensors{Atan2(Imag(c.input(0)), Real(c.input(0)))}; };
  table.Add(std::move(angle));
  table.Add({.name = "Conj",
             .signature = "input: T -> output: T; T in complex",
             .traits = kElementwise | kLinear | kTakesEveryDType,
             .shape = BroadcastShape,
             .expand = [](const ExpandContext& c) { return Tensors{Complex(Real(c.input(0)), -Imag(c.input(0)))}; }});
  table.Add(
      {.name = "ConjugateTranspose",
       .signature = "x: T, perm: Tperm -> y: T; Tperm in integer",
       .traits = kLinear | kTakesEveryDType,
       .expand = [](const ExpandContext& c) { return Tensors{Conj(Op("Transpose", {c.input(0), c.input(1)}))}; }});
}

}  // namespace internal

using internal::HasParts;
using internal::Op;

Tensor Complex(const Operand& real, const Operand& imaginary) { return Op("Complex", {real, imaginary}); }
Tensor Real(const Operand& z) { return HasParts(z) ? Op("Real", {z}) : z.tensor(); }
Tensor Imag(const Operand& z) { return HasParts(z) ? Op("Imag", {z}) : ZerosLike(z); }
Tensor Conj(const Operand& z) { return HasParts(z) ? Op("Conj", {z}) : z.tensor(); }
Tensor Angle(const Operand& z) { return HasParts(z) ? Op("Angle", {z}) : Atan2(ZerosLike(z), z); }

}  // namespace loopgrad
