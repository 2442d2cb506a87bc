#include "loopgrad/ops/state/philox.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace loopgrad::internal {
namespace {

uint32_t Low(uint64_t bits) { return static_cast<uint32_t>(bits); }
uint32_t High(uint64_t bits) { return static_cast<uint32_t>(bits >> 32); }
uint64_t Joined(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

}  // namespace

Philox Philox::FromSeed(uint64_t first, uint64_t second) {
  const Block mixed = Philox(kSeedKey, {first, second}).NextBlock();
  return {Joined(mixed[0], mixed[1]), {0, Joined(mixed[2], mixed[3])}};
}

Philox::Block Philox::NextBlock() {
  Block block = {Low(counter_[0]), High(counter_[0]), Low(counter_[1]), High(counter_[1])};
  std::array<uint32_t, 2> key = {Low(key_), High(key_)};
  for (int round = 0; round < kRounds; ++round) {
    const uint64_t first = kMultipliers[0] * block[0];
    const uint64_t second = kMultipliers[1] * block[2];
    block = {High(second) ^ block[1] ^ key[0], Low(second), High(first) ^ block[3] ^ key[1], Low(first)};
    key = {key[0] + kKeySteps[0], key[1] + kKeySteps[1]};
  }
  Skip(1);
  return block;
}

void Philox::Skip(uint64_t blocks) {
  counter_[0] += blocks;
  if (counter_[0] < blocks) ++counter_[1];
}

uint32_t Philox::NextWord() {
  if (used_ == block_.size()) {
    block_ = NextBlock();
    used_ = 0;
  }
  return block_[used_++];
}

// As many bits as the mantissa has, as a fraction.
template <typename T>
T Philox::NextUniform() {
  if constexpr (std::same_as<T, float>) {
    return static_cast<float>(NextWord() & 0x7FFFFF) * 0x1p-23F;
  } else {
    const uint32_t high = NextWord() & 0xFFFFF;
    return static_cast<double>(Joined(NextWord(), high)) * 0x1p-52;
  }
}

template <typename T>
std::array<T, 2> Philox::NextNormals() {
  const T radius = std::sqrt(-2 * std::log(std::max(NextUniform<T>(), static_cast<T>(kLeastUniform))));
  const auto angle = static_cast<T>(2 * std::numbers::pi * NextUniform<T>());
  return {radius * std::sin(angle), radius * std::cos(angle)};
}

void Philox::FillUniform(Array& result) {
  DispatchFloat(result.dtype(), [&]<typename T> {
    for (T& value : result.flat<T>()) value = this->NextUniform<T>();
  });
}

void Philox::FillNormal(Array& result) {
  DispatchFloat(result.dtype(), [&]<typename T> {
    const absl::Span<T> values = result.flat<T>();
    for (size_t i = 0; i < values.size(); i += 2)
      std::copy_n(this->NextNormals<T>().begin(), std::min<size_t>(2, values.size() - i), &values[i]);
  });
}

void Philox::FillTruncatedNormal(Array& result) {
  DispatchFloat(result.dtype(), [&]<typename T> {
    constexpr size_t kPerBlock = sizeof(Block) / sizeof(T);
    for (absl::Span<T> rest = result.flat<T>(); !rest.empty(); Skip(kPerBlock * kWordsPerTruncated / block_.size())) {
      Philox own = *this;
      for (size_t wanted = std::min(kPerBlock, rest.size()); wanted > 0;) {
        for (const T candidate : own.NextNormals<T>()) {
          if (wanted == 0 || std::abs(candidate) >= kTruncation) continue;
          rest.front() = candidate;
          rest.remove_prefix(1);
          --wanted;
        }
      }
    }
  });
}

void Philox::FillIntegers(int64_t low, uint64_t count, Array& result) {
  DispatchInteger(result.dtype(), [&]<typename T> {
    for (T& value : result.flat<T>()) {
      const uint32_t word = NextWord();
      const uint64_t bits = Joined(word, sizeof(T) > sizeof(word) ? NextWord() : 0);
      value = static_cast<T>(static_cast<uint64_t>(low) + (count == 0 ? bits : bits % count));
    }
  });
}

}  // namespace loopgrad::internal
