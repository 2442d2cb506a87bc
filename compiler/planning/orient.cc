// Vectors run along a kernel's last axis. That is a poor choice if it is short, as the coordinates of points are.

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// A new buffer for the elements of `view`, in the kernel's order.
View Compacted(Program& program, const View& view, const Dims& footprint, DType dtype) {
  View compact = DenseView({program.AddStorage({Storage::Kind::kBuffer, dtype, ElementCount(footprint)})}, footprint);
  for (size_t axis = 0; axis < footprint.size(); ++axis) {
    if (view.strides[axis] == 0) compact.strides[axis] = 0;
  }
  return compact;
}

struct CompactCopy {
  Term source;
  Dims footprint;
  View compact;
};

// Those whose source has not changed since they were made, by its storage.
using CompactCopies = absl::flat_hash_map<StorageId, std::vector<CompactCopy>>;

void CompactReusedViews(Program& program, Kernel& kernel, CompactCopies& copies, Block& before, Block& after) {
  const auto is_awkward = [&](const View& view) {
    return IsScattered(view.strides.back()) && IsReused(view, kernel.shape);
  };
  for (Term& term : kernel.terms) {
    if (!term.is_plain_load() || !is_awkward(term.view)) continue;
    const Dims footprint = Footprint(term.view, kernel.shape);
    std::vector<CompactCopy>& made = copies[term.view.start.storage];
    auto copy = std::ranges::find_if(
        made, [&](const CompactCopy& each) { return each.source == term && each.footprint == footprint; });
    if (copy == made.end()) {
      copy = made.insert(copy, {term, footprint, Compacted(program, term.view, footprint, term.operation.dtype)});
      before.push_back({Kernel{footprint, {term}, {{0, copy->compact, /*defines=*/true}}}});
    }
    term.view = copy->compact;
  }
  for (Kernel::Output& output : kernel.outputs) {
    if (!output.combine || !is_awkward(output.view)) continue;
    const DType dtype = kernel.dtype_of(output);
    const Dims footprint = Footprint(output.view, kernel.shape);
    const View compact = Compacted(program, output.view, footprint, dtype);
    FillThenCombine(program, {footprint, compact, output.view, *output.combine}, before, after);
    output.view = compact;
  }
}

void OrientBlock(Program& program, Block& block) {
  CompactCopies copies;
  Block oriented;
  for (Statement& statement : block) {
    ForEachBlock(statement, [&](Block& inner) {
      OrientBlock(program, inner);
      copies.clear();
    });
    Block after;
    if (auto* kernel = statement.As<Kernel>(); kernel && !Scatters(*kernel) && !Gathers(*kernel)) {
      MergeAxes(*kernel);
      MoveAxis(*kernel, VectorAxis(program.target, *kernel), kernel->shape.size() - 1);
      CompactReusedViews(program, *kernel, copies, oriented, after);
    }
    after.insert(after.begin(), std::move(statement));
    for (Statement& next : after) {
      ForEachAccess(program, next, [&](const Access& access) {
        if (access.writes) copies.erase(access.address.storage);
      });
      oriented.push_back(std::move(next));
    }
  }
  block = std::move(oriented);
}

}  // namespace

void OrientKernels(Program& program) { OrientBlock(program, program.body); }

}  // namespace loopgrad::internal::native
