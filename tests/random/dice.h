// Seeded choices.

#ifndef LOOPGRAD_TESTS_RANDOM_DICE_H_
#define LOOPGRAD_TESTS_RANDOM_DICE_H_

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

namespace loopgrad::testing {

// It avoids the standard distributions, which differ between libraries.
class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}

  // From 0 up to but without `count`.
  int Below(int64_t count) { return static_cast<int>(generator_() % count); }
  bool OneIn(int count) { return Below(count) == 0; }
  // Between -1 and 1.
  double Number() { return static_cast<double>(generator_() >> 11) * 0x1p-52 - 1; }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(std::ssize(choices))];
  }

 private:
  std::mt19937_64 generator_;
};

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_RANDOM_DICE_H_
