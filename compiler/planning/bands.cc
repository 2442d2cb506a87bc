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

// Even rows that lie far apart often go to one place of a small table. So each band but the first adds to a table of
// its own. `kernel` has the outputs of each band in turn.
void SeparateSmallTables(Program& program, Kernel& kernel, Block& before, Block& after) {
  const size_t per_band = kernel.outputs.size() / kBands;
  for (size_t k = 0; k < per_band; ++k) {
    const Kernel::Output first = kernel.outputs[k];
    const Storage table = program.storages[first.view.start.storage];
    const bool has_size = table.kind == Storage::Kind::kBuffer || table.kind == Storage::Kind::kResult;
    if (first.combine != Opcode::kAdd || !IsFloat(table.dtype) || !first.view.start.indices.empty() || !has_size ||
        !IsAtMost(2 * table.size, ElementCount(kernel.shape))) {
      continue;
    }
    const Address copies{program.AddStorage({Storage::Kind::kBuffer, table.dtype, (kBands - 1) * table.size})};
    const PartialResults room{.shape = {kBands - 1, table.size},
                              .partial = {copies, {table.size, 1}},
                              .result = {{first.view.start.storage}, {0, 1}},
                              .combine = Opcode::kAdd};
    // Only a negative zero leaves the sign of any zero as it is.
    before.push_back({Kernel{room.shape, {{FloatConstant(table.dtype, -0.0)}}, {{0, room.partial, /*defines=*/true}}}});
    after.push_back({Combining(program, room)});
    for (int64_t band = 1; band < kBands; ++band) {
      Address& start = kernel.outputs[band * per_band + k].view.start;
      start = {copies.storage, start.offset + (band - 1) * table.size};
    }
  }
}

}  // namespace

void SplitIntoBands(Program& program) {
  ExpandEach(program.body, [&](Statement& statement, Block& before, Block& after) {
    auto* kernel = statement.As<Kernel>();
    if (kernel == nullptr) return;
    // A scatter of single elements has rows only by the shape of its indices.
    if (Scatters(*kernel)) MergeAxes(*kernel);
    if (!ReducesShortRows(program.target, *kernel) && !ScattersShortRows(program.target, *kernel)) return;
    const int64_t rows = kernel->shape[0].value();
    const int64_t rest = rows % kBands;
    if (rest > 0) after.push_back({OnPieces(*kernel, {RowsOf(*kernel, rows - rest, rest)})});
    std::vector<AxisMap> bands;
    for (int64_t band = 0; band < kBands; ++band)
      bands.push_back(RowsOf(*kernel, band * (rows / kBands), rows / kBands));
    *kernel = OnPieces(*kernel, bands);
    if (Scatters(*kernel)) SeparateSmallTables(program, *kernel, before, after);
  });
}

}  // namespace loopgrad::internal::native
