// Timing two ways to do one job against each other.
#ifndef LOOPGRAD_BENCHMARKS_FORMS_TIMING_H_
#define LOOPGRAD_BENCHMARKS_FORMS_TIMING_H_

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "loopgrad/loopgrad.h"

namespace loopgrad::benchmarks {

using Tensors = std::vector<Tensor>;
using Program = std::function<Tensors(const Tensors&)>;

// Seeded, between -1 and 1.
Tensor Numbers(const std::vector<int64_t>& sizes, DType dtype = kFloat64);

// The gradients of `loss`, and then itself.
Tensors WithGradients(const Tensor& loss, const Tensors& xs);

// A call of `program` on `inputs`, compiled beforehand. A failure ends the process.
std::function<void()> Compiled(const Program& program, const Tensors& inputs, const SessionOptions& options = {});

// Of the calls in a fifth of a second.
double LeastSeconds(const std::function<void()>& call);

// Takes turns between the two, and prints the least time of each, and that of `ours` over that of `other`.
void PrintRatio(std::string_view title, const std::function<void()>& ours, const std::function<void()>& other);

}  // namespace loopgrad::benchmarks

#endif  // LOOPGRAD_BENCHMARKS_FORMS_TIMING_H_
