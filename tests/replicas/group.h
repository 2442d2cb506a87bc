// Tests that run with 1 to 4 replicas as threads, and once under mpirun with as many as it starts.

#ifndef TESTS_REPLICAS_GROUP_H_
#define TESTS_REPLICAS_GROUP_H_

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <vector>

#include "loopgrad/loopgrad.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {

inline auto GroupSizes(int least = 1) {
  const char* ranks = std::getenv("OMPI_COMM_WORLD_SIZE");
  return ranks ? ::testing::Range(std::atoi(ranks), std::atoi(ranks) + 1) : ::testing::Range(least, 5);
}

class Group : public ::testing::TestWithParam<int> {
 protected:
  // For checks that are all expectations.
  void OnEach(const std::function<void(const Replica&)>& check) {
    EXPECT_TRUE(Succeeds(replicas_.Run([&](const Replica& replica) {
      check(replica);
      return absl::OkStatus();
    })));
  }

  Replicas replicas_{GetParam()};
};

}  // namespace loopgrad::testing

#endif  // TESTS_REPLICAS_GROUP_H_
