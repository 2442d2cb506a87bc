// Samples of the ops that shape, make, slice, join, index and draw tensors.

#include "tests/ops/samples.h"

namespace loopgrad::testing {
namespace {

using internal::Array;
using internal::Attrs;

Array Longs(const internal::Sizes& sizes, const std::vector<int64_t>& values) {
  return Array::FromInts(kInt64, sizes, values);
}

Attrs::Entry Number(const char* name, int64_t value) { return {name, value}; }

Samples CopySamples() {
  return {
      {"Identity", {Uniform({2})}},
      {"IdentityN", {Uniform({2}), Int(1), Uniform({})}},
      {"PlaceholderWithDefault", {Uniform({2})}, {{"shape", Shape{kUnknownDim}}}},
      {"ZerosLike", {Uniform({2, 3})}},
      {"AddN", {Uniform({2, 3})}},
      {"AddN", {Uniform({3}), Uniform({3}), Uniform({3})}},
      {"StopGradient", {Uniform({2})}},
      {"PreventGradient", {Uniform({2})}},
  };
}

Samples ShapeSamples() {
  return {
      {"Shape", {Uniform({2, 3})}},
      {"Shape", {Uniform({})}, {{"out_type", kInt64}}},
      {"ShapeN", {Uniform({2, 3}), Uniform({4})}},
      {"Size", {Uniform({2, 3})}},
      {"Rank", {Uniform({2, 3})}},
      {"Reshape", {Uniform({2, 6}), Ints({3, -1, 2})}},
      {"Reshape", {Uniform({0, 3}), Ints({0, -1})}},
      {"ExpandDims", {Uniform({2, 3}), Int(-2)}},
      {"Squeeze", {Uniform({1, 3, 1})}},
      {"Squeeze", {Uniform({1, 3, 1})}, {{"squeeze_dims", std::vector<int64_t>{-1}}}},
      {"EnsureShape", {Uniform({2, 3})}, {{"shape", Shape{kUnknownDim, 3}}}},
      {"BroadcastTo", {Uniform({3, 1}), Ints({2, 3, 4})}},
      {"BroadcastTo", {Uniform({}), Ints({0, 2})}},
      {"BroadcastArgs", {Ints({3, 1}), Ints({2, 1, 4})}},
      {"BroadcastGradientArgs", {Ints({3, 1}), Ints({2, 1, 4})}},
      {"Tile", {Uniform({2, 3}), Ints({2, 3})}},
      {"Tile", {Uniform({2, 3}), Longs({2}, {1, 0})}},
      {"Fill", {Ints({2, 3}), Uniform({})}},
      {"Range", {Int(7), Int(-2), Int(-3)}},
      {"Range", {Doubles({}, {0.25}), Doubles({}, {2}), Doubles({}, {0.5})}},
      {"LinSpace", {Uniform({}), Uniform({}), Int(5)}},
      {"LinSpace", {Uniform({}), Uniform({}), Int(1)}},
      {"OneHot", {Ints({2, -1, 0}), Int(3), Uniform({}), Uniform({})}},
      {"OneHot", {Longs({2, 2}, {0, 1, 2, 7}), Int(3), Uniform({}), Uniform({})}, {Number("axis", 1)}},
  };
}

Samples ReorderingSamples() {
  return {
      {"Transpose", {Uniform({2, 3, 4}), Ints({1, 2, 0})}},
      {"Transpose", {Uniform({2, 3}), Ints({-1, 0})}},
      {"InvertPermutation", {Ints({2, 0, 1})}},
      {"ReverseV2", {Uniform({2, 3, 2}), Ints({0, -2})}},
      {"Roll", {Uniform({5}), Int(-7), Int(0)}},
      {"Roll", {Uniform({3, 4}), Ints({1, 2, 1}), Ints({0, -1, 1})}},
      {"ReverseSequence", {Uniform({3, 4}), Longs({3}, {4, 0, 2})}, {Number("seq_dim", 1)}},
      {"ReverseSequence", {Uniform({3, 2, 2}), Ints({2, 3})}, {Number("seq_dim", 0), Number("batch_dim", 2)}},
  };
}

Samples SlicingSamples() {
  return {
      {"StridedSlice", {Uniform({4, 5}), Ints({1, -1}), Ints({9, 0}), Ints({2, -2})}},
      {"StridedSlice", {Uniform({4, 3}), Ints({-2}), Ints({0}), Ints({1})}, {Number("shrink_axis_mask", 1)}},
      {"StridedSlice",
       {Uniform({3, 4}), Ints({0, 2}), Ints({0, 3}), Ints({-1, 1})},
       {Number("begin_mask", 1), Number("end_mask", 1), Number("shrink_axis_mask", 2)}},
      {"StridedSlice",
       {Uniform({2, 3, 4}), Ints({0, 0, 1}), Ints({0, 0, 3}), Ints({1, 1, 1})},
       {Number("new_axis_mask", 1), Number("ellipsis_mask", 2)}},
      {"StridedSlice", {Uniform({4}), Ints({3}), Ints({1}), Ints({1})}},
      {"StridedSliceGrad", {Ints({4, 5}), Ints({1, -1}), Ints({9, 0}), Ints({2, -2}), Uniform({2, 2})}},
      {"StridedSliceGrad",
       {Ints({4, 3}), Ints({-2}), Ints({0}), Ints({1}), Uniform({3})},
       {Number("shrink_axis_mask", 1)}},
      {"Slice", {Uniform({4, 5}), Ints({1, 2}), Ints({2, -1})}},
      {"Slice", {Uniform({4, 2}), Ints({4, 0}), Ints({0, 2})}},
  };
}

Samples JoiningSamples() {
  Samples samples = {
      {"ConcatV2", {Uniform({2, 1}), Uniform({2, 0}), Uniform({2, 3}), Int(-1)}},
      {"ConcatV2", {Uniform({1, 3}), Uniform({2, 3}), Int(0)}},
      {"Concat", {Int(1), Uniform({2, 1}), Uniform({2, 3})}},
      {"ConcatOffset", {Int(-1), Ints({2, 1}), Ints({2, 3}), Ints({2, 2})}},
      {"Pack", {Uniform({})}},
      {"Pack", {Uniform({2, 3}), Uniform({2, 3})}, {Number("axis", -2)}},
      {"Unpack", {Uniform({2, 3})}, {Number("num", 3), Number("axis", -1)}},
      {"Split", {Int(1), Uniform({2, 6})}, {Number("num_split", 3)}},
      {"Split", {Int(0), Uniform({2})}, {Number("num_split", 1)}},
      {"SplitV", {Uniform({5, 2}), Ints({1, -1, 0}), Int(-2)}, {Number("num_split", 3)}},
      {"Pad", {Uniform({2, 3}), Ints({2, 2}, {1, 0, 2, 1})}},
      {"PadV2", {Uniform({2, 3}), Ints({2, 2}, {0, 2, 1, 1}), Uniform({})}},
  };
  for (const std::string mode : {"REFLECT", "SYMMETRIC"}) {
    samples.push_back({"MirrorPad", {Uniform({3, 3}), Ints({2, 2}, {2, 1, 0, 2})}, {{"mode", mode}}});
    samples.push_back({"MirrorPadGrad", {Uniform({6, 5}), Ints({2, 2}, {2, 1, 0, 2})}, {{"mode", mode}}});
  }
  return samples;
}

Samples IndexingSamples() {
  Samples samples = {
      {"GatherV2", {Uniform({4, 3}), Int(2), Int(0)}},
      {"GatherV2", {Uniform({4}), Ints({2, 2}, {3, 0, 3, 1}), Int(0)}},
      {"GatherV2", {Uniform({2, 4, 2}), Longs({3}, {3, 0, 3}), Int(-2)}},
      {"GatherV2", {Uniform({2, 3}), Int(1), Int(1)}},
      {"GatherV2", {Uniform({2, 1, 3, 2}), Ints({2, 2}, {2, 0, 2, 1}), Int(2)}},
      {"GatherV2", {Uniform({2, 9}), Ints({7, 7}), Int(1)}},
      {"GatherV2", {Uniform({2, 3}), Ints({2, 0}), Int(1)}, {Number("batch_dims", 1)}},
      {"GatherV2", {Uniform({2, 2, 3}), Ints({2, 2}, {2, 2, 0, 1}), Int(2)}, {Number("batch_dims", -1)}},
      {"Gather", {Uniform({4, 2}), Ints({3, 3, 0})}},
      {"GatherNd", {Uniform({3, 4}), Ints({2, 1})}},
      {"GatherNd", {Uniform({3, 2, 2}), Ints({3, 2}, {2, 1, 0, 0, 2, 1})}},
      {"ScatterNd", {Ints({3, 1}, {2, 0, 2}), Uniform({3, 2}), Ints({4, 2})}},
      {"Where", {Bools({2, 3}, {1, 0, 0, 1, 1, 0})}},
      {"TopKV2", {Uniform({2, 5}), Int(3)}},
      {"TopKV2", {Uniform({4}), Int(1)}, {{"index_type", kInt64}}},
      {"DynamicStitch", {Ints({0, 3}), Int(3), Uniform({2, 2}), Uniform({2})}},
      {"DynamicPartition", {Uniform({4, 2}), Ints({2, 0, 2, 0})}, {Number("num_partitions", 3)}},
  };
  for (const std::string how : {"Add", "Sub", "Update", "Min", "Max"}) {
    samples.push_back({"TensorScatter" + how, {Uniform({4, 2}), Ints({3, 1}, {2, 0, 2}), Uniform({3, 2})}});
    samples.push_back({"TensorScatter" + how, {Uniform({2, 3}), Longs({2, 2}, {1, 2, 0, 1}), Uniform({2})}});
  }
  for (const std::string how : {"Sum", "Mean", "Max", "Min"}) {
    samples.push_back({"Segment" + how, {Uniform({4, 2}), Ints({0, 0, 2, 3})}});
    if (how == "Mean") continue;
    samples.push_back({"UnsortedSegment" + how, {Uniform({2, 2, 2}), Ints({2, 2}, {1, -1, 0, 1}), Int(2)}});
  }
  return samples;
}

Samples RandomSamples() {
  return {
      {"StatelessRandomUniform", {Ints({2, 3}), Ints({1, 2})}, {{"dtype", kFloat64}}},
      {"StatelessRandomNormal", {Ints({5}), Ints({1, 2})}},
      {"StatelessTruncatedNormal", {Ints({203}), Ints({1, 2})}},
      {"StatelessRandomUniformInt", {Ints({5}), Ints({1, 2}), Int(-3), Int(9)}},
      {"StatelessRandomUniformFullInt", {Ints({3}), Ints({1, 2})}, {{"dtype", kInt64}}},
  };
}

}  // namespace

void AddArraySamples(Samples& samples) {
  for (const Samples& family : {CopySamples(), ShapeSamples(), ReorderingSamples(), SlicingSamples(), JoiningSamples(),
                                IndexingSamples(), RandomSamples()}) {
    samples.insert(samples.end(), family.begin(), family.end());
  }
}

}  // namespace loopgrad::testing
