// Checking the code that takes its sizes at run time.
#ifndef LOOPGRAD_TESTS_SUPPORT_ANY_SIZES_H_
#define LOOPGRAD_TESTS_SUPPORT_ANY_SIZES_H_

#include "tests/support/trial.h"

namespace loopgrad::testing {

// `program`, followed by the gradient of its float64 results by its float64 inputs.
Program WithGradients(Program program);

// Takes the sizes of `inputs` at run time: all above 1, and then each by itself. Fails unless the code that allows that
// gives what the interpreter does.
absl::Status CheckRunTimeSizes(const Program& program, const Tensors& inputs);

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_SUPPORT_ANY_SIZES_H_
