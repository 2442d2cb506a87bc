#include "tests/ops/samples.h"

#include <random>

namespace loopgrad::testing {

using internal::Array;
using internal::Sizes;

// Each family's file defines one of these.
void AddMathSamples(Samples& samples);
void AddArraySamples(Samples& samples);
void AddNetworkSamples(Samples& samples);
void AddSignalSamples(Samples& samples);

Array Uniform(const Sizes& sizes, double low, double high) {
  static std::mt19937_64 generator(1);
  Array array = *Array::Allocate(kFloat64, sizes);
  for (double& value : array.flat<double>()) value = std::uniform_real_distribution(low, high)(generator);
  return array;
}

Array Doubles(const Sizes& sizes, const std::vector<double>& values) {
  return *Array::Copy(kFloat64, sizes, values.data());
}

Array Int(int64_t value) { return Array::FromInts(kInt32, {}, {value}); }

Array Ints(const std::vector<int64_t>& values) { return Ints({std::ssize(values)}, values); }

Array Ints(const Sizes& sizes, const std::vector<int64_t>& values) { return Array::FromInts(kInt32, sizes, values); }

Array Bools(const Sizes& sizes, const std::vector<int64_t>& values) { return Array::FromInts(kBool, sizes, values); }

Samples AllSamples() {
  Samples samples;
  AddMathSamples(samples);
  AddArraySamples(samples);
  AddNetworkSamples(samples);
  AddSignalSamples(samples);
  return samples;
}

}  // namespace loopgrad::testing
