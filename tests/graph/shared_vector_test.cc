// SharedVector against std::vector.

#include "loopgrad/graph/shared_vector.h"

#include <gtest/gtest.h>

#include <array>

#include "tests/random/dice.h"

namespace loopgrad::testing {
namespace {

using internal::SharedVector;

std::vector<int> Elements(const SharedVector<int>& vector) {
  std::vector<int> elements(vector.size());
  for (int64_t i = 0; i < vector.size(); ++i) elements[i] = vector[i];
  return elements;
}

TEST(SharedVector, KeepsCopiesApartThroughRandomChanges) {
  constexpr int kCopies = 3;
  std::array<SharedVector<int>, kCopies> vectors;
  std::array<std::vector<int>, kCopies> models;
  Dice dice(1);
  for (int step = 1; step <= 1500; ++step) {
    const int k = dice.Below(kCopies);
    if (dice.OneIn(5)) {
      const int source = dice.Below(kCopies);
      vectors[k] = vectors[source];
      models[k] = models[source];
    } else if (models[k].empty() || dice.OneIn(3)) {
      // Around the sizes at which the tree gains a level.
      const int size = dice.Pick({1, 16, 100, 256, 4096}) + dice.Pick({-1, 0, 1});
      vectors[k].Resize(size);
      models[k].resize(size);
    } else {
      for (const int64_t i : {int64_t{dice.Below(vectors[k].size())}, vectors[k].size() - 1}) {
        vectors[k].Mutable(i) = models[k][i] = step;
      }
    }
    for (int j = 0; j < kCopies; ++j) ASSERT_EQ(Elements(vectors[j]), models[j]) << "step " << step;
  }
}

TEST(SharedVector, CopiesFewElementsForAWriteAndFreesDroppedOnes) {
  const auto counted = std::make_shared<int>();
  SharedVector<std::shared_ptr<int>> vector;
  vector.Resize(1000);
  for (int64_t i = 0; i < vector.size(); ++i) vector.Mutable(i) = counted;
  {
    auto copy = vector;
    copy.Mutable(500) = nullptr;
    EXPECT_LT(counted.use_count(), 1100);
  }
  vector.Resize(20);
  EXPECT_EQ(counted.use_count(), 21);
}

}  // namespace
}  // namespace loopgrad::testing
