// Functions of each lane of a vector of doubles.
#pragma once

#include <cmath>
#include <cstdint>

#include "benchmarks/harness/lanes.h"

inline Lanes Min(Lanes a, Lanes b) { return a < b ? a : b; }
inline Lanes Max(Lanes a, Lanes b) { return a > b ? a : b; }

inline Lanes Sqrt(Lanes x) {
  Lanes root;
  for (int i = 0; i < kLanes; ++i) root[i] = std::sqrt(x[i]);
  return root;
}

// exp for x below 709: a power of two times a Taylor polynomial of the rest.
inline Lanes Exp(Lanes x) {
  using Bits = uint64_t __attribute__((vector_size(sizeof(Lanes))));
  constexpr double kRound = 0x1.8p52;
  x = x < -700 ? -700 : x;
  const Lanes rounded = x * M_LOG2E + kRound;
  const Lanes rest = x - (rounded - kRound) * M_LN2;
  double coefficient = 1. / 39916800;
  Lanes sum = coefficient - Lanes{};
#pragma GCC unroll 11
  for (int k = 11; k > 0; --k) sum = sum * rest + (coefficient *= k);
  return Lanes(Bits(sum) + (Bits(rounded) << 52));
}
