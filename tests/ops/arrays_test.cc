// Values and errors of the ops that shape, make, slice, join, index and draw tensors. Expected values are NumPy's or
// TensorFlow's.

#include <gtest/gtest.h>

#include "loopgrad/graph/graph.h"
#include "loopgrad/ops/array/broadcasting.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/padding.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/segments.h"
#include "loopgrad/ops/array/selection.h"
#include "loopgrad/ops/lists/lists.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/random.h"
#include "loopgrad/ops/table.h"
#include "tests/ops/eager_checks.h"

namespace loopgrad::testing {
namespace {

using internal::ApplyOp;
using internal::Op;

TEST(Shapes, AreRead) {
  const Tensor x = Counting({2, 3});
  EXPECT_TRUE(Is(Dimensions(x), {2, 3}));
  EXPECT_TRUE(IsScalar(Size(x), 6));
  EXPECT_TRUE(IsScalar(Size(x, -1), 3));
  EXPECT_TRUE(IsScalar(Rank(x), 2));
  EXPECT_TRUE(Is(ApplyOp("ShapeN", {x, Counting({4})})[1], {4}));
  EXPECT_TRUE(Fails(Size(x, 2), "axis 2"));
}

TEST(Shapes, AreChanged) {
  const Tensor x = Counting({1, 4});
  EXPECT_TRUE(Is(Reshape(x, {-1, 2}), {2, 2}, {1, 2, 3, 4}));
  EXPECT_TRUE(Is(ExpandDims(x, -1), {1, 4, 1}, {1, 2, 3, 4}));
  EXPECT_TRUE(Is(Squeeze(x), {1, 2, 3, 4}));
  EXPECT_TRUE(Is(EnsureShape(x, {kUnknownDim, 4}), {1, 4}, {1, 2, 3, 4}));
  EXPECT_TRUE(Fails(Reshape(x, {3, -1}), "cannot give 4 elements"));
  EXPECT_TRUE(Fails(Reshape(x, {-1, -1}), "may have one -1"));
  EXPECT_TRUE(Fails(ExpandDims(x, 3), "axis 3"));
  EXPECT_TRUE(Fails(Squeeze(x, 1), "has size 4, not 1"));
  EXPECT_TRUE(Fails(EnsureShape(x, {4, 1}), "[4,1]"));
}

TEST(Creation, FillsAndCounts) {
  EXPECT_TRUE(Is(Full({2, 1}, 7), {2, 1}, {7, 7}));
  EXPECT_TRUE(Is(Zeros({0, 3}), {0, 3}, {}));
  EXPECT_TRUE(Is(Range(7, -2, -3), {7, 4, 1}));
  EXPECT_TRUE(Is(Range(0.25, 1.5, 0.5), {0.25, 0.75, 1.25}));
  EXPECT_TRUE(Is(LinSpace(1.0, 2.0, 3), {1, 1.5, 2}));
  EXPECT_TRUE(Is(LinSpace(1.0, 2.0, 1), {1}));
  EXPECT_TRUE(Is(OneHot({2, -1}, 3), {2, 3}, {0, 0, 1, 0, 0, 0}));
  EXPECT_TRUE(Fails(Zeros({-1}), "negative"));
  EXPECT_TRUE(Fails(Zeros({int64_t{1} << 40, int64_t{1} << 40}), "too many elements"));
  EXPECT_TRUE(Fails(Range(0, 3, 0), "step is zero"));
  EXPECT_TRUE(Fails(Range(3, 0), "away from 0"));
  EXPECT_TRUE(Fails(OneHot({0}, -1), "negative"));
}

TEST(Repeating, BroadcastsAndTiles) {
  EXPECT_TRUE(Is(BroadcastTo(Counting({2, 1}), {2, 2}), {2, 2}, {1, 1, 2, 2}));
  EXPECT_TRUE(Is(Tile(Counting({2, 1}), {2, 2}), {4, 2}, {1, 1, 2, 2, 1, 1, 2, 2}));
  EXPECT_TRUE(Is(Op("BroadcastArgs", {{3, 1}, {2, 1, 4}}), {2, 3, 4}));
  EXPECT_TRUE(Is(Op("BroadcastGradientArgs", {{3, 1}, {2, 1, 4}}), {0, 2}));
  EXPECT_TRUE(Fails(BroadcastTo(Counting({2}), {3}), "broadcast"));
  EXPECT_TRUE(Fails(Tile(Counting({2}), {-1}), "negative"));
}

TEST(Reordering, MovesAxesAndElements) {
  const Tensor x = Counting({2, 3});
  EXPECT_TRUE(Is(Transpose(x), {3, 2}, {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(Is(Transpose(Counting({2, 2, 2}), {2, 0, 1}), {2, 2, 2}, {1, 3, 5, 7, 2, 4, 6, 8}));
  EXPECT_TRUE(Is(Flip(x, -1), {2, 3}, {3, 2, 1, 6, 5, 4}));
  EXPECT_TRUE(Is(Roll(x, -4, 1), {2, 3}, {2, 3, 1, 5, 6, 4}));
  EXPECT_TRUE(Is(Roll(Counting({0}), 1), {0}, {}));
  EXPECT_TRUE(Is(Op("ReverseSequence", {x, {2, 3}}, {{"seq_dim", int64_t{1}}}), {2, 3}, {2, 1, 3, 6, 5, 4}));
  EXPECT_TRUE(Is(Op("InvertPermutation", {{2, 0, 1}}), {1, 2, 0}));
  EXPECT_TRUE(Is(Transpose(x, {-1, 0}), {3, 2}, {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(Fails(Transpose(x, {0, 0}), "comes twice"));
  EXPECT_TRUE(Fails(Transpose(x, {-3, 0}), "-3"));
  EXPECT_TRUE(Fails(Op("ReverseSequence", {x, {2, 4}}, {{"seq_dim", int64_t{1}}}), "length 4"));
}

TEST(Subscripts, FollowNumPy) {
  const Tensor x = Counting({3, 4});
  EXPECT_TRUE(Is(x[-1], {9, 10, 11, 12}));
  EXPECT_TRUE(Is(x[Constant(1)], {5, 6, 7, 8}));
  EXPECT_TRUE(IsScalar(x(1, int64_t{-2}), 7));
  EXPECT_TRUE(Is(x(kAll, 0), {1, 5, 9}));
  EXPECT_TRUE(Is(x(kEllipsis, -1), {4, 8, 12}));
  EXPECT_TRUE(Is(x(Slice(1, kOpen), kNewAxis, Slice(kOpen, kOpen, -2)), {2, 1, 2}, {8, 6, 12, 10}));
  EXPECT_TRUE(Is(x(0, Slice(-9, 9, 3)), {1, 4}));
  EXPECT_TRUE(Is(x(0, Slice(Constant(1), -1)), {2, 3}));
  EXPECT_TRUE(Is(x[Slice(2, 1)], {0, 4}, {}));
}

TEST(Subscripts, RefuseWhatNumPyDoes) {
  const Tensor x = Counting({3, 4});
  EXPECT_TRUE(Fails(x[3], "out of range"));
  EXPECT_TRUE(Fails(x[-4], "out of range"));
  EXPECT_TRUE(Fails(x(0, 0, 0), "3 indices for 2 axes"));
  EXPECT_TRUE(Fails(x(kEllipsis, kEllipsis), "ellips"));
  EXPECT_TRUE(Fails(x[Slice(0, 2, 0)], "stride of axis 0 is zero"));
  EXPECT_TRUE(Fails(x[Constant(1.0)], "integer scalar"));
  EXPECT_TRUE(Fails(x[Integers({0, 1})], "Take"));
  EXPECT_TRUE(Fails(Tensor()[0], "undefined"));
}

TEST(Subscripts, KeepShapesKnownWhenIndicesAreNot) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kFloat32, {kUnknownDim, 4, 5});
  const Tensor i = Placeholder("i", kInt32, {});
  EXPECT_EQ(x[i].shape(), Shape({4, 5}));
  EXPECT_EQ(x(kAll, i, Slice(1, -1)).shape(), Shape({kUnknownDim, 3}));
  EXPECT_EQ(Window(x, i, 2, 1).shape(), Shape({kUnknownDim, 2, 5}));
}

TEST(Slicing, TakesWindowsAndPutsThemBack) {
  EXPECT_TRUE(Is(Window(Counting({2, 4}), 1, 2, -1), {2, 2}, {2, 3, 6, 7}));
  EXPECT_TRUE(Is(Op("StridedSliceGrad", {{5}, {4}, {0}, {-2}, Counting({2})}), {0, 0, 2, 0, 1}));
  EXPECT_TRUE(Fails(Window(Counting({4}), 3, 2), "from index 3"));
  EXPECT_TRUE(Fails(Window(Counting({4}), -1, 2), "from index -1"));
  EXPECT_TRUE(Fails(Op("StridedSliceGrad", {{5}, {4}, {0}, {-2}, Counting({3})}), "dy has shape [3]"));
}

TEST(Joining, JoinsAndCuts) {
  const Tensor x = Counting({2, 3});
  EXPECT_TRUE(Is(Concatenate({x, Counting({2, 0}), Counting({2, 1})}, -1), {2, 4}, {1, 2, 3, 1, 4, 5, 6, 2}));
  EXPECT_TRUE(Is(Stack({x[0], x[1]}, 1), {3, 2}, {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(Is(Unstack(x, 3, 1)[2], {3, 6}));
  EXPECT_TRUE(Is(Split(x, 2)[1], {1, 3}, {4, 5, 6}));
  EXPECT_TRUE(Is(SplitInto(x, {1, -1}, 1)[1], {2, 2}, {2, 3, 5, 6}));
  EXPECT_TRUE(Fails(Concatenate({x, Counting({2, 2})}), "cannot join"));
  EXPECT_TRUE(Fails(Stack({x, x[0]}), "cannot stack"));
  EXPECT_TRUE(Fails(Unstack(x, 3)[2], "has size 2, not 3"));
  EXPECT_TRUE(Fails(Split(x, 2, 1)[1], "2 equal parts"));
  EXPECT_TRUE(Fails(SplitInto(x, {1, 1}, 1)[1], "a size of 3 into [1,1]"));
}

TEST(Padding, AddsMargins) {
  const Tensor x = Counting({3});
  EXPECT_TRUE(Is(Pad(Counting({1, 2}), {{1, 0}, {0, 1}}, 9), {2, 3}, {9, 9, 9, 1, 2, 9}));
  EXPECT_TRUE(Is(PadReflect(x, {{2, 1}}), {3, 2, 1, 2, 3, 2}));
  EXPECT_TRUE(Is(PadSymmetric(x, {{1, 3}}), {1, 1, 2, 3, 3, 2, 1}));
  const internal::Attrs reflect = {{"mode", std::string("REFLECT")}};
  EXPECT_TRUE(Is(Op("MirrorPadGrad", {Counting({6}), Integers({1, 2}, {2, 1})}, reflect), {3, 12, 6}));
  EXPECT_TRUE(Fails(Pad(x, {{-1, 0}}), "cannot pad by -1"));
  EXPECT_TRUE(Fails(PadReflect(x, {{3, 0}}), "cannot mirror 3"));
}

TEST(Gathering, ReadsByIndex) {
  const Tensor x = Counting({2, 3});
  EXPECT_TRUE(Is(Take(x, {2, 0, 2}, 1), {2, 3}, {3, 1, 3, 6, 4, 6}));
  EXPECT_TRUE(Is(Op("GatherV2", {x, {2, 0}, 1}, {{"batch_dims", int64_t{1}}}), {3, 4}));
  EXPECT_TRUE(Is(Gather(x, Integers({2, 2}, {1, 2, 0, 1})), {6, 2}));
  EXPECT_TRUE(Fails(Take(x, {2}), "out of range"));
  EXPECT_TRUE(Fails(Take(x, {-1}), "out of range"));
  EXPECT_TRUE(Fails(Gather(x, {0, 3}), "out of range"));
  EXPECT_TRUE(Fails(Gather(x, {0, 0, 0}), "3 coordinates for 2 axes"));
}

TEST(Scattering, LeavesItsInputAsItWas) {
  const Tensor x = Counting({3});
  const Tensor at = Integers({3, 1}, {2, 0, 2});
  const Tensor updates = Vector({10, -20, 5});
  EXPECT_TRUE(Is(ScatterSet(x, at, updates), {-20, 2, 5}));
  EXPECT_TRUE(Is(ScatterAdd(x, at, updates), {-19, 2, 18}));
  EXPECT_TRUE(Is(Op("TensorScatterMax", {x, at, updates}), {1, 2, 10}));
  EXPECT_TRUE(Is(Op("ScatterNd", {at, updates, {3}}), {-20, 0, 15}));
  EXPECT_TRUE(Is(SetRow(Counting({2, 2}), 1, 0), {2, 2}, {1, 2, 0, 0}));
  EXPECT_TRUE(Is(AddToRow(x, 1, 0.5), {1, 2.5, 3}));
  EXPECT_TRUE(Fails(SetRow(x, 3, 0), "out of range"));
  EXPECT_TRUE(Fails(ScatterAdd(x, at, Counting({2})), "updates must have shape [3]"));
  EXPECT_TRUE(Is(x, {1, 2, 3}));
}

TEST(Segments, CombineRowsOfOneLabel) {
  constexpr double kHighest = std::numeric_limits<double>::max();
  const Tensor x = Counting({4});
  EXPECT_TRUE(Is(SegmentSum(x, {2, -1, 0, 2}, 3), {3, 0, 5}));
  EXPECT_TRUE(Is(SegmentMax(x, {2, -1, 0, 2}, 3), {3, -kHighest, 4}));
  EXPECT_TRUE(Is(SegmentMin(x, {2, -1, 0, 2}, 3), {3, kHighest, 1}));
  EXPECT_TRUE(Is(Op("SegmentMean", {x, {0, 0, 2, 2}}), {1.5, 0, 3.5}));
  EXPECT_TRUE(Is(Op("SegmentMax", {-x, {0, 0, 2, 2}}), {-1, 0, -3}));
  for (const char* op : {"SegmentSum", "SegmentMean", "SegmentMax", "SegmentMin"}) {
    EXPECT_TRUE(Fails(Op(op, {x, {0, 1, 0, 1}}), "must be sorted"));
  }
  EXPECT_TRUE(Fails(SegmentSum(x, {0, 0, 0, 3}, 3), "index 3 "));
  EXPECT_TRUE(Fails(SegmentSum(x, {0, 0}, 3), "must start with"));
  EXPECT_TRUE(Fails(SegmentSum(x, {0, 0, 0, 0}, -1), "negative"));
}

TEST(Segments, PartitionAndStitch) {
  const internal::Attrs three = {{"num_partitions", int64_t{3}}};
  const internal::Results parts = ApplyOp("DynamicPartition", {Counting({4}), {2, 0, 2, 0}}, three);
  EXPECT_TRUE(Is(parts[0], {2, 4}));
  EXPECT_TRUE(Is(parts[1], {0}, {}));
  EXPECT_TRUE(Is(Op("DynamicStitch", {{1, 3}, {0, 2}, parts[0], parts[2]}), {1, 2, 3, 4}));
  EXPECT_TRUE(Fails(Op("DynamicPartition", {Counting({1}), {3}}, three), "out of range"));
  EXPECT_TRUE(Fails(Op("DynamicStitch", {{0}, {1}, Counting({1})}), "lists of one length"));
}

TEST(Selection, FindsElementsByValue) {
  EXPECT_TRUE(Is(ArgWhere(Of({2, 2}, {0, kNan, -3, -0.0})), {2, 2}, {0, 1, 1, 0}));
  const auto [values, indices] = TopK(Of({2, 4}, {1, 5, 5, 2, 0, kNan, 7, 1}), 3);
  EXPECT_TRUE(Is(values, {2, 3}, {5, 5, 2, kNan, 7, 1}));
  EXPECT_TRUE(Is(indices, {2, 3}, {1, 2, 3, 1, 2, 3}));
  EXPECT_TRUE(Fails(TopK(Counting({2}), 3).indices, "cannot take 3 of 2"));
}

TEST(Random, DrawsTensorFlowsNumbers) {
  constexpr int64_t kLarge = int64_t{1} << 40;
  EXPECT_TRUE(Is(RandomUniform({1, 2}, {3}, kFloat32), {0.84406042, 0.19204533, 0.99622321}));
  EXPECT_TRUE(Is(RandomUniform({1, 2}, {3}), {0.7524837538451801, 0.9697857725627486, 0.17592233912897481}));
  EXPECT_TRUE(Is(RandomNormal({1, 2}, {3}, kFloat32), {0.54411012, 0.20738031, 0.07356432}));
  EXPECT_TRUE(Is(RandomNormal({-1, 2}, {5}),
                 {1.513803974248294, 0.2419595173952236, 1.1138492168814784, -0.9331116265124975, 0.840304891247511}));
  EXPECT_TRUE(Is(RandomInt({1, 2}, {5}, -3, 9), {1, 2, 3, 0, 4}));
  EXPECT_TRUE(Is(RandomInt({kLarge, 2}, {3}, -3, kLarge), {193747861306, 738320890413, 545248392165}));
  const internal::Results key = ApplyOp("StatelessRandomGetKeyCounter", {{1, 2}});
  EXPECT_TRUE(Is(Op("StatelessRandomUniformFullIntV2", {{3}, key[0], key[1], 3}, {{"dtype", kInt32}}),
                 {1105988140, 1738052849, -335576002}));
}

TEST(Random, TruncatesAsTensorFlowDoes) {
  const auto draw = [](DType dtype) { return Op("StatelessTruncatedNormal", {{203}, {1, 2}}, {{"dtype", dtype}}); };
  EXPECT_TRUE(Is(Stack({draw(kFloat32)[-1], Sum(draw(kFloat32))}), {-1.1276115, 3.7889601}));
  EXPECT_TRUE(Is(Stack({draw(kFloat64)[-1], Sum(draw(kFloat64))}), {0.40672136656257973, -12.694253313541596}));
}

TEST(Random, RefusesWhatItCannotDraw) {
  EXPECT_TRUE(Fails(RandomUniform({1}, {3}), "two integers"));
  EXPECT_TRUE(Fails(RandomNormal({1, 2}, {3}, kInt32), "int32"));
  EXPECT_TRUE(Fails(RandomInt({1, 2}, {3}, 4, 4), "no integer"));
  const internal::Results key = ApplyOp("StatelessRandomGetKeyCounter", {{1, 2}});
  EXPECT_TRUE(Fails(Op("StatelessRandomUniformV2", {{3}, key[0], key[1], 2}), "algorithm 2"));
}

TEST(ConcatOffset, NeedsShapesThatCanBeJoined) {
  EXPECT_TRUE(Is(internal::ApplyOp("ConcatOffset", {1, {2, 3}, {2, 7}})[1], {0, 3}));
  EXPECT_TRUE(Fails(Op("ConcatOffset", {1, {2, 3}, {4, 7}}), "cannot join [2,3] and [4,7]"));
  EXPECT_TRUE(Fails(Op("ConcatOffset", {1, {2, 3}, {2, 7, 1}}), "cannot join"));
}

TEST(AddN, NeedsListsWhoseElementsFit) {
  const Tensor pairs = ReserveList(1, kFloat64, {2});
  const Tensor any = ReserveList(1, kFloat64, Shape::UnknownRank());
  EXPECT_TRUE(Is(GetItem(Op("AddN", {pairs, SetItem(any, 0, Counting({2}))}), 0), {1, 2}));
  EXPECT_TRUE(Fails(Op("AddN", {pairs, ReserveList(1, kFloat64, {})}), "shapes [2] and []"));
  EXPECT_TRUE(Fails(Op("AddN", {pairs, SetItem(any, 0, Counting({3}))}), "of shape [2]"));
  EXPECT_TRUE(Fails(Op("AddN", {SetItem(any, 0, Counting({3})), pairs}), "of shape [2]"));
}

TEST(Random, StatefulOpsMoveOn) {
  const auto draw = [] { return Op("RandomUniform", {{4}}, {{"dtype", kFloat64}}); };
  EXPECT_TRUE(IsScalar(All(draw() == draw()), 0));
}

}  // namespace
}  // namespace loopgrad::testing
