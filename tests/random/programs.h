// Random nests of loops, branches and calls.

#ifndef LOOPGRAD_TESTS_RANDOM_PROGRAMS_H_
#define LOOPGRAD_TESTS_RANDOM_PROGRAMS_H_

#include <cstdint>
#include <vector>

#include "tests/support/trial.h"

namespace loopgrad::testing {

struct RandomProgram {
  Program program;
  Tensors inputs;
  Declared declared;
};

// A program that is to be mapped writes no variable, and mostly has small tensors.
enum class Use : uint8_t { kAlone, kMapped };

// The same seed gives the same program. Its last input is a count of trips, and the others are floats.
RandomProgram MakeRandomProgram(uint64_t seed, Use use = Use::kAlone);

// Those of the environment's LOOPGRAD_SEEDS, else of `range`: from the first up to but without the last, as in "0-40".
// A malformed range has none, which GoogleTest reports as a failure.
std::vector<int> Seeds(const char* range);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_RANDOM_PROGRAMS_H_
