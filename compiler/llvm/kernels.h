// The loops of one kernel, over a part or a tile of its split axis.

#ifndef LOOPGRAD_COMPILER_LLVM_KERNELS_H_
#define LOOPGRAD_COMPILER_LLVM_KERNELS_H_

#include "loopgrad/compiler/llvm/emitter.h"
#include "loopgrad/compiler/llvm/kernel_inputs.h"

namespace loopgrad::internal::native {

// The int64 indices from `begin` to before `end`.
struct Range {
  llvm::Value* begin;
  llvm::Value* end;
};

// The share of one part in `length` indices. It begins at a multiple of `grain`.
Range PartOf(Emitter& e, Dim length, int64_t grain, llvm::Value* part, int parts);

// `range` begins at a multiple of `tile`.
void EmitKernelPart(Emitter& e, const Kernel& kernel, const KernelInputs& inputs, llvm::Value* part);
void EmitKernelTile(Emitter& e, const Kernel& kernel, const KernelInputs& inputs, llvm::Value* part, Range range,
                    int64_t tile);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_KERNELS_H_
