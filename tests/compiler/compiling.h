// Compiling a test's program for a chosen CPU.
#ifndef LOOPGRAD_TESTS_COMPILER_COMPILING_H_
#define LOOPGRAD_TESTS_COMPILER_COMPILING_H_

#include <string>
#include <string_view>

#include "loopgrad/compiler/native_engine.h"
#include "loopgrad/loopgrad.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {

// The machine's own, and the oldest that it can stand in for, which has no AVX and no fused multiply-add.
#if defined(__x86_64__)
inline constexpr const char* kCpus[] = {"", "x86-64"};
#else
inline constexpr const char* kCpus[] = {""};
#endif

// Seeded numbers between -1 and 1.
Tensor Noise(const std::vector<int64_t>& sizes, DType dtype = kFloat64);

// `program` for inputs like `inputs`, as the engines get it.
internal::Function Traced(const Program& program, const Tensors& inputs);
internal::Function Optimized(const Program& program, const Tensors& inputs);

// The lines of its plan that are inside loops and start with `word`.
Names InLoops(const Program& program, const Tensors& inputs, std::string_view word, const char* cpu = "");

// It keeps subnormal numbers, as eager ops do.
absl::StatusOr<Tensors> RunNatively(const Program& program, const Tensors& inputs, const std::string& cpu = "");

// In a new session of `engine`.
absl::StatusOr<Tensors> RunOn(Engine engine, const Program& program, const Tensors& inputs);

// Fails unless native code for every CPU gives what the program gives when it runs at once.
absl::Status AgreesWithKernels(const Program& program, const Tensors& inputs);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_COMPILER_COMPILING_H_
