// Inputs for every op, on which op_table_test checks derivatives against finite differences and native code
// against kernels. Each family has a file of them.

#ifndef LOOPGRAD_TESTS_OPS_SAMPLES_H_
#define LOOPGRAD_TESTS_OPS_SAMPLES_H_

#include <string>
#include <vector>

#include "loopgrad/graph/attrs.h"

namespace loopgrad::testing {

// One application of an op. Float inputs are float64, lie away from kinks and poles, and are also tried as float32.
// Integer and bool inputs become constants.
struct Sample {
  std::string op;
  std::vector<internal::Array> inputs;
  internal::Attrs attrs;
  // Whether the first input stands for symmetric matrices, and so must be perturbed symmetrically.
  bool symmetric = false;
  // A float input that holds whole numbers, and so must not be perturbed; or -1.
  int held_input = -1;
};

using Samples = std::vector<Sample>;

// Seeded, distinct numbers between `low` and `high`; each call gives others.
internal::Array Uniform(const internal::Sizes& sizes, double low = -1, double high = 1);
internal::Array Doubles(const internal::Sizes& sizes, const std::vector<double>& values);
// An int32 scalar, vector or tensor.
internal::Array Int(int64_t value);
internal::Array Ints(const std::vector<int64_t>& values);
internal::Array Ints(const internal::Sizes& sizes, const std::vector<int64_t>& values);
internal::Array Bools(const internal::Sizes& sizes, const std::vector<int64_t>& values);

// Those of every family.
Samples AllSamples();

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_OPS_SAMPLES_H_
