#include "loopgrad/ops/array/broadcasting.h"

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/copying.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

absl::Status BroadcastToShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_ASSIGN_OR_RETURN(const Type wanted, TypeFromShape(c, 1, x.dtype()));
  if (!x.has_rank() || !wanted.has_rank()) return c.Output(wanted);
  const auto misfit = [&] { return InvalidArgument("cannot broadcast ", x.shape(), " to ", wanted.shape()); };
  const int added = wanted.rank() - x.rank();
  if (added < 0) return misfit();
  Dims dims(wanted.dims().begin(), wanted.dims().end());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim own = x.dim(axis);
    if (!own.is_fixed() || own == 1) continue;
    if (own.Contradicts(dims[added + axis])) return misfit();
    if (own.known()) dims[added + axis] = own;
  }
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

absl::Status BroadcastToKernel(KernelContext& c) {
  const Array& x = c.input(0);
  const Sizes strides = RowMajorStrides(x.sizes());
  BlockLayout source{Sizes(c.output().rank() - x.rank(), 0)};
  for (int axis = 0; axis < x.rank(); ++axis) source.strides.push_back(x.dim(axis) == 1 ? 0 : strides[axis]);
  ReadBlock(x, source, c.output());
  return absl::OkStatus();
}

// A tensor type of the shape that the two shapes given broadcast to.
absl::StatusOr<Type> CommonShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type first, TypeFromShape(c, 0, kBool));
  LG_ASSIGN_OR_RETURN(const Type second, TypeFromShape(c, 1, kBool));
  return Broadcast(first, second);
}

absl::Status BroadcastArgsShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type common, CommonShape(c));
  const Dim rank = common.has_rank() ? Dim(common.rank()) : Dim();
  return c.Output(Type::Tensor(c.input(0).dtype(), {rank}).WithValues(common.dims()));
}

absl::Status BroadcastArgsKernel(KernelContext& c) {
  const auto type = [&](int i) { return Type::Tensor(kBool, ToDims(c.input(i).Ints())); };
  LG_ASSIGN_OR_RETURN(const Type common, Broadcast(type(0), type(1)));
  return c.SetOutput(0, Array::FromInts(c.input(0).dtype(), {common.rank()}, common.sizes()));
}

// The axes to sum a gradient over, for an operand of shape `own` that was broadcast with one of shape `other`.
// A run-time size is not among them even where it is 1, which changes no sum.
Array AxesToSum(DType dtype, const Dims& own, const Dims& other) {
  const int64_t added = std::max<int64_t>(std::ssize(other) - std::ssize(own), 0);
  Sizes axes;
  for (int64_t axis = 0; own != other && axis < added + std::ssize(own); ++axis) {
    if (axis < added || own[axis - added] == 1) axes.push_back(axis);
  }
  return Array::FromInts(dtype, {std::ssize(axes)}, axes);
}

absl::Status BroadcastGradientArgsShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(CommonShape(c).status());
  const DType dtype = c.input(0).dtype();
  const std::optional<Dims> first = c.PartialInts(0);
  const std::optional<Dims> second = c.PartialInts(1);
  if (first && second && AreFixed(*first) && AreFixed(*second)) {
    c.outputs() = {AxesToSum(dtype, *first, *second).type(), AxesToSum(dtype, *second, *first).type()};
  } else {
    c.outputs().assign(2, OfRank(dtype, 1));
  }
  return absl::OkStatus();
}

absl::Status BroadcastGradientArgsKernel(KernelContext& c) {
  const Dims first = ToDims(c.input(0).Ints());
  const Dims second = ToDims(c.input(1).Ints());
  LG_RETURN_IF_ERROR(c.SetOutput(0, AxesToSum(c.input(0).dtype(), first, second)));
  return c.SetOutput(1, AxesToSum(c.input(0).dtype(), second, first));
}

absl::Status TileShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 1, "the multiples"));
  const std::optional<Dims> multiples = c.PartialInts(1);
  if (!multiples) return c.Output(OfRank(x.dtype(), x.rank()));
  if (x.has_rank() && x.rank() != std::ssize(*multiples)) {
    return InvalidArgument("needs a multiple for each of ", x.rank(), " axes, but has ", multiples->size());
  }
  Dims dims;
  for (Dim multiple : *multiples) {
    if (multiple.known() && multiple.value() < 0) return InvalidArgument("the multiple ", multiple, " is negative");
    const Dim size = x.dim(static_cast<int>(dims.size()));
    dims.push_back(size * multiple);
    if (size.known() && multiple.known() && !dims.back().known()) return InvalidArgument("has too many elements");
  }
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

// Tiling is a broadcast along a new axis before each old one.
absl::Status TileKernel(KernelContext& c) {
  const Array& x = c.input(0);
  if (c.output().size() == 0) return absl::OkStatus();
  const Sizes strides = RowMajorStrides(x.sizes());
  Sizes block;
  BlockLayout source;
  for (int axis = 0; axis < x.rank(); ++axis) {
    block.insert(block.end(), {c.input(1).IntAt(axis), x.dim(axis)});
    source.strides.insert(source.strides.end(), {0, strides[axis]});
  }
  CopyBlock(block, x, source, c.output(), {RowMajorStrides(block)});
  return absl::OkStatus();
}

Tensors ExpandTile(const ExpandContext& c, const Types& outputs) {
  const Type x = c.type(0);
  const Dims multiples = c.Ints(1) ? ToDims(*c.Ints(1)) : *c.type(1).fixed_values();
  Dims once;
  Dims repeated;
  for (int axis = 0; axis < x.rank(); ++axis) {
    once.insert(once.end(), {1, x.dim(axis)});
    repeated.insert(repeated.end(), {multiples[axis], x.dim(axis)});
  }
  return {Reshape(BroadcastTo(Reshape(c.input(0), DimVector(once, kInt64)), DimVector(repeated, kInt64)),
                  FixedShape(outputs[0]))};
}

void TileVjp(VjpContext& c) {
  const Tensor& multiples = c.input(1);
  const Tensor pairs = Op("Pack", {multiples, ShapeOf(c.input(0), multiples.dtype())}, {{"axis", int64_t{1}}});
  const Tensor repeats = Iota(DimOf(multiples, 0)) * 2;
  c.Add(0, Op("Sum", {Reshape(c.cotangent(), Reshape(pairs, {-1})), repeats}));
}

}  // namespace

void AddBroadcastingOps(OpTable& table) {
  table.Add({.name = "BroadcastTo",
             .signature = "input: T, shape: Tidx -> output: T; Tidx in integer",
             .traits = kMovesData | kLinear,
             .cost = Cost::kFree,
             .shape = BroadcastToShape,
             .kernel = BroadcastToKernel,
             .vjp = [](VjpContext& c) { c.Add(0, Unbroadcast(c.cotangent(), c.input(0), c.output())); }});
  table.Add({.name = "BroadcastArgs",
             .signature = "s0: T, s1: T -> r0: T; T in integer",
             .traits = kZeroDerivative | kSetsOutputs,
             .cost = Cost::kFree,
             .shape = BroadcastArgsShape,
             .kernel = BroadcastArgsKernel});
  table.Add({.name = "BroadcastGradientArgs",
             .signature = "s0: T, s1: T -> r0: T, r1: T; T in integer",
             .traits = kZeroDerivative | kSetsOutputs,
             .cost = Cost::kFree,
             .shape = BroadcastGradientArgsShape,
             .kernel = BroadcastGradientArgsKernel});
  table.Add({.name = "Tile",
             .signature = "input: T, multiples: Tmultiples -> output: T; Tmultiples in integer",
             .traits = kMovesData | kLinear,
             .shape = TileShape,
             .kernel = TileKernel,
             .expand = OnceFixed(TileShape, ExpandTile),
             .vjp = TileVjp});
}

}  // namespace internal

Tensor BroadcastTo(const Operand& x, const Operand& shape) { return internal::Op("BroadcastTo", {x, shape}); }

Tensor Tile(const Operand& x, const Operand& multiples) { return internal::Op("Tile", {x, multiples}); }

}  // namespace loopgrad
