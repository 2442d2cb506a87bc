// Checks the derivatives of random programs. To try other seeds, and see the program of each that fails:
//
//   bazel test //tests/random:random_programs_test --test_env=LOOPGRAD_SEEDS=1000-3000 --test_timeout=9999

#include <gtest/gtest.h>

#include <iostream>

#include "loopgrad/loopgrad.h"
#include "tests/random/programs.h"
#include "tests/support/any_sizes.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

class RandomPrograms : public ::testing::TestWithParam<int> {
 protected:
  void TearDown() override {
    if (HasFailure()) std::cerr << ToString(TraceProgram(random_.program, random_.inputs, random_.declared));
  }

  const RandomProgram random_ = MakeRandomProgram(GetParam());
};

TEST_P(RandomPrograms, HaveTheRightDerivatives) {
  Trial trial(random_.program, random_.inputs, random_.declared);
  ASSERT_TRUE(Succeeds(trial.CheckReverseMode()));
  EXPECT_TRUE(Succeeds(trial.CheckForwardMode()));
  EXPECT_TRUE(Succeeds(trial.CheckSecondOrder(/*reload=*/GetParam() % 2 == 1)));
  EXPECT_TRUE(Succeeds(trial.CheckWithOptions({.tape = TapePolicy::kSmallest})));
  EXPECT_TRUE(Succeeds(trial.CheckWithOptions({.checkpoints = 1 + GetParam() % 3})));
  EXPECT_TRUE(Succeeds(trial.CheckReloaded()));
  EXPECT_TRUE(Succeeds(trial.CheckWithoutPasses()));
  EXPECT_TRUE(Succeeds(trial.CheckWithFedConstants()));
}

TEST_P(RandomPrograms, AreRightWithSizesAtRunTime) {
  EXPECT_TRUE(Succeeds(CheckRunTimeSizes(WithGradients(random_.program), random_.inputs)));
}

INSTANTIATE_TEST_SUITE_P(, RandomPrograms, ::testing::ValuesIn(Seeds("0-40")), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace loopgrad::testing
