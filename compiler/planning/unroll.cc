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

Kernel Unrolled(const Kernel& kernel) {
  AxisMap column = AxisMap::Over(kernel.shape);
  column.axes.pop_back();
  Kernel unrolled{.shape = column.shape()};
  for (int64_t index = 0; index < kernel.shape.back().value(); ++index) {
    column.origin.back() = index;
    const std::vector<int> terms = AddTerms(unrolled.terms, Remapped(kernel.terms, column));
    for (Kernel::Output output : kernel.outputs) {
      output.term = terms[output.term];
      output.view = Remapped(output.view, column).value();
      AddOutput(unrolled, output);
    }
  }
  SimplifyTerms(unrolled);
  return unrolled;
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
