#include "loopgrad/compiler/planning/pieces.h"

#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"

namespace loopgrad::internal::native {
namespace {

// Outputs that reduce into one place become one.
void AddOutput(Kernel& kernel, const Kernel::Output& output) {
  const auto same = std::ranges::find(kernel.outputs, output.view, &Kernel::Output::view);
  if (same == kernel.outputs.end() || !output.combine || output.scatter != kNone)
    return kernel.outputs.push_back(output);
  const DType dtype = kernel.dtype_of(output);
  same->term = AddTerm(kernel.terms, {{*output.combine, dtype, 0, /*may_fuse=*/true}, {same->term, output.term}});
}

}  // namespace

Kernel OnPieces(const Kernel& kernel, absl::Span<const AxisMap> pieces) {
  Kernel joint{.shape = pieces[0].shape()};
  for (const AxisMap& piece : pieces) {
    const std::vector<int> terms = AddTerms(joint.terms, Remapped(kernel.terms, piece));
    for (Kernel::Output output : kernel.outputs) {
      output.term = terms[output.term];
      if (output.scatter != kNone) output.scatter = terms[output.scatter];
      output.view = Remapped(output.view, piece).value();
      AddOutput(joint, output);
    }
  }
  SimplifyTerms(joint);
  return joint;
}

}  // namespace loopgrad::internal::native
