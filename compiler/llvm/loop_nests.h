// The code of kernels and products.
#ifndef LOOPGRAD_COMPILER_LLVM_LOOP_NESTS_H_
#define LOOPGRAD_COMPILER_LLVM_LOOP_NESTS_H_

#include "loopgrad/compiler/llvm/emitter.h"

namespace loopgrad::internal::native {

// Gives a loop nest what it takes from the function around it.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  virtual llvm::Value* ValueOf(ValueId value) = 0;
  // For an address of no storage, its offset as an int64.
  virtual llvm::Value* PointerTo(const Address& address, DType dtype) = 0;
};

void EmitKernel(Emitter& e, const Kernel& kernel, Surroundings& surroundings);
void EmitTiles(Emitter& e, const Tiles& tiles, const Program& program, Surroundings& surroundings);
void EmitProduct(Emitter& e, const Product& product, Surroundings& surroundings);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_LOOP_NESTS_H_
