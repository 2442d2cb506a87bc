// What the code of some kernels takes from the function around it.

#ifndef LOOPGRAD_COMPILER_LLVM_KERNEL_INPUTS_H_
#define LOOPGRAD_COMPILER_LLVM_KERNEL_INPUTS_H_

#include <vector>

#include "loopgrad/compiler/llvm/emitter.h"
#include "loopgrad/compiler/llvm/loop_nests.h"

namespace loopgrad::internal::native {

// Addresses that lie close together share one pointer, so that a stencil needs one register for each tensor. Others do
// not, as kernels on different rows of a table could then share no code.
class KernelInputs {
 public:
  KernelInputs(absl::Span<const Kernel> kernels, Surroundings& surroundings);

  const Values& values() const { return values_; }
  // The same inputs, as a function of their own has received them.
  KernelInputs With(Values values) const;
  // Lets every address of `storage` lie so many elements further on.
  void Shift(Emitter& e, StorageId storage, DType dtype, llvm::Value* elements);

  // As those of Surroundings.
  llvm::Value* ValueOf(ValueId scalar) const;
  llvm::Value* PointerTo(Emitter& e, const Address& address, DType dtype) const;

 private:
  size_t PositionOf(const Address& address) const;

  int64_t reach_ = 0;  // In elements.
  // `values_` has a pointer for each of the first, and then a value for each of the second.
  std::vector<Address> bases_;
  std::vector<ValueId> scalars_;
  Values values_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_KERNEL_INPUTS_H_
