#include "loopgrad/ops/math/fourier.h"

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/library/library.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

absl::Status FourierShape(ShapeContext& c) {
  if (c.input(0).is_float()) return InvalidArgument("its input must be complex64 or complex128");
  if (c.input(0).rank() == 0) return InvalidArgument("its input must have an axis");
  return c.Output(c.input(0));
}

Tensor AlongLastAxis(const Tensor& z, bool is_inverse) { return Op(is_inverse ? "IFFT" : "FFT", {z}); }

// Its signature takes floats for the sake of OnPairs.
OpDef FourierOp(bool is_inverse) {
  const auto call = [is_inverse](absl::Span<const Type> inputs, absl::Span<const Type> /*outputs*/,
                                 const Attrs& /*attrs*/) {
    const Type& z = inputs[0];
    const int axis = z.rank() - 1;
    return LibraryCall{
        LoopgradFft, "LoopgradFft", {AsParameter(HeldAs(z.dtype())), CountAlong(z, 0, axis), z.dim(axis), is_inverse}};
  };
  // The adjoint of each transform is the other, scaled.
  const auto vjp = [is_inverse](VjpContext& c) {
    const Tensor back = AlongLastAxis(c.cotangent(), !is_inverse);
    const Tensor length = Cast(DimOf(c.input(0), -1), HeldAs(back.dtype()));
    const Tensor scale = is_inverse ? 1 / length : length;
    c.Add(0, Complex(scale * Real(back), scale * Imag(back)));
  };
  return {.name = is_inverse ? "IFFT" : "FFT",
          .signature = "input: Tcomplex -> output: Tcomplex; Tcomplex in float",
          .traits = kLinear | kTakesEveryDType,
          .cost = Cost::kHeavy,
          .shape = FourierShape,
          .vjp = vjp,
          .library_call = call};
}

// Along each of the last `axes` but the very last.
Tensor AlongOuterAxes(Tensor z, int axes, bool is_inverse) {
  for (int axis = -axes; axis < -1; ++axis)
    z = SwapWithLast(AlongLastAxis(SwapWithLast(z, IntScalar(axis)), is_inverse), IntScalar(axis));
  return z;
}

// The first `count` elements along `axis`, which must be there.
Tensor First(const Tensor& x, const Tensor& count, int axis) {
  const Type type = TypeOf(x);
  const std::optional<Dims> wanted = TypeOf(count).fixed_values();
  const bool is_all = wanted && type.rank() >= -axis && wanted->front().SameAs(type.dim(type.rank() + axis));
  return is_all ? x : Take(x, Iota(count), axis);
}

// Input 0, cut to the lengths of input 1 along the outer ones of `axes`.
Tensor CutToLengths(const ExpandContext& c, int axes) {
  if (!Merge(c.type(1), Type::Tensor(kInt32, {axes})))
    return Tensor(InvalidArgument("its fft_length must be ", axes, " integers"));
  Tensor x = c.input(0);
  for (int i = 0; i + 1 < axes; ++i) x = First(x, ElementOf(c.input(1), i), i - axes);
  return x;
}

Tensors ExpandReal(const ExpandContext& c, int axes) {
  const Tensor length = ElementOf(c.input(1), axes - 1);
  const Tensor whole = AlongLastAxis(Complex(First(CutToLengths(c, axes), length, -1), 0), /*is_inverse=*/false);
  return {AlongOuterAxes(whole(kEllipsis, Slice(kOpen, length / 2 + 1)), axes, /*is_inverse=*/false)};
}

Tensors ExpandInverseReal(const ExpandContext& c, int axes) {
  const Tensor length = ElementOf(c.input(1), axes - 1);
  const Tensor frequency = Iota(length);
  const Tensor half = AlongOuterAxes(CutToLengths(c, axes), axes, /*is_inverse=*/true);
  const Tensor mirrored = Take(half, Minimum(frequency, length - frequency), -1);
  return {Real(AlongLastAxis(Where(frequency > length - frequency, Conj(mirrored), mirrored), /*is_inverse=*/true))};
}

std::string NameFor(std::string_view base, int64_t axes) {
  return axes == 1 ? std::string(base) : Text(base, axes, "D");
}

Tensor Transform(std::string_view base, int64_t axes, absl::Span<const Operand> operands) {
  if (axes < 1 || axes > 3)
    return Fail(InvalidArgument("a Fourier transform is over 1, 2 or 3 axes, whose number must be known"));
  return Op(NameFor(base, axes), operands);
}

}  // namespace

void AddFourierOps(OpTable& table) {
  constexpr const char* kOfComplex = "input: Tcomplex -> output: Tcomplex; Tcomplex in complex";
  const auto add = [&](std::string name, const char* signature, std::function<Tensors(const ExpandContext&)> expand) {
    table.Add({.name = std::move(name),
               .signature = signature,
               .traits = kLinear | kTakesEveryDType | kMayFail,
               .cost = Cost::kHeavy,
               .expand = std::move(expand)});
  };
  for (const bool is_inverse : {false, true}) {
    table.Add(FourierOp(is_inverse));
    for (const int axes : {2, 3}) {
      add(NameFor(is_inverse ? "IFFT" : "FFT", axes), kOfComplex, [=](const ExpandContext& c) {
        return Tensors{AlongOuterAxes(AlongLastAxis(c.input(0), is_inverse), axes, is_inverse)};
      });
    }
  }
  for (const int axes : {1, 2, 3}) {
    add(NameFor("RFFT", axes), "input: Treal, fft_length: int32 -> output: Tcomplex; Treal in float",
        [=](const ExpandContext& c) { return ExpandReal(c, axes); });
    add(NameFor("IRFFT", axes), "input: Tcomplex, fft_length: int32 -> output: Treal; Tcomplex in complex",
        [=](const ExpandContext& c) { return ExpandInverseReal(c, axes); });
  }
}

}  // namespace internal

using internal::Transform;

Tensor Fft(const Operand& z, int axes) { return Transform("FFT", axes, {z}); }
Tensor InverseFft(const Operand& z, int axes) { return Transform("IFFT", axes, {z}); }

Tensor RealFft(const Operand& x, int axes) {
  return Transform("RFFT", axes, {x, internal::ShapeOf(x.tensor())[Slice(-axes, kOpen)]});
}

Tensor InverseRealFft(const Operand& z, const Operand& sizes) {
  const internal::Dim axes = internal::TypeOf(sizes.tensor()).element_count();
  return Transform("IRFFT", axes.known() ? axes.value() : 0, {z, sizes});
}

}  // namespace loopgrad
