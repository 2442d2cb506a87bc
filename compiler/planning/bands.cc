// A cheap kernel whose additions wait for each other takes a row from each quarter of its rows at once.

#include <algorithm>
#include <vector>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/pieces.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// So many rows keep as many sums under way as a single row would, and need no folding of those into one at their end.
constexpr int64_t kBands = 4;
constexpr int64_t kMinRowsInBand = 8;
// In instructions for an element, and in vectors. More of either outweigh the start and the end of a row.
constexpr int kMaxBandedCost = 8;
constexpr int64_t kMaxBandedRow = 32;
// In first-level caches. A larger kernel gains more by sharing tiles with others, for which it needs their rows.
constexpr int64_t kMaxBandedCaches = 8;

bool ReducesShortRows(const Target& target, const Kernel& kernel) {
  if (kernel.shape.size() != 2 || !KnownSizes(kernel.shape) || Gathers(kernel)) return false;
  const auto reduces_each_row = [](const Kernel::Output& output) {
    return output.combine && output.scatter == kNone && output.view.strides == Dims{1, 0};
  };
  const DType dtype = kernel.terms[0].operation.dtype;
  const int64_t bytes = ElementCount(kernel.shape).value() * static_cast<int64_t>(SizeOf(dtype));
  return std::ranges::all_of(kernel.outputs, reduces_each_row) && CostOf(kernel.terms) <= kMaxBandedCost &&
         kernel.shape[0].value() >= kBands * kMinRowsInBand &&
         kernel.shape[1].value() <= kMaxBandedRow * target.lanes(dtype) &&
         bytes <= kMaxBandedCaches * target.cache_bytes;
}

// Neighbours often go to one place, and each addition there must wait for the one before it.
bool ScattersShortRows(const Target& target, const Kernel& kernel) {
  if (!Scatters(kernel) || !KnownSizes(kernel.shape)) return false;
  const auto combines = [](const Kernel::Output& output) { return output.combine && output.scatter != kNone; };
  const int64_t rows = kernel.shape[0].value();
  return std::ranges::all_of(kernel.outputs, combines) && CostOf(kernel.terms) <= kMaxBandedCost &&
         rows >= kBands * kMinRowsInBand &&
         ElementCount(kernel.shape).value() / rows <= target.lanes(kernel.dtype_of(kernel.outputs[0]));
}

AxisMap RowsOf(const Kernel& kernel, int64_t first, int64_t count) {
  AxisMap rows = AxisMap::Over(kernel.shape);
  rows.origin[0] = first;
  rows.axes[0].size = count;
  return rows;
}

}  // namespace

void ReduceRowsInBands(Program& program) {
  ExpandEach(program.body, [&](Statement& statement, Block& /*before*/, Block& after) {
    auto* kernel = statement.As<Kernel>();
    if (kernel == nullptr || !(ReducesShortRows(program.target, *kernel) || ScattersShortRows(program.target, *kernel)))
      return;
    const int64_t rows = kernel->shape[0].value();
    const int64_t rest = rows % kBands;
    if (rest > 0) after.push_back({OnPieces(*kernel, {RowsOf(*kernel, rows - rest, rest)})});
    std::vector<AxisMap> bands;
    for (int64_t band = 0; band < kBands; ++band)
      bands.push_back(RowsOf(*kernel, band * (rows / kBands), rows / kBands));
    *kernel = OnPieces(*kernel, bands);
  });
}

}  // namespace loopgrad::internal::native
