// The host's widest vector of doubles, for hand.cc files that do without Eigen.
#pragma once

#include <cstring>

#if defined(__AVX512F__)
inline constexpr int kLanes = 8;
#elif defined(__AVX__)
inline constexpr int kLanes = 4;
#else
inline constexpr int kLanes = 2;
#endif

using Lanes = double __attribute__((vector_size(kLanes * sizeof(double))));

inline Lanes Load(const double* from) {
  Lanes lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

inline void Store(double* to, Lanes lanes) { std::memcpy(to, &lanes, sizeof lanes); }

inline void AddTo(double* to, Lanes lanes) { Store(to, Load(to) + lanes); }

inline double Sum(Lanes lanes) {
  double sum = lanes[0];
  for (int i = 1; i < kLanes; ++i) sum += lanes[i];
  return sum;
}
