#include "loopgrad/compiler/llvm/folds.h"

#include <numeric>

#include "llvm/Analysis/VectorUtils.h"
#include "loopgrad/compiler/llvm/operations.h"

namespace loopgrad::internal::native {

llvm::Value* Folded(Emitter& e, const Operation& combine, llvm::Value* vector, int lanes) {
  for (int half = Emitter::LanesOf(vector) / 2; half >= lanes; half /= 2) {
    const auto from = [&](int first) {
      return half == 1 ? e.Lane(vector, first)
                       : e.CreateShuffleVector(vector, llvm::createSequentialMask(first, half, 0));
    };
    vector = EmitOperation(e, combine, {from(0), from(half)});
  }
  return vector;
}

llvm::Value* FoldedTogether(Emitter& e, const Operation& combine, Values vectors) {
  const int count = static_cast<int>(vectors.size());
  for (int gap = 1; gap < count; gap *= 2) {
    for (int i = 0; i < count; i += 2 * gap) {
      const auto [low, high] = e.Exchanged(vectors[i], vectors[i + gap], gap);
      vectors[i] = EmitOperation(e, combine, {low, high});
    }
  }
  return vectors[0];
}

llvm::Value* FilledUp(Emitter& e, llvm::Value* vector, const Operation& filler, int lanes) {
  const int own = Emitter::LanesOf(vector);
  if (own == lanes) return vector;
  if (own == 1) return e.CreateInsertElement(e.Number(filler, lanes), vector, uint64_t{0});
  std::vector<int> picks(lanes, own);
  std::iota(picks.begin(), picks.begin() + own, 0);
  return e.CreateShuffleVector(vector, e.Number(filler, own), picks);
}

}  // namespace loopgrad::internal::native
