// What the shape rules, expansions and derivatives of the ops that move elements have in common.

#ifndef LOOPGRAD_OPS_ARRAY_ARRAY_RULES_H_
#define LOOPGRAD_OPS_ARRAY_ARRAY_RULES_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rule_contexts.h"

namespace loopgrad::internal {

// Fails if `type` is known to have another rank. `what` names it, as in "its axis".
absl::Status CheckRank(const Type& type, int rank, std::string_view what);
// The elements of an integer tensor as far as its type tells, if their number is known. Unlike
// ShapeContext::PartialInts, it does not make a rule run again.
std::optional<Dims> PeekInts(const Type& type);
// The type of a tensor of `dtype` whose shape is input i.
absl::StatusOr<Type> TypeFromShape(ShapeContext& c, int i, DType dtype);
// The one number in input i, if it is known.
absl::StatusOr<std::optional<int64_t>> SingleInt(ShapeContext& c, int i, std::string_view what);
// A tensor type of unknown sizes, whose rank is unknown too if `rank` is negative.
Type OfRank(DType dtype, int rank);
// The type attribute `name`, which must be int32 or int64.
absl::StatusOr<DType> IndexTypeAttr(const Attrs& attrs, std::string_view name);

using ShapeRule = absl::Status (*)(ShapeContext&);
using FixedExpansion = Tensors (*)(const ExpandContext& c, const Types& outputs);
// The expansion of a composite that has its own shape rule, kernel and derivative. It waits for fixed shapes, as
// until then one kernel is quicker than arithmetic on shapes.
std::function<Tensors(const ExpandContext&)> OnceFixed(ShapeRule rule, FixedExpansion expand);

// A dtype as a parameter of a LibraryCall.
inline Dim AsParameter(DType dtype) { return static_cast<int64_t>(dtype); }
// The number of elements that the axes from `first` to before `last` span.
Dim CountAlong(const Type& type, int first, int last);

// A constant vector or scalar.
Tensor IntVector(absl::Span<const int64_t> values, DType dtype = kInt32);
Tensor IntScalar(int64_t value, DType dtype = kInt32);
// The same for fixed Dims.
Tensor DimVector(absl::Span<const Dim> values, DType dtype);
Tensor DimScalar(Dim value, DType dtype = kInt32);
// The shape of a fixed type, in the narrowest dtype that holds it.
Tensor FixedShape(const Type& type);
// Integer scalars as one vector: a constant if all are known.
Tensor PackInts(absl::Span<const Tensor> scalars);
// One element of an integer vector: a constant if it is known.
Tensor ElementOf(const Tensor& vector, int index);
// The elements of a vector from `first` on; `first` is a number or a scalar.
Tensor ElementsFrom(const Tensor& vector, const Tensor& first);
// `x` in `dtype`.
Tensor CastTo(const Tensor& x, DType dtype);
// 0, 1, ... up to the scalar `count`.
Tensor Iota(const Tensor& count);
// A vector as a tensor that broadcasts along the axis that has `trailing` axes after it.
Tensor AlongAxis(const Tensor& vector, int trailing);
// The sum of all elements, whatever the rank.
Tensor SumOfAll(const Tensor& x);

// Indices for GatherNd and the scatters: `coordinates`, each broadcast to the sizes `grid`, along a new last axis.
Tensor IndexGrid(absl::Span<const Tensor> coordinates, absl::Span<const Tensor> grid);
// Applies one of the TensorScatter ops. TensorFlow's kernels refuse a lone index, so that becomes a list of one.
Tensor Scatter(std::string_view op, const Operand& tensor, const Tensor& indices, const Tensor& updates);
// Adds `updates` to the gradient of input i at `indices`, in time that does not depend on the input's size.
void AddGradientAt(VjpContext& c, int i, const Tensor& indices, const Tensor& updates);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_ARRAY_ARRAY_RULES_H_
