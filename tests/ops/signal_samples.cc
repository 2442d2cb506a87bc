// Samples of the ops on complex numbers and bits, of the decompositions, and of the ops on sparse and sorted data.

#include <string>
#include <utility>
#include <vector>

#include "tests/ops/samples.h"

namespace loopgrad::testing {
namespace {

using internal::Array;
using internal::Sizes;

Array Complexes(const Sizes& sizes) {
  Sizes parts = sizes;
  parts.push_back(2);
  return *Array::Copy(kComplex128, sizes, Uniform(parts).raw());
}

Array Longs(const Sizes& sizes, const std::vector<int64_t>& values) { return Array::FromInts(kInt64, sizes, values); }

void AddComplex(Samples& samples) {
  samples.push_back({"Complex", {Uniform({2, 3}), Uniform({3})}});
  for (const char* op : {"Real", "Imag", "Conj", "Angle", "ComplexAbs"}) samples.push_back({op, {Complexes({3})}});
  samples.push_back({"ConjugateTranspose", {Complexes({2, 3}), Ints({1, 0})}});
  for (const std::string op : {"FFT", "IFFT"}) {
    for (const char* axes : {"", "2D", "3D"}) samples.push_back({op + axes, {Complexes({2, 3, 4})}});
  }
  const std::pair<std::string, Array> lengths[] = {{"", Ints({4})}, {"2D", Ints({2, 5})}, {"3D", Ints({2, 3, 4})}};
  for (const auto& [axes, length] : lengths) {
    samples.push_back({"RFFT" + axes, {Uniform({2, 3, 5}), length}});
    samples.push_back({"IRFFT" + axes, {Complexes({2, 3, 3}), length}});
  }
}

void AddBits(Samples& samples) {
  const Array x = Ints({-7, 0, 5, 1 << 30});
  for (const char* op : {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"})
    samples.push_back({op, {x, Ints({2, -1, 40, 3})}});
  for (const char* op : {"Invert", "PopulationCount", "ToBool"}) samples.push_back({op, {x}});
  samples.push_back({"Bitcast", {Ints({0x3F800000, 0x40490FDB})}, {{"type", kFloat32}}});
  samples.push_back({"Bitcast", {x}, {{"type", kUInt8}}});
  samples.push_back({"NextAfter", {Uniform({3}), Uniform({3})}});
  const Array key = Array::FromInts(kUInt64, {1}, {7});
  const Array counter = Array::FromInts(kUInt64, {2}, {-2, 3});
  samples.push_back({"StatelessRandomGetKeyCounter", {Ints({1, 2})}});
  for (const char* op : {"StatelessRandomUniformV2", "StatelessRandomNormalV2", "StatelessTruncatedNormalV2"})
    samples.push_back({op, {Ints({9}), key, counter, Int(1)}, {{"dtype", kFloat64}}});
  samples.push_back({"StatelessRandomUniformIntV2", {Ints({9}), key, counter, Int(1), Int(-3), Int(50)}});
  samples.push_back({"StatelessRandomUniformFullIntV2", {Ints({9}), key, counter, Int(1)}, {{"dtype", kUInt32}}});
}

void AddMatrices(Samples& samples) {
  for (const Sizes& sizes : {Sizes{3, 2}, Sizes{2, 2, 3}}) {
    for (const char* op : {"Qr", "Svd"}) samples.push_back({op, {Uniform(sizes)}});
  }
  samples.push_back({"Svd", {Uniform({3, 2})}, {{"compute_uv", false}}});
  samples.push_back({"SelfAdjointEigV2", {Uniform({2, 3, 3})}});
  samples.push_back({"SelfAdjointEigV2", {Uniform({3, 3})}, {{"compute_v", false}}});
  samples.push_back(
      {"TridiagonalSolve", {Doubles({3, 4}, {2, -1, 3, 9, 0.1, 1, -0.3, 2, 9, 3, -2, 1}), Uniform({4, 2})}});
  samples.push_back(
      {"TridiagonalMatMul", {Uniform({2, 1, 3}), Uniform({2, 1, 3}), Uniform({2, 1, 3}), Uniform({2, 3, 2})}});
  const Array places = Longs({3, 2}, {0, 2, 1, 0, 0, 2});
  samples.push_back({"SparseTensorDenseMatMul", {places, Uniform({3}), Longs({2}, {2, 3}), Uniform({3, 2})}});
  samples.push_back({"SparseTensorDenseMatMul",
                     {places, Uniform({3}), Longs({2}, {2, 3}), Uniform({4, 2})},
                     {{"adjoint_a", true}, {"adjoint_b", true}}});
  samples.push_back({"Cross", {Uniform({2, 3}), Uniform({2, 3})}});
}

void AddSegments(Samples& samples) {
  const Array with_zeros = Doubles({5, 2}, {0, 2, 3, 0, -1, 0.5, 0, 0, 4, 1.5});
  samples.push_back({"UnsortedSegmentProd", {with_zeros, Ints({2, 0, -1, 2, 0}), Int(4)}});
  samples.push_back({"SegmentProd", {with_zeros, Ints({0, 0, 2, 2, 2})}});
  const Array indices = Ints({3, 0, 3, 1});
  const Array labels = Ints({0, 0, 2, 2});
  for (const std::string op : {"SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"}) {
    samples.push_back({op, {Uniform({4, 2}), indices, labels}});
    samples.push_back({op + "WithNumSegments", {Uniform({4, 2}), indices, labels, Int(4)}});
    for (const char* suffix : {"Grad", "GradV2"})
      samples.push_back({op + suffix, {Uniform({3, 2}), indices, labels, Int(5)}});
  }
}

void AddOrders(Samples& samples) {
  std::vector<double> steps;
  for (int i = 0; i < 21; ++i) steps.push_back(i - i % 2);
  for (const char* op : {"LowerBound", "UpperBound"}) {
    samples.push_back({op, {Doubles({2, 3}, {1, 2, 2, 0, 5, 6}), Doubles({2, 2}, {2, 0, 7, 5})}});
    samples.push_back({op, {Doubles({1, 21}, steps), Doubles({1, 5}, {-1, 4, 5, 20, 21})}});
  }
  samples.push_back({"TopKV2", {Uniform({2, 11}), Int(10)}});
  samples.push_back({"Unique", {Ints({4, 1, 4, 2, 1})}});
  samples.push_back({"Unique", {Uniform({3})}});
  samples.push_back({"UniqueWithCounts", {Ints({4, 1, 4, 2, 1})}});
  samples.push_back({"ListDiff", {Ints({4, 1, 4, 2, 9}), Ints({2, 3, 1})}});
  for (const bool flag : {false, true}) {
    samples.push_back({"CumulativeLogsumexp", {Uniform({3, 2}, -3, 3), Int(0)}, {{"reverse", flag}}});
  }
}

void AddBlocks(Samples& samples) {
  samples.push_back({"SpaceToBatchND", {Uniform({1, 3, 2, 2}), Ints({2, 1}), Ints({2, 2}, {1, 0, 0, 1})}});
  samples.push_back({"BatchToSpaceND", {Uniform({4, 2, 2}), Ints({2}), Ints({1, 2}, {1, 0})}});
  samples.push_back({"SpaceToDepth", {Uniform({1, 2, 4, 2})}, {{"block_size", int64_t{2}}}});
  samples.push_back({"DepthToSpace", {Uniform({1, 1, 2, 8})}, {{"block_size", int64_t{2}}}});
  samples.push_back({"Empty", {Ints({2, 3})}, {{"dtype", kFloat64}}});
  for (const char* op : {"InplaceUpdate", "InplaceAdd", "InplaceSub"})
    samples.push_back({op, {Uniform({3, 2}), Ints({2, 0}), Uniform({2, 2})}});
  samples.push_back(
      {"TensorStridedSliceUpdate", {Uniform({9, 10}), Ints({1, 1}), Ints({-1, -1}), Ints({1, 1}), Uniform({8})}});
  samples.push_back({"TensorStridedSliceUpdate", {Uniform({9, 2}), Ints({4}), Ints({5}), Ints({1}), Uniform({1, 2})}});
  samples.push_back({"TensorStridedSliceUpdate", {Uniform({4, 2}), Ints({3}), Ints({0}), Ints({-2}), Uniform({2})}});
  samples.push_back({"ParallelConcat", {Uniform({1, 2}), Uniform({1, 2})}, {{"shape", Shape{2, 2}}}});
  samples.push_back({"LSTMBlockCell",
                     {Uniform({2, 1}), Uniform({2, 2}), Uniform({2, 2}), Uniform({3, 8}), Uniform({2}), Uniform({2}),
                      Uniform({2}), Uniform({8})},
                     {{"use_peephole", true}}});
  samples.push_back({"GRUBlockCell",
                     {Uniform({2, 1}), Uniform({2, 2}), Uniform({3, 4}), Uniform({3, 2}), Uniform({4}), Uniform({2})}});
}

}  // namespace

void AddSignalSamples(Samples& samples) {
  AddComplex(samples);
  AddBits(samples);
  AddMatrices(samples);
  AddSegments(samples);
  AddOrders(samples);
  AddBlocks(samples);
}

}  // namespace loopgrad::testing
