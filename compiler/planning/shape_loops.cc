#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/ir/disjoint_sets.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/compiler/support/frame.h"
#include "loopgrad/compiler/support/threads.h"

namespace loopgrad::internal::native {
namespace {

// A part must be this much work, an estimated two microseconds, to outweigh handing it to a core that spins for it.
// Work is counted as bytes times the instructions on them. A product does more in that time, as it stays in registers.
constexpr int64_t kKernelBytesPerPart = 250'000;
constexpr int64_t kProductBytesPerPart = 1'000'000;
// Of each result of a reduction, so that joining the parts' results is little beside making them.
constexpr int64_t kMinTermsPerPart = 64;

int PartsFor(double work, int64_t work_per_part, int64_t most) {
  return static_cast<int>(std::clamp<double>(work / static_cast<double>(work_per_part), 1, static_cast<double>(most)));
}

// No two parts write to one cache line, in any dtype.
Dim PartStride(Dim size) {
  constexpr int64_t kLine = kFrameAlignment;
  return size.known() ? (size.value() + kLine - 1) / kLine * kLine : size + kLine;
}

// The number of a reduction's results, which lie side by side.
Dim ResultCount(const Kernel& kernel, const Kernel::Output& output) {
  Dim count = 1;
  for (size_t axis = 0; axis < kernel.shape.size(); ++axis)
    count += (kernel.shape[axis] - 1) * output.view.strides[axis];
  return count;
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
    if (output.combine != Opcode::kAdd || output.scatter != kNone ||
        kernel.terms[output.term].operation.dtype != kFloat32 ||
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

// Each part reduces into a buffer of its own, and a last kernel combines those.
void SplitReduction(Program& program, const Kernel& kernel, Kernel::Output& output, Block& before, Block& after) {
  const DType dtype = program.storages[output.view.start.storage].dtype;
  const Dim size = ResultCount(kernel, output);
  const Dim stride = PartStride(size);
  const Address partial{program.AddStorage({Storage::Kind::kBuffer, dtype, stride * kernel.parts})};
  const PartialResults room{.shape = {kernel.parts, size},
                            .partial = {partial, {stride, 1}},
                            .result = {output.view.start, {0, 1}},
                            .combine = *output.combine};
  FillThenCombine(program, room, before, after);
  output.view.start = partial;
  output.part_stride = stride;
}

double WorkOf(const Kernel& kernel) {
  const auto bytes =
      static_cast<double>(ElementCount(kernel.shape).typical() * SizeOf(kernel.terms.back().operation.dtype));
  return bytes * (CostOf(kernel.terms) + 2.0 * kernel.outputs.size());
}

// The work by which each kernel of `block` is split. Those that hand a tensor on to each other go by their mean: if
// only some were split, it would move between the cores' caches, which costs more than the split gains.
void FindSharedWork(Program& program, Block& block, absl::flat_hash_map<const Statement*, double>& work) {
  DisjointSets groups(block.size());
  absl::flat_hash_map<StorageId, int> first_user;
  for (int i = 0; i < std::ssize(block); ++i) {
    ForEachBlock(block[i], [&](Block& inner) { FindSharedWork(program, inner, work); });
    const Kernel* kernel = block[i].As<Kernel>();
    if (kernel == nullptr || Scatters(*kernel)) continue;
    const int64_t elements = ElementCount(kernel->shape).typical();
    ForEachAccess(program, block[i], [&](const Access& access) {
      const Storage& storage = program.storages[access.address.storage];
      const int64_t size = storage.size.typical();
      const bool is_input = storage.kind == Storage::Kind::kArgument || storage.kind == Storage::Kind::kConstant;
      if (is_input || size > 4 * elements || elements > 4 * size) return;
      groups.Join(i, first_user.try_emplace(access.address.storage, i).first->second);
    });
  }
  std::vector<double> sums(block.size());
  std::vector<int> counts(block.size());
  for (int i = 0; i < std::ssize(block); ++i) {
    if (const Kernel* kernel = block[i].As<Kernel>()) sums[groups.Root(i)] += WorkOf(*kernel);
    ++counts[groups.Root(i)];
  }
  for (int i = 0; i < std::ssize(block); ++i) work[&block[i]] = sums[groups.Root(i)] / counts[groups.Root(i)];
}

void SplitKernel(Program& program, Kernel& kernel, double work, Block& before, Block& after) {
  if (Scatters(kernel)) return;
  const int64_t elements = ElementCount(kernel.shape).typical();
  const int64_t rows = kernel.shape[0].typical();
  const auto joins_parts = [](const Kernel::Output& output) { return output.combine && output.view.strides[0] == 0; };
  if (std::ranges::none_of(kernel.outputs, joins_parts)) {
    kernel.parts = PartsFor(work, kKernelBytesPerPart, std::min<int64_t>(program.target.threads, rows));
    return;
  }
  // The parts decide how a sum is rounded, so their number must not depend on that of the threads. A power of two
  // shares out evenly among most numbers.
  int64_t most = std::min<int64_t>(kMaxParts, rows);
  for (const Kernel::Output& output : kernel.outputs) {
    if (!joins_parts(output)) continue;
    most = std::min(most, std::max<int64_t>(elements / ResultCount(kernel, output).typical() / kMinTermsPerPart, 2));
  }
  kernel.parts = static_cast<int>(std::bit_floor<unsigned>(PartsFor(work, kKernelBytesPerPart, most)));
  for (Kernel::Output& output : kernel.outputs) {
    if (kernel.parts > 1 && joins_parts(output)) SplitReduction(program, kernel, output, before, after);
  }
}

void SplitProduct(Program& program, Product& product) {
  const double bytes = WorkOf(product) * static_cast<double>(SizeOf(product.dtype));
  product.parts = PartsFor(bytes, kProductBytesPerPart, program.target.threads);
  if (!product.packs) return;
  product.packed_stride = PartStride(product.depth_block * product.tile_columns).value();
  product.packed = {program.AddStorage({Storage::Kind::kBuffer, product.dtype, product.parts * product.packed_stride})};
}

}  // namespace

void ShapeLoops(Program& program) {
  absl::flat_hash_map<const Statement*, double> work;
  FindSharedWork(program, program.body, work);
  ExpandEach(program.body, [&](Statement& statement, Block& before, Block& after) {
    if (auto* kernel = statement.As<Kernel>()) {
      MergeAxes(*kernel);
      WidenLongSums(program, *kernel, before, after);
      if (program.lanes == 1) SplitKernel(program, *kernel, work.at(&statement), before, after);
    } else if (auto* product = statement.As<Product>()) {
      SplitProduct(program, *product);
    }
  });
}

}  // namespace loopgrad::internal::native
