#include "loopgrad/compiler/llvm/kernel_inputs.h"

#include <algorithm>
#include <cstdlib>

namespace loopgrad::internal::native {
namespace {

// The columns of points lie a kernel's length apart.
constexpr int64_t kReachInKernels = 4;

}  // namespace

KernelInputs::KernelInputs(absl::Span<const Kernel> kernels, Surroundings& surroundings) {
  for (const Kernel& kernel : kernels)
    reach_ = std::max(reach_, kReachInKernels * ElementCount(kernel.shape).typical());
  const auto add_base = [&](const Address& address, DType dtype) {
    if (PositionOf(address) < bases_.size()) return;
    bases_.push_back(address);
    values_.push_back(surroundings.PointerTo(address, dtype));
  };
  for (const Kernel& kernel : kernels) {
    for (const Term& term : kernel.terms) {
      if (term.has_storage() || term.operation.code == Opcode::kIndex) add_base(term.view.start, term.operation.dtype);
      const auto scalar = static_cast<ValueId>(term.operation.immediate);
      if (term.operation.code == Opcode::kScalar && std::ranges::count(scalars_, scalar) == 0)
        scalars_.push_back(scalar);
    }
    for (const Kernel::Output& output : kernel.outputs) add_base(output.view.start, kernel.stored_dtype_of(output));
  }
  for (ValueId scalar : scalars_) values_.push_back(surroundings.ValueOf(scalar));
}

KernelInputs KernelInputs::With(Values values) const {
  KernelInputs received = *this;
  received.values_ = std::move(values);
  return received;
}

void KernelInputs::Shift(Emitter& e, StorageId storage, DType dtype, llvm::Value* elements) {
  for (size_t i = 0; i < bases_.size(); ++i) {
    if (bases_[i].storage == storage) values_[i] = e.Offset(values_[i], dtype, elements);
  }
}

llvm::Value* KernelInputs::ValueOf(ValueId scalar) const {
  return values_[bases_.size() + (std::ranges::find(scalars_, scalar) - scalars_.begin())];
}

llvm::Value* KernelInputs::PointerTo(Emitter& e, const Address& address, DType dtype) const {
  const size_t i = PositionOf(address);
  llvm::Value* distance = e.Int(address.offset - bases_[i].offset);
  return address.storage == kNone ? e.Plus(values_[i], distance) : e.Offset(values_[i], dtype, distance);
}

size_t KernelInputs::PositionOf(const Address& address) const {
  const auto shares = [&](const Address& base) {
    return base.storage == address.storage && base.indices == address.indices &&
           std::abs((address.offset - base.offset).typical()) < reach_;
  };
  return std::ranges::find_if(bases_, shares) - bases_.begin();
}

}  // namespace loopgrad::internal::native
