#include "loopgrad/ops/array/blocks.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/padding.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// The sizes of a tensor whose axes are a batch, some spatial ones and the rest, and those of its blocks.
struct BlockSizes {
  Tensor batch;
  Tensors spatial;
  Tensors rest;
  Tensors block;
  Tensor block_volume;

  int64_t count() const { return std::ssize(block); }
  int64_t rank() const { return 1 + count() + std::ssize(rest); }
  Tensor ShapeWith(const Tensors& leading) const { return PackInts(Joined(leading, rest)); }
};

absl::StatusOr<BlockSizes> SizesOf(const ExpandContext& c) {
  LG_RETURN_IF_ERROR(CheckRank(c.type(1), 1, "its block_shape"));
  const int rank = c.type(0).rank();
  const Dim count = c.type(1).dim(0);
  if (rank < 0 || !count.known()) return NotKnownYet("the rank of its input and the length of its block_shape");
  if (count.value() >= rank) return InvalidArgument("its input needs an axis for the batch and for each block size");
  if (!Merge(c.type(2), Type::Tensor(c.type(2).dtype(), {count, 2})))
    return InvalidArgument("needs two margins for each block size");
  if (std::ranges::any_of(c.Ints(1).value_or(Sizes()), [](int64_t size) { return size < 1; }))
    return InvalidArgument("a block size must be positive");
  BlockSizes sizes{.batch = DimOf(c.input(0), 0), .block_volume = IntScalar(1)};
  for (int axis = 1; axis < rank; ++axis)
    (axis <= count.value() ? sizes.spatial : sizes.rest).push_back(DimOf(c.input(0), axis));
  for (int i = 0; i < count.value(); ++i)
    sizes.block_volume *= sizes.block.emplace_back(CastTo(ElementOf(c.input(1), i), kInt32));
  return sizes;
}

// The order that takes the axes [batch, blocks 1, within 1, blocks 2, ...] to [within 1, ..., batch, blocks 1, ...].
std::vector<int64_t> WithinFirst(const BlockSizes& sizes) {
  std::vector<int64_t> order;
  for (int64_t i = 0; i < sizes.count(); ++i) order.push_back(2 + 2 * i);
  order.push_back(0);
  for (int64_t i = 0; i < sizes.count(); ++i) order.push_back(1 + 2 * i);
  while (std::ssize(order) < sizes.rank() + sizes.count()) order.push_back(std::ssize(order));
  return order;
}

// The margins of the spatial axes, and zeros for the others.
Tensor MarginsOfAll(const ExpandContext& c, const BlockSizes& sizes) {
  return Pad(CastTo(c.input(2), kInt32), {{1, std::ssize(sizes.rest)}, {0, 0}});
}

Tensors ExpandToBatch(const ExpandContext& c) {
  const absl::StatusOr<BlockSizes> sizes = SizesOf(c);
  if (!sizes.ok()) return {Tensor(sizes.status())};
  const Tensor padded = Op("Pad", {c.input(0), MarginsOfAll(c, *sizes)});
  Tensors split = {sizes->batch};
  Tensors result = {sizes->batch * sizes->block_volume};
  for (int i = 0; i < sizes->count(); ++i) {
    result.push_back(DimOf(padded, 1 + i) / sizes->block[i]);
    split.insert(split.end(), {result.back(), sizes->block[i]});
  }
  return {Reshape(Transpose(Reshape(padded, sizes->ShapeWith(split)), WithinFirst(*sizes)), sizes->ShapeWith(result))};
}

Tensors ExpandToSpace(const ExpandContext& c) {
  const absl::StatusOr<BlockSizes> sizes = SizesOf(c);
  if (!sizes.ok()) return {Tensor(sizes.status())};
  Tensors whole = {sizes->batch / sizes->block_volume};
  const Tensor split = Reshape(c.input(0), sizes->ShapeWith(Joined(Joined(sizes->block, whole), sizes->spatial)));
  for (int i = 0; i < sizes->count(); ++i) whole.push_back(sizes->spatial[i] * sizes->block[i]);
  const Tensor joined =
      Reshape(Transpose(split, Op("InvertPermutation", {WithinFirst(*sizes)})), sizes->ShapeWith(whole));
  const Tensors crops = Unstack(MarginsOfAll(c, *sizes), 2, 1);
  return {Op("Slice", {joined, crops[0], sizes->ShapeWith(whole) - crops[0] - crops[1]})};
}

// Between the positions within square blocks of images and their channels.
Tensors ExpandDepth(const ExpandContext& c, bool to_depth) {
  const int64_t block = c.attrs().Int("block_size");
  absl::Status status = CheckRank(c.type(0), 4, "its input");
  if (c.attrs().String("data_format") != "NHWC") status = Unimplemented("only the data_format NHWC is supported");
  if (block < 2 || block > std::numeric_limits<int16_t>::max())
    status = InvalidArgument("cannot have blocks of ", block);
  if (!status.ok()) return {Tensor(status)};
  const auto size = [&](int axis) { return DimOf(c.input(0), axis); };
  const Tensor side = IntScalar(block);
  const Tensor rows = to_depth ? size(1) / side : size(1);
  const Tensor columns = to_depth ? size(2) / side : size(2);
  const Tensor depth = to_depth ? size(3) : size(3) / (side * side);
  const Tensor split = to_depth ? PackInts({size(0), rows, side, columns, side, depth})
                                : PackInts({size(0), rows, columns, side, side, depth});
  const Tensor result = to_depth ? PackInts({size(0), rows, columns, depth * side * side})
                                 : PackInts({size(0), rows * side, columns * side, depth});
  return {Reshape(Transpose(Reshape(c.input(0), split), {0, 1, 3, 2, 4, 5}), result)};
}

Tensor WithoutMargins(std::string_view op, const Operand& x, const std::vector<int64_t>& block) {
  return Op(op, {x, block, Zeros({std::ssize(block), 2}, kInt32)});
}

}  // namespace

void AddBlockOps(OpTable& table) {
  table.Add({.name = "SpaceToBatchND",
             .signature = "input: T, block_shape: Tblock_shape, paddings: Tpaddings -> output: T; Tblock_shape in "
                          "integer, Tpaddings in integer",
             .traits = kLinear | kMayFail,
             .expand = ExpandToBatch});
  table.Add({.name = "BatchToSpaceND",
             .signature = "input: T, block_shape: Tblock_shape, crops: Tcrops -> output: T; Tblock_shape in integer, "
                          "Tcrops in integer",
             .traits = kLinear | kMayFail,
             .expand = ExpandToSpace});
  for (const bool to_depth : {true, false}) {
    table.Add({.name = to_depth ? "SpaceToDepth" : "DepthToSpace",
               .signature = "input: T -> output: T; block_size: int, data_format: string = NHWC",
               .traits = kLinear,
               .expand = [to_depth](const ExpandContext& c) { return ExpandDepth(c, to_depth); }});
  }
}

}  // namespace internal

Tensor SpaceToBatch(const Operand& x, const std::vector<int64_t>& block) {
  return internal::WithoutMargins("SpaceToBatchND", x, block);
}
Tensor BatchToSpace(const Operand& x, const std::vector<int64_t>& block) {
  return internal::WithoutMargins("BatchToSpaceND", x, block);
}

}  // namespace loopgrad
