#include <algorithm>
#include <bit>
#include <map>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/effects.h"
#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/compiler/planning/pieces.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

constexpr int64_t kMaxUnrolledTerms = 160;
constexpr int64_t kMinGatheredRows = 16;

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

}  // namespace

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
