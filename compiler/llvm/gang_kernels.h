// The code of a gang's kernels, products and systems of equations.
#ifndef LOOPGRAD_COMPILER_LLVM_GANG_KERNELS_H_
#define LOOPGRAD_COMPILER_LLVM_GANG_KERNELS_H_

#include "loopgrad/compiler/llvm/lanes.h"

namespace loopgrad::internal::native {

// Gives a kernel what it takes from the gang around it.
class GangSurroundings {
 public:
  virtual ~GangSurroundings() = default;
  virtual llvm::Value* ValueOf(ValueId value) = 0;
  virtual Lanes::Place PlaceOf(const Address& address, DType dtype) = 0;
  virtual void Write(StorageId storage, const Lanes::Place& place, llvm::Value* value) = 0;
};

// It takes one element at a time, for all the lanes.
void EmitGangKernel(Emitter& e, Lanes& lanes, const Kernel& kernel, GangSurroundings& surroundings);
// It keeps a tile of the result in registers, for all the lanes.
void EmitGangProduct(Emitter& e, Lanes& lanes, const Product& product, GangSurroundings& surroundings);
// Gives an int8 that is zero if the matrix of an active lane is singular.
llvm::Value* EmitGangFactor(Emitter& e, const Program& gang, Lanes& lanes, const Factor& factor,
                            GangSurroundings& surroundings);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_GANG_KERNELS_H_
