// Calls code that was compiled ahead of time, and links nothing else of loopgrad's.

#include <array>
#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "tests/compiler/linked/changes.h"
#include "tests/compiler/linked/powers.h"
#include "tests/compiler/linked/spectrum.h"
#include "tests/compiler/linked/windowed.h"

int Twice(const double* x, int64_t size, double* y, int64_t /*result_size*/) {
  for (int64_t i = 0; i < size; ++i) y[i] = 2 * x[i];
  return std::isnan(x[0]) || x[0] == 0 ? 1 : 0;
}

namespace {

void ExpectClosedForm(int32_t trips) {
  std::array<double, 100> x = {};
  for (size_t i = 0; i < x.size(); ++i) x[i] = 0.95 + 0.001 * static_cast<double>(i);
  double y = 0;
  std::array<double, 100> slope = {};
  ASSERT_EQ(powers(x.data(), &trips, &y, slope.data()), 0);
  for (size_t i = 0; i < x.size(); ++i) {
    const auto weight = static_cast<double>(i);
    const double power = std::pow(x[i], trips + 1);
    y -= weight * std::atan(power);
    ASSERT_NEAR(slope[i], weight * (trips + 1) * power / x[i] / (1 + power * power), 1e-8);
  }
  EXPECT_NEAR(y, 0, 1e-9);
}

TEST(AheadOfTime, IsRightOnSeveralThreadsAtOnce) {
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int trips = 0; trips < 500; trips += 7) ExpectClosedForm(trips);
    });
  }
}

TEST(AheadOfTime, KeepsAnUnusedInfinityOutOfTheGradient) {
  std::array<double, 100> x = {};
  x.fill(1);
  x[0] = 1e200;  // Its weight is zero.
  const int32_t trips = 3;
  double y = 0;
  std::array<double, 100> slope = {};
  ASSERT_EQ(powers(x.data(), &trips, &y, slope.data()), 0);
  EXPECT_EQ(slope[0], 0);
  EXPECT_EQ(slope[1], 2);
}

TEST(AheadOfTime, TakesSizesAndVariables) {
  double total = 0;
  double expected = 0;
  for (const int64_t n : {2, 100'000, 37}) {
    std::vector<double> x(n);
    std::iota(x.begin(), x.end(), 1);
    expected = std::accumulate(x.begin(), x.end(), expected);
    std::vector<double> differences(n - 1);
    ASSERT_EQ(changes(n, x.data(), differences.data(), &total), 0);
    EXPECT_EQ(total, expected);
    EXPECT_THAT(differences, ::testing::Each(expected));
  }
  for (const int64_t n : {int64_t{1}, int64_t{-1}, int64_t{1} << 40}) {
    EXPECT_STREQ(changes_error(changes(n, nullptr, nullptr, &total)), "a size is out of its range");
  }
}

TEST(AheadOfTime, CallsRoutinesAndTheCallersFunction) {
  std::array<double, 4> matrix = {2, 1, 1, 2};
  std::array<double, 4> pairs = {};
  ASSERT_EQ(spectrum(matrix.data(), pairs.data()), 0);
  EXPECT_THAT(pairs, testing::Pointwise(testing::DoubleNear(1e-12), {-8.0, 0.0, -4.0, 0.0}));
  matrix = {};
  EXPECT_THAT(spectrum_error(spectrum(matrix.data(), pairs.data())), testing::HasSubstr("Twice"));
}

TEST(AheadOfTime, TakesWindowsThatAreWholeAndNeeded) {
  const std::array<double, 5> x = {1, 2, 4, 8, 16};
  double sum = 0;
  for (const int32_t start : {1, -4}) {
    ASSERT_EQ(windowed(std::ssize(x), x.data(), &start, &sum), 0);
    EXPECT_EQ(sum, (1 + 2) * (2 + 4 + 8));
  }
  const int32_t late = 3;
  EXPECT_THAT(windowed_error(windowed(std::ssize(x), x.data(), &late, &sum)), testing::HasSubstr("wholly inside"));
}

TEST(AheadOfTime, NamesAFailureAndGoesOn) {
  const std::array<double, 100> x = {};
  const int32_t trips = 2000;
  double y = 0;
  std::array<double, 100> slope = {};
  EXPECT_THAT(powers_error(powers(x.data(), &trips, &y, slope.data())),
              testing::ContainsRegex("Assert.*assertion failed: too many trips"));
  ExpectClosedForm(3);
}

}  // namespace
