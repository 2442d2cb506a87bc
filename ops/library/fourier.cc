// Stockham's form of the fast Fourier transform, on separate real and imaginary parts, so that each pass is a plain
// loop over vectors. Eigen's takes one complex number at a time, and several times as long.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <new>
#include <numbers>
#include <utility>
#include <vector>

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/library/library.h"

namespace loopgrad::internal {
namespace {

// Unlike those of std::complex, its products make no tests for NaNs, which would keep loops from being vectorised.
struct Number {
  double re = 0;
  double im = 0;

  friend Number operator+(Number a, Number b) { return {a.re + b.re, a.im + b.im}; }
  friend Number operator-(Number a, Number b) { return {a.re - b.re, a.im - b.im}; }
  friend Number operator*(Number a, Number b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
  friend Number operator*(double a, Number b) { return {a * b.re, a * b.im}; }
};

Number Conjugate(Number z) { return {z.re, -z.im}; }
Number TimesMinusI(Number z) { return {z.im, -z.re}; }

// exp(-2 pi i part / whole)
Number Turn(int64_t part, int64_t whole) {
  const double angle = -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole);
  return {std::cos(angle), std::sin(angle)};
}

class Row {
 public:
  explicit Row(int64_t size = 0) : re_(size), im_(size) {}

  int64_t size() const { return std::ssize(re_); }
  Number operator[](int64_t i) const { return {re_[i], im_[i]}; }
  void Set(int64_t i, Number z) {
    re_[i] = z.re;
    im_[i] = z.im;
  }

 private:
  std::vector<double> re_;
  std::vector<double> im_;
};

// The transform of so few numbers. `roots` has the turns by whole multiples of 1 / kRadix.
template <int kRadix>
[[gnu::always_inline]] inline std::array<Number, kRadix> Butterfly(const std::array<Number, kRadix>& x,
                                                                   const std::array<Number, kRadix>& roots) {
  if constexpr (kRadix == 2) {
    return {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (kRadix == 4) {
    const Number odd = TimesMinusI(x[1] - x[3]);
    return {(x[0] + x[2]) + (x[1] + x[3]), (x[0] - x[2]) + odd, (x[0] + x[2]) - (x[1] + x[3]), (x[0] - x[2]) - odd};
  } else {
    // Opposite frequencies share their sums.
    std::array<Number, kRadix> y = {x[0]};
    for (int k = 1; 2 * k < kRadix; ++k) {
      Number even = x[0];
      Number odd;
      for (int j = 1; 2 * j < kRadix; ++j) {
        even = even + roots[j * k % kRadix].re * (x[j] + x[kRadix - j]);
        odd = odd + roots[j * k % kRadix].im * (x[j] - x[kRadix - j]);
      }
      y[0] = y[0] + (x[k] + x[kRadix - k]);
      y[k] = even - TimesMinusI(odd);
      y[kRadix - k] = even + TimesMinusI(odd);
    }
    return y;
  }
}

// Turns `count` interleaved transforms of `length` into `radix` times as many that are as many times shorter.
class Pass {
 public:
  Pass(int radix, int64_t length, int64_t count) : radix_(radix), rest_(length / radix), count_(count), turns_(length) {
    for (int k = 0; k < radix; ++k) {
      roots_.push_back(Turn(k, radix));
      for (int64_t p = 0; p < rest_; ++p) turns_.Set(k * rest_ + p, Turn(k * p, length));
    }
  }

  void Apply(const Row& x, Row& y) const {
    if (radix_ == 4) return ApplyWith<4>(x, y);
    if (radix_ == 2) return ApplyWith<2>(x, y);
    if (radix_ == 3) return ApplyWith<3>(x, y);
    return radix_ == 5 ? ApplyWith<5>(x, y) : ApplyWith<7>(x, y);
  }

 private:
  template <int kRadix>
  void ApplyWith(const Row& x, Row& y) const {
    std::array<Number, kRadix> roots;
    std::ranges::copy(roots_, roots.begin());
    const auto step = [&, rest = rest_](int64_t p, int64_t q, int64_t count) {
      std::array<Number, kRadix> given;
      for (int j = 0; j < kRadix; ++j) given[j] = x[q + count * (p + rest * j)];
      const std::array<Number, kRadix> mixed = Butterfly<kRadix>(given, roots);
      for (int k = 0; k < kRadix; ++k)
        y.Set(q + count * (kRadix * p + k), k == 0 ? mixed[k] : mixed[k] * turns_[k * rest + p]);
    };
    if (count_ == 1) {
#pragma omp simd
      for (int64_t p = 0; p < rest_; ++p) step(p, 0, 1);
      return;
    }
    for (int64_t p = 0; p < rest_; ++p) {
#pragma omp simd
      for (int64_t q = 0; q < count_; ++q) step(p, q, count_);
    }
  }

  int radix_;
  int64_t rest_;
  int64_t count_;
  std::vector<Number> roots_;
  Row turns_;
};

// None if `length` has a larger prime factor than these.
std::vector<Pass> PassesFor(int64_t length) {
  std::vector<int> radices;
  int64_t rest = length;
  for (const int radix : {4, 2, 3, 5, 7}) {
    for (; rest % radix == 0; rest /= radix) radices.push_back(radix);
  }
  std::vector<Pass> passes;
  for (int64_t count = 1; rest == 1 && count < length; count *= radices[passes.size() - 1])
    passes.emplace_back(radices[passes.size()], length / count, count);
  return passes;
}

// The forward transform of one length. For an awkward one it is a convolution with a chirp (Bluestein, 1970).
class FourierPlan {
 public:
  explicit FourierPlan(int64_t length) : passes_(PassesFor(length)), row_(length), spare_(length) {
    if (!passes_.empty() || length == 1) return;
    const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length)));
    passes_ = PassesFor(size);
    row_ = spare_ = Row(size);
    chirp_ = Row(length);
    for (int64_t k = 0; k < length; ++k) {
      chirp_.Set(k, Turn(k * k % (2 * length), 2 * length));
      for (const int64_t place : {k, (size - k) % size})
        row_.Set(place, 1 / static_cast<double>(size) * Conjugate(chirp_[k]));
    }
    RunPasses();
    filter_ = row_;
  }

  // On pairs of floats. The inverse transform is the conjugate of the forward one of the conjugates, over the length.
  template <typename T>
  void Apply(const T* x, T* y, int64_t length, bool is_inverse) {
    const double sign = is_inverse ? -1 : 1;
    for (int64_t k = 0; k < length; ++k) row_.Set(k, {x[2 * k], sign * x[2 * k + 1]});
    chirp_.size() == 0 ? RunPasses() : Convolve();
    const double scale = is_inverse ? 1 / static_cast<double>(length) : 1;
    for (int64_t k = 0; k < length; ++k) {
      y[2 * k] = static_cast<T>(scale * row_[k].re);
      y[2 * k + 1] = static_cast<T>(sign * scale * row_[k].im);
    }
  }

 private:
  void RunPasses() {
    for (const Pass& pass : passes_) {
      pass.Apply(row_, spare_);
      std::swap(row_, spare_);
    }
  }

  void Convolve() {
    for (int64_t k = 0; k < row_.size(); ++k) row_.Set(k, k < chirp_.size() ? row_[k] * chirp_[k] : Number());
    RunPasses();
    for (int64_t k = 0; k < row_.size(); ++k) row_.Set(k, Conjugate(row_[k] * filter_[k]));
    RunPasses();
    for (int64_t k = 0; k < chirp_.size(); ++k) row_.Set(k, Conjugate(row_[k]) * chirp_[k]);
  }

  std::vector<Pass> passes_;
  Row row_;
  Row spare_;
  Row chirp_;
  Row filter_;
};

// A loop transforms the same few lengths again and again.
FourierPlan& PlanFor(int64_t length) {
  constexpr size_t kMaxPlans = 4;
  thread_local std::map<int64_t, FourierPlan> plans;
  if (plans.size() == kMaxPlans && !plans.contains(length)) plans.clear();
  return plans.try_emplace(length, length).first->second;
}

}  // namespace

int LoopgradFft(void* const* buffers, const int64_t* parameters) try {
  const int64_t length = parameters[2];
  DispatchFloat(static_cast<DType>(parameters[0]), [&]<typename T> {
    for (int64_t start = 0; start < 2 * parameters[1] * length; start += 2 * length) {
      PlanFor(length).Apply(static_cast<const T*>(buffers[0]) + start, static_cast<T*>(buffers[1]) + start, length,
                            parameters[3] != 0);
    }
  });
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

}  // namespace loopgrad::internal
