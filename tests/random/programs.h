// Random nests of loops, branches and calls.

#ifndef LOOPGRAD_TESTS_RANDOM_PROGRAMS_H_
#define LOOPGRAD_TESTS_RANDOM_PROGRAMS_H_

#include <cstdint>

#include "tests/support/trial.h"

namespace loopgrad::testing {

struct RandomProgram {
  Program program;
  Tensors inputs;
  Declared declared;
};

// The same seed gives the same program.
RandomProgram MakeRandomProgram(uint64_t seed);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_RANDOM_PROGRAMS_H_
