#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// The first, unless it is short and a later one is far longer.
int SplitAxisOf(const Dims& shape) {
  constexpr int64_t kMaxShort = 16;
  const auto* longest = std::ranges::max_element(shape, {}, &Dim::typical);
  const int64_t first = shape[0].typical();
  return first <= kMaxShort && longest->typical() >= kMaxShort * first ? static_cast<int>(longest - shape.begin()) : 0;
}

// The number of rows that go into each of its results. In a gang, each element is one.
Dim RowsPerResult(const Program& program, const Kernel& kernel, const Kernel::Output& output) {
  Dim rows = 1;
  for (size_t axis = 0; axis < kernel.shape.size() - (program.lanes > 1 ? 0 : 1); ++axis)
    rows *= output.view.strides[axis] == 0 ? kernel.shape[axis] : 1;
  return rows;
}

// The rows of a long float32 sum are added up in a float64 buffer, which a last kernel adds to the result.
void WidenLongSums(Program& program, Kernel& kernel, Block& before, Block& after) {
  for (Kernel::Output& output : kernel.outputs) {
    if (output.combine != Opcode::kAdd || output.scatter != kNone || kernel.dtype_of(output) != kFloat32 ||
        RowsPerResult(program, kernel, output).most() <= kMaxFloat32Chain) {
      continue;
    }
    const Dims shape = {ResultCount(kernel, output)};
    const View wide{{program.AddStorage({Storage::Kind::kBuffer, kFloat64, shape[0]})}, {1}};
    FillThenCombine(program, {shape, wide, {output.view.start, {1}}, Opcode::kAdd}, before, after);
    output.view.start = wide.start;
    output.widens = true;
  }
}

}  // namespace

void ShapeLoops(Program& program) {
  ExpandEach(program.body, [&](Statement& statement, Block& before, Block& after) {
    auto* kernel = statement.As<Kernel>();
    if (kernel == nullptr) return;
    MergeAxes(*kernel);
    kernel->split_axis = SplitAxisOf(kernel->shape);
    WidenLongSums(program, *kernel, before, after);
  });
}

}  // namespace loopgrad::internal::native
