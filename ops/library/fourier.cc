#include <algorithm>
#include <bit>
#include <complex>
#include <map>
#include <new>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/library/library.h"

namespace loopgrad::internal {
namespace {

using Row = std::vector<std::complex<double>>;

// Eigen takes time in proportion to the length times its largest prime factor.
bool HasOnlySmallFactors(int64_t length) {
  for (const int64_t prime : {2, 3, 5, 7, 11, 13, 17, 19, 23}) {
    while (length % prime == 0) length /= prime;
  }
  return length == 1;
}

// The forward transform of one length. For an awkward one it is a convolution with a chirp (Bluestein, 1970).
class FourierPlan {
 public:
  explicit FourierPlan(int64_t length) : given_(length), result_(length) {
    if (HasOnlySmallFactors(length)) return;
    given_.resize(std::bit_ceil(static_cast<uint64_t>(2 * length)));
    for (int64_t k = 0; k < length; ++k) {
      const auto turns = static_cast<double>(k * k % (2 * length)) / static_cast<double>(length);
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * turns));
      given_[k] = given_[(given_.size() - k) % given_.size()] = std::conj(chirp_[k]);
    }
    fft_.fwd(filter_, given_);
  }

  // The inverse transform is the conjugate of the forward one of the conjugates, over the length.
  template <typename T>
  void Apply(const std::complex<T>* x, std::complex<T>* y, int64_t length, bool is_inverse) {
    const double sign = is_inverse ? -1 : 1;
    for (int64_t k = 0; k < length; ++k) given_[k] = {x[k].real(), sign * x[k].imag()};
    const Row& result = Forward();
    const double scale = is_inverse ? 1 / static_cast<double>(length) : 1;
    for (int64_t k = 0; k < length; ++k)
      y[k] = std::complex<T>(scale * result[k].real(), sign * scale * result[k].imag());
  }

 private:
  const Row& Forward() {
    if (given_.size() == 1) return given_;
    if (chirp_.empty()) {
      fft_.fwd(result_, given_);
      return result_;
    }
    for (size_t k = 0; k < given_.size(); ++k) given_[k] = k < chirp_.size() ? given_[k] * chirp_[k] : 0;
    fft_.fwd(result_, given_);
    for (size_t k = 0; k < result_.size(); ++k) result_[k] *= filter_[k];
    fft_.inv(given_, result_);
    for (size_t k = 0; k < chirp_.size(); ++k) given_[k] *= chirp_[k];
    return given_;
  }

  Eigen::FFT<double> fft_;
  Row given_;
  Row result_;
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
    for (int64_t start = 0; start < parameters[1] * length; start += length) {
      PlanFor(length).Apply(static_cast<const std::complex<T>*>(buffers[0]) + start,
                            static_cast<std::complex<T>*>(buffers[1]) + start, length, parameters[3] != 0);
    }
  });
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

}  // namespace loopgrad::internal
