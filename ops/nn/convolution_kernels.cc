#include "loopgrad/ops/nn/convolution_kernels.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/linalg/matrix_product.h"

namespace loopgrad::internal {
namespace {

// Patches are made in blocks that stay in the cache, but have enough rows to pay for packing the filter.
constexpr int64_t kBlockElements = 1 << 16;
constexpr int64_t kMinBlockRows = 128;

template <typename Sum, typename T>
void AddTo(Sum* sum, const T* terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sum[i] += terms[i];
}

// With one group, the result is the product of the filter with a matrix of patches: one row for each stop, which
// holds the pixels under the window.
template <typename T>
absl::Status ConvolveByProducts(const Sweeps& sweeps, Factor wanted, std::array<Array, 3>& factors,
                                double* filter_sums) {
  const int64_t channels = factors[kFilter].dim(2);
  const int64_t outputs = factors[kFilter].dim(3);
  const int64_t width = sweeps.taps() * channels;
  const int64_t block = std::min(sweeps.stops(), std::max(kBlockElements / width, kMinBlockRows));
  LG_ASSIGN_OR_RETURN(Array patch_block, Array::Allocate(kDTypeOf<T>, {block, width}));
  LG_ASSIGN_OR_RETURN(Array filter_term, Array::Allocate(kDTypeOf<T>, {wanted == kFilter ? width : 0, outputs}));
  T* patches = patch_block.data<T>();
  T* images = factors[kImages].data<T>();
  T* filter = factors[kFilter].data<T>();
  for (int64_t first = 0; first < sweeps.stops(); first += block) {
    const int64_t rows = std::min(block, sweeps.stops() - first);
    T* result = factors[kResult].data<T>() + first * outputs;
    const auto for_each_pixel = [&](auto visit) {
      for (int64_t row = 0; row < rows; ++row) {
        sweeps.ForEachTap(first + row, [&](int64_t tap, int64_t pixel) {
          visit(images + pixel * channels, patches + row * width + tap * channels);
        });
      }
    };
    if (wanted == kImages) {
      MultiplyMatrices<T>({.rows = rows, .depth = outputs, .columns = width, .transpose_b = true}, result, filter,
                          patches);
      for_each_pixel([&](T* pixel, const T* patch) { AddTo(pixel, patch, channels); });
      continue;
    }
    std::fill_n(patches, rows * width, T{0});
    for_each_pixel([&](const T* pixel, T* patch) { std::copy_n(pixel, channels, patch); });
    if (wanted == kResult) {
      MultiplyMatrices<T>({.rows = rows, .depth = width, .columns = outputs}, patches, filter, result);
    } else {
      MultiplyMatrices<T>({.rows = width, .depth = rows, .columns = outputs, .transpose_a = true}, patches, result,
                          filter_term.data<T>());
      AddTo(filter_sums, filter_term.data<T>(), width * outputs);
    }
  }
  return absl::OkStatus();
}

template <Factor kWanted, typename T, typename Weight>
void AddTerm(T& pixel, Weight& weight, T& result) {
  if constexpr (kWanted == kImages) pixel += weight * result;
  if constexpr (kWanted == kFilter) weight += pixel * result;
  if constexpr (kWanted == kResult) result += pixel * weight;
}

// Groups are too narrow for matrix products to pay.
template <Factor kWanted, typename T, typename Weight>
void ConvolveGroups(const Sweeps& sweeps, std::array<Array, 3>& factors, Weight* filter) {
  const int64_t channels = factors[kImages].dim(3);
  const int64_t group_channels = factors[kFilter].dim(2);
  const int64_t outputs = factors[kFilter].dim(3);
  const int64_t groups = channels / group_channels;
  const int64_t group_outputs = outputs / groups;
  for (int64_t stop = 0; stop < sweeps.stops(); ++stop) {
    T* result = factors[kResult].data<T>() + stop * outputs;
    sweeps.ForEachTap(stop, [&](int64_t tap, int64_t pixel) {
      T* inputs = factors[kImages].data<T>() + pixel * channels;
      Weight* weights = filter + tap * group_channels * outputs;
      if (groups == channels && groups == outputs) {
        for (int64_t i = 0; i < groups; ++i) AddTerm<kWanted>(inputs[i], weights[i], result[i]);
        return;
      }
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t i = 0; i < group_channels; ++i) {
          for (int64_t j = group * group_outputs; j < (group + 1) * group_outputs; ++j) {
            AddTerm<kWanted>(inputs[group * group_channels + i], weights[i * outputs + j], result[j]);
          }
        }
      }
    });
  }
}

}  // namespace

absl::Status Convolve(const Sweeps& sweeps, Factor wanted, std::array<Array, 3>& factors) {
  if (std::ranges::count(factors, 0, &Array::size) > 0) return absl::OkStatus();
  // A filter's gradient has a term for every stop, which is too many to add up in float32.
  LG_ASSIGN_OR_RETURN(Array filter_sums, Array::Zeros(kFloat64, {wanted == kFilter ? factors[kFilter].size() : 0}));
  return DispatchFloat(factors[wanted].dtype(), [&]<typename T> {
    T* filter = factors[kFilter].data<T>();
    if (factors[kImages].dim(3) == factors[kFilter].dim(2)) {
      LG_RETURN_IF_ERROR(ConvolveByProducts<T>(sweeps, wanted, factors, filter_sums.data<double>()));
    } else {
      if (wanted == kImages) ConvolveGroups<kImages, T>(sweeps, factors, filter);
      if (wanted == kFilter) ConvolveGroups<kFilter, T>(sweeps, factors, filter_sums.data<double>());
      if (wanted == kResult) ConvolveGroups<kResult, T>(sweeps, factors, filter);
    }
    std::ranges::copy(filter_sums.flat<double>(), filter);
    return absl::OkStatus();
  });
}

}  // namespace loopgrad::internal
