#include "loopgrad/ops/emulation/pairs.h"

#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

constexpr OpName kOpsOnComplex[] = {"FFT", "IFFT", "Qr", "SelfAdjointEigV2", "Svd", "TridiagonalSolve"};

Types AsComplex(absl::Span<const Type> pairs) {
  Types types;
  for (const Type& type : pairs) {
    const DType dtype = ComplexOf(type.dtype());
    types.push_back(type.has_rank() ? Type::Tensor(dtype, {type.dims().begin(), type.dims().end() - 1})
                                    : Type::Any(dtype));
  }
  return types;
}

Type AsPairs(const Type& type) {
  if (!type.has_rank()) return Type::Any(HeldAs(type.dtype()));
  Dims dims(type.dims().begin(), type.dims().end());
  dims.push_back(2);
  return Type::Tensor(HeldAs(type.dtype()), std::move(dims));
}

OpDef MakeOnPairs(const OpDef& op) {
  const auto shape = [&op](ShapeContext& c) {
    const Types inputs = AsComplex(c.inputs());
    ShapeContext of_complex(inputs, {}, c.mutable_attrs());
    const absl::Status status = op.shape(of_complex);
    for (const Type& output : of_complex.outputs()) c.outputs().push_back(AsPairs(output));
    return status;
  };
  const auto call = [&op](absl::Span<const Type> inputs, absl::Span<const Type> outputs, const Attrs& attrs) {
    return op.library_call(AsComplex(inputs), AsComplex(outputs), attrs);
  };
  return {.name = op.name,
          .signature = op.signature,
          .traits = op.traits,
          .cost = op.cost,
          .shape = shape,
          .library_call = call};
}

}  // namespace

const OpDef* OnPairs(const OpDef& op) {
  static const auto* const kOps = [] {
    auto* ops = new OpTable;
    for (const OpName name : kOpsOnComplex) ops->Add(MakeOnPairs(OpNamed(name)));
    return ops;
  }();
  return kOps->Find(op.name);
}

}  // namespace loopgrad::internal
