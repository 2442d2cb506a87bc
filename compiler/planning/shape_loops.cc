#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// A part must be this much work, about two microseconds, to be worth handing to another core.
constexpr int64_t kKernelBytesPerPart = 250'000;
constexpr int64_t kProductBytesPerPart = 1'000'000;
// One long axis is cut into rows of about this length, for the parts to share out.
constexpr int64_t kRowLength = 4096;
constexpr int64_t kCacheLine = 64;

void CutIntoRows(Kernel& kernel) {
  if (kernel.shape.size() > 1 || kernel.shape[0] <= kRowLength) return;
  for (int64_t rows = (kernel.shape[0] + kRowLength - 1) / kRowLength; rows * kRowLength <= kernel.shape[0] * 32;
       ++rows) {
    if (kernel.shape[0] % rows == 0 && (rows % 2 == 0 || rows > 8) && Reshape(kernel, {rows, kernel.shape[0] / rows}))
      return;
  }
}

int PartsFor(const Target& target, double work, int64_t work_per_part, int64_t most) {
  return static_cast<int>(std::clamp<double>(work / static_cast<double>(work_per_part), 1,
                                             static_cast<double>(std::min<int64_t>(target.threads, most))));
}

// So that no two parts write to one cache line.
int64_t PartStride(int64_t size) { return (size + kCacheLine - 1) / kCacheLine * kCacheLine; }

// The number of a reduction's results, which lie side by side.
int64_t ResultCount(const Kernel& kernel, const Kernel::Output& output) {
  int64_t count = 1;
  for (size_t axis = 0; axis < kernel.shape.size(); ++axis)
    count += (kernel.shape[axis] - 1) * output.view.strides[axis];
  return count;
}

// The number of rows that go into each of its results.
int64_t RowsPerResult(const Kernel& kernel, const Kernel::Output& output) {
  int64_t rows = 1;
  for (size_t axis = 0; axis + 1 < kernel.shape.size(); ++axis)
    rows *= output.view.strides[axis] == 0 ? kernel.shape[axis] : 1;
  return rows;
}

// The rows of a long float32 sum are added up in a float64 buffer, which a last kernel adds to the result.
void WidenLongSums(Program& program, Kernel& kernel, Block& before, Block& after) {
  for (Kernel::Output& output : kernel.outputs) {
    if (output.combine != Opcode::kAdd || output.scatter != kNone ||
        kernel.terms[output.term].operation.dtype != kFloat32 || RowsPerResult(kernel, output) <= kMaxFloat32Chain) {
      continue;
    }
    const Sizes shape = {ResultCount(kernel, output)};
    const View wide{{program.AddStorage({Storage::Kind::kBuffer, kFloat64, shape[0]})}, {1}};
    const Formula narrowed = {{{Opcode::kLoad, kFloat64}, {}, wide}, {{Opcode::kCast, kFloat32}, {0}}};
    before.push_back({Kernel{shape, {{ConstantOf(kFloat64, 0)}}, {{0, wide, /*defines=*/true}}}});
    after.push_back({Kernel{shape, narrowed, {{1, {output.view.start, {1}}, false, Opcode::kAdd}}}});
    output.view.start = wide.start;
    output.widens = true;
  }
}

// Each part reduces into a buffer of its own, and a last kernel combines those.
void SplitReduction(Program& program, const Kernel& kernel, Kernel::Output& output, Block& before, Block& after) {
  const Storage result = program.storages[output.view.start.storage];
  const int64_t size = ResultCount(kernel, output);
  const int64_t stride = PartStride(size);
  const Address partial{program.AddStorage({Storage::Kind::kBuffer, result.dtype, stride * kernel.parts})};
  const Sizes shape = {kernel.parts, size};
  const View view{partial, {stride, 1}};
  before.push_back({Kernel{shape, {{IdentityOf(*output.combine, result.dtype)}}, {{0, view, /*defines=*/true}}}});
  after.insert(after.begin(), {Kernel{shape,
                                      {{{Opcode::kLoad, result.dtype}, {}, view}},
                                      {{0, {output.view.start, {0, 1}}, false, output.combine}}}});
  output.view.start = partial;
  output.part_stride = stride;
}

void SplitKernel(Program& program, Kernel& kernel, Block& before, Block& after) {
  const auto scatters = [](const Kernel::Output& output) { return output.scatter != kNone; };
  if (kernel.shape.size() < 2 || std::ranges::any_of(kernel.outputs, scatters)) return;
  const auto bytes = static_cast<double>(ElementCount(kernel.shape) * SizeOf(kernel.terms.back().operation.dtype));
  kernel.parts = PartsFor(program.target, bytes * (CostOf(kernel.terms) + 2.0 * kernel.outputs.size()),
                          kKernelBytesPerPart, kernel.shape[0]);
  for (Kernel::Output& output : kernel.outputs) {
    if (kernel.parts > 1 && output.combine && output.view.strides[0] == 0)
      SplitReduction(program, kernel, output, before, after);
  }
}

void SplitProduct(Program& program, Product& product) {
  const double bytes = static_cast<double>(ElementCount(product.batch) * product.rows * product.columns) *
                       static_cast<double>(product.depth * SizeOf(product.dtype));
  product.parts = PartsFor(program.target, bytes, kProductBytesPerPart, program.target.threads);
  if (!product.packs) return;
  product.packed_stride = PartStride(product.depth_block * product.tile_columns);
  product.packed = {program.AddStorage({Storage::Kind::kBuffer, product.dtype, product.parts * product.packed_stride})};
}

}  // namespace

void ShapeLoops(Program& program) {
  ExpandEach(program.body, [&](Statement& statement, Block& before, Block& after) {
    if (auto* kernel = statement.As<Kernel>()) {
      MergeAxes(*kernel);
      CutIntoRows(*kernel);
      WidenLongSums(program, *kernel, before, after);
      SplitKernel(program, *kernel, before, after);
    } else if (auto* product = statement.As<Product>()) {
      SplitProduct(program, *product);
    }
  });
}

}  // namespace loopgrad::internal::native
