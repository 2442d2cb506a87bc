#include <algorithm>
#include <bit>
#include <map>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/effects.h"
#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

constexpr int64_t kMaxUnrolledTerms = 160;
constexpr int64_t kMinGatheredRows = 16;
// So many rows keep as many sums under way as a single row would, and need no folding of those into one at their end.
constexpr int64_t kBands = 4;
constexpr int64_t kMinRowsInBand = 8;
// In instructions for an element, and in vectors. More of either outweigh the start and the end of a row.
constexpr int kMaxBandedCost = 8;
constexpr int64_t kMaxBandedRow = 32;
// In first-level caches. A larger kernel gains more by sharing tiles with others, for which it needs their rows.
constexpr int64_t kMaxBandedCaches = 8;

bool CanUnroll(const Kernel& kernel) {
  const Dim length = kernel.shape.back();
  return kernel.shape.size() > 1 && length.known() && length.value() <= kMaxUnrolled &&
         length.value() * std::ssize(kernel.terms) <= kMaxUnrolledTerms && !Scatters(kernel) &&
         !(Gathers(kernel) && std::has_single_bit<uint64_t>(length.value()));
}

bool RunsAlongAnotherAxis(const Target& target, Kernel kernel) {
  // Gathered rows that fill no vector are taken lane by lane in any case, and then need no copy.
  if (Gathers(kernel)) return kernel.shape.end()[-2].typical() >= kMinGatheredRows;
  const Dim length = kernel.shape.back();
  MergeAxes(kernel);
  return kernel.shape.back() == length && VectorAxis(target, kernel) + 1 < kernel.shape.size();
}

// Outputs that reduce the axis become one.
void AddOutput(Kernel& kernel, const Kernel::Output& output) {
  const auto same = std::ranges::find(kernel.outputs, output.view, &Kernel::Output::view);
  if (same == kernel.outputs.end() || !output.combine) return kernel.outputs.push_back(output);
  const DType dtype = kernel.dtype_of(output);
  same->term = AddTerm(kernel.terms, {{*output.combine, dtype, 0, /*may_fuse=*/true}, {same->term, output.term}});
}

// One kernel that does the work of `kernel` on all the `pieces` of it, which have one shape.
Kernel OnPieces(const Kernel& kernel, absl::Span<const AxisMap> pieces) {
  Kernel joint{.shape = pieces[0].shape()};
  for (const AxisMap& piece : pieces) {
    const std::vector<int> terms = AddTerms(joint.terms, Remapped(kernel.terms, piece));
    for (Kernel::Output output : kernel.outputs) {
      output.term = terms[output.term];
      output.view = Remapped(output.view, piece).value();
      AddOutput(joint, output);
    }
  }
  SimplifyTerms(joint);
  return joint;
}

Kernel Unrolled(const Kernel& kernel) {
  AxisMap column = AxisMap::Over(kernel.shape);
  column.axes.pop_back();
  std::vector<AxisMap> columns;
  for (int64_t index = 0; index < kernel.shape.back().value(); ++index) {
    column.origin.back() = index;
    columns.push_back(column);
  }
  return OnPieces(kernel, columns);
}

bool GainsByBands(const Target& target, const Kernel& kernel) {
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
    if (kernel == nullptr || !GainsByBands(program.target, *kernel)) return;
    const int64_t rows = kernel->shape[0].value();
    const int64_t rest = rows % kBands;
    if (rest > 0) after.push_back({OnPieces(*kernel, {RowsOf(*kernel, rows - rest, rest)})});
    std::vector<AxisMap> bands;
    for (int64_t band = 0; band < kBands; ++band)
      bands.push_back(RowsOf(*kernel, band * (rows / kBands), rows / kBands));
    *kernel = OnPieces(*kernel, bands);
  });
}

void UnrollShortAxes(Program& program) {
  // The last that an unrolled kernel wrote of each storage. A kernel that reads just that can only join it unrolled.
  std::map<StorageId, View> written;
  const auto follows = [&](const Term& term) {
    const auto found = written.find(term.view.start.storage);
    return term.is_load() && found != written.end() && found->second == term.view;
  };
  ForEachWithin(program.body, [&](Statement& statement) {
    if (IsBarrier(statement)) written.clear();
    auto* kernel = statement.As<Kernel>();
    if (kernel == nullptr || !CanUnroll(*kernel)) return;
    if (!RunsAlongAnotherAxis(program.target, *kernel) && std::ranges::none_of(kernel->terms, follows)) return;
    for (const Kernel::Output& output : kernel->outputs) written[output.view.start.storage] = output.view;
    *kernel = Unrolled(*kernel);
  });
}

}  // namespace loopgrad::internal::native
