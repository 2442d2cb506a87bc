// Rearranging the elements of tensors. No tensor here is empty, except a piece of a concatenation.
#ifndef LOOPGRAD_COMPILER_LOWERING_MOVEMENT_H_
#define LOOPGRAD_COMPILER_LOWERING_MOVEMENT_H_

#include "loopgrad/compiler/lowering/dense.h"

namespace loopgrad::internal::native {

Dense Remap(Builder& b, const Dense& x, const AxisMap& map);
Dense Reshape(Builder& b, const Dense& x, const Dims& shape);
Dense BroadcastTo(Builder& b, const Dense& x, const Dims& shape);
Dense Transpose(Builder& b, const Dense& x, absl::Span<const int64_t> order);
// Exchanges the last two axes.
Dense TransposeMatrices(Builder& b, const Dense& x);
Dense SliceAlong(Builder& b, const Dense& x, int axis, Bounds range);

// Remap, with an origin that is moved by the int64 `shifts`: one for each axis of `x`, or kNone.
Dense RemapFrom(Builder& b, const Dense& x, const AxisMap& map, absl::Span<const ValueId> shifts);

// The tensor of `shape` of which `map` picks `x`, and whose other elements are the scalar `fill`.
Dense Embed(Builder& b, const Dense& x, const Dims& shape, const AxisMap& map, ValueId fill);

// The same in zeros of either sign, which lets sums and products of loads stay formulas.
Dense EmbedInZeros(Builder& b, const Dense& x, const Dims& shape, const AxisMap& map);

Dense Concatenate(Builder& b, absl::Span<const Dense> pieces, int axis);

// The integer tensor with these fixed `values`.
Dense FromInts(Builder& b, DType dtype, const Dims& shape, absl::Span<const Dim> values);
// The int64 index along `axis` of each element.
Dense IndicesAlong(Builder& b, const Dims& shape, int axis);

// The view of `x` to look up parts of `shape` in. A small table that is seen transposed is stored so before all loops.
View ViewForLookups(Builder& b, const Dense& x, const Dims& shape);

// Each element of `view`, of that `shape`, from further on by its element of the int64 `offsets`, which broadcast.
Dense Gather(Builder& b, DType dtype, const Dims& shape, const View& view, const Dense& offsets);

// Writes `updates` likewise, in order.
void Scatter(Builder& b, const Dense& updates, const View& view, const Dense& offsets, std::optional<Opcode> combine);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_MOVEMENT_H_
