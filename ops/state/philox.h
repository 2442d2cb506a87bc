// The Philox 4x32-10 generator (Salmon et al., 2011), and the ways in which TensorFlow turns its bits into numbers.

#ifndef LOOPGRAD_OPS_STATE_PHILOX_H_
#define LOOPGRAD_OPS_STATE_PHILOX_H_

#include <array>
#include <cstdint>

#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

// A stream of random bits, each block of which is a function of the key and its own number alone.
class Philox {
 public:
  // A 128-bit block number, low half first.
  using Counter = std::array<uint64_t, 2>;

  static constexpr int kRounds = 10;
  static constexpr std::array<uint64_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
  static constexpr std::array<uint32_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

  // TensorFlow's key for scrambling seeds, and its floor under the logarithm of the Box-Muller transform.
  static constexpr uint64_t kSeedKey = 0x02461E293EC8F720;
  static constexpr double kLeastUniform = 1e-7;

  // Each block's worth of truncated numbers has a stretch of the stream to itself, with so many words for each number.
  static constexpr int64_t kWordsPerTruncated = 256;
  static constexpr double kTruncation = 2;

  Philox(uint64_t key, Counter counter) : key_(key), counter_(counter) {}
  // The stream of a stateless op's seed. The seed is scrambled, so that neighbouring seeds are unrelated.
  static Philox FromSeed(uint64_t first, uint64_t second);

  uint64_t key() const { return key_; }
  const Counter& counter() const { return counter_; }

  // Each overwrites `result`. These are for floats: in [0, 1), of mean 0 and variance 1, and those of the latter
  // that are smaller than kTruncation.
  void FillUniform(Array& result);
  void FillNormal(Array& result);
  void FillTruncatedNormal(Array& result);
  // For integers: `low` and the `count - 1` after it. A `count` of 0 stands for all.
  void FillIntegers(int64_t low, uint64_t count, Array& result);

 private:
  using Block = std::array<uint32_t, 4>;

  Block NextBlock();
  uint32_t NextWord();
  template <typename T>
  T NextUniform();
  template <typename T>
  std::array<T, 2> NextNormals();
  void Skip(uint64_t blocks);

  uint64_t key_;
  Counter counter_;
  Block block_{};
  size_t used_ = block_.size();
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_STATE_PHILOX_H_
