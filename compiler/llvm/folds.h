// Combining the lanes of vectors, as the end of a reduction does.

#ifndef LOOPGRAD_COMPILER_LLVM_FOLDS_H_
#define LOOPGRAD_COMPILER_LLVM_FOLDS_H_

#include "loopgrad/compiler/llvm/emitter.h"

namespace loopgrad::internal::native {

// Combines the halves of `vector` until it has at most `lanes`. Both are powers of two.
llvm::Value* Folded(Emitter& e, const Operation& combine, llvm::Value* vector, int lanes = 1);

// Lane i combines all of `vectors[i]`, for as many vectors as each has lanes. Each takes about one step, where Folded
// takes one for each halving, and those wait for each other.
llvm::Value* FoldedTogether(Emitter& e, const Operation& combine, Values vectors);

// `vector`, with `filler` in any further ones of so many `lanes`.
llvm::Value* FilledUp(Emitter& e, llvm::Value* vector, const Operation& filler, int lanes);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_FOLDS_H_
