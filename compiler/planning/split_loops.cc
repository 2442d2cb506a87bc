#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/ir/disjoint_sets.h"
#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/compiler/support/frame.h"
#include "loopgrad/compiler/support/threads.h"

namespace loopgrad::internal::native {
namespace {

// A part must be this much work, counted as bytes times the instructions on them, to outweigh handing it to a core that
// spins for it. On an AMD EPYC that is from one to three microseconds, and two cores that share no cache take twice as
// long as one over parts of a quarter of it.
constexpr double kWorkPerPart = 1'000'000;
// So many multiplications take as long as bringing an element from another core's cache.
constexpr int64_t kWorkToMove = 8;
// Of each result of a reduction, so that joining the parts' results is little beside making them.
constexpr int64_t kMinTermsPerPart = 64;

int PartsFor(double work, int64_t most) {
  return static_cast<int>(std::clamp<double>(work / kWorkPerPart, 1, static_cast<double>(most)));
}

// No two parts write to one cache line, in any dtype.
Dim PartStride(Dim size) {
  constexpr int64_t kLine = kFrameAlignment;
  return size.known() ? (size.value() + kLine - 1) / kLine * kLine : size + kLine;
}

// Each part reduces into memory of its own, and a last kernel combines those.
void SplitReduction(Program& program, const Kernel& kernel, int parts, Kernel::Output& output, Block& after) {
  const DType dtype = program.storages[output.view.start.storage].dtype;
  const Dim size = ResultCount(kernel, output);
  const Dim stride = PartStride(size);
  const Address partial{program.AddStorage({Storage::Kind::kBuffer, dtype, stride * parts})};
  const PartialResults room{.shape = {parts, size},
                            .partial = {partial, {stride, 1}},
                            .result = {output.view.start, {0, 1}},
                            .combine = *output.combine};
  after.insert(after.begin(), {Combining(program, room)});
  output.view.start = partial;
  output.part_stride = stride;
}

// The work by which the kernels and tiles of `block` are split. Those that hand a tensor on to each other go by their
// mean: if only some were split, it would move between the cores' caches, which costs more than the split gains.
void FindSharedWork(Program& program, Block& block, absl::flat_hash_map<const Statement*, double>& work) {
  DisjointSets groups(block.size());
  absl::flat_hash_map<StorageId, int> first_user;
  for (int i = 0; i < std::ssize(block); ++i) {
    ForEachBlock(block[i], [&](Block& inner) { FindSharedWork(program, inner, work); });
    const absl::Span<Kernel> kernels = KernelsOf(block[i]);
    if (kernels.empty() || Scatters(kernels[0])) continue;
    const int64_t elements = ElementCount(kernels[0].shape).typical();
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
    for (const Kernel& kernel : KernelsOf(block[i])) sums[groups.Root(i)] += WorkOf(program, kernel);
    ++counts[groups.Root(i)];
  }
  for (int i = 0; i < std::ssize(block); ++i) work[&block[i]] = sums[groups.Root(i)] / counts[groups.Root(i)];
}

// Returns the number of parts for kernels that share them, and that can be cut into `most`.
int SplitKernels(Program& program, absl::Span<Kernel> kernels, double work, int64_t most, Block& after) {
  std::vector<std::pair<const Kernel*, Kernel::Output*>> across_parts;
  for (Kernel& kernel : kernels) {
    for (Kernel::Output& output : kernel.outputs) {
      if (output.combine && output.view.strides[kernel.split_axis] == 0) across_parts.emplace_back(&kernel, &output);
    }
  }
  if (across_parts.empty()) return PartsFor(work, std::min<int64_t>(program.target.threads, most));
  // The parts decide how a sum is rounded, so their number must not depend on that of the threads. A power of two
  // shares out evenly among most numbers.
  most = std::min<int64_t>(kMaxParts, most);
  for (const auto& [kernel, output] : across_parts) {
    const int64_t terms = ElementCount(kernel->shape).typical() / ResultCount(*kernel, *output).typical();
    most = std::min(most, std::max<int64_t>(terms / kMinTermsPerPart, 2));
  }
  const int parts = static_cast<int>(std::bit_floor<unsigned>(PartsFor(work, most)));
  for (const auto& [kernel, output] : across_parts) {
    if (parts > 1) SplitReduction(program, *kernel, parts, *output, after);
  }
  return parts;
}

void SplitProduct(Program& program, Product& product) {
  // A right operand that is not packed here is mostly an invariant, and so stays in the cores' caches.
  const Dim moved = ElementCount(product.batch) * (product.rows * (product.depth + product.columns) +
                                                   (product.packs ? product.depth * product.columns : 0));
  const auto moving = static_cast<double>(kWorkToMove * moved.typical());
  product.parts =
      PartsFor((WorkOf(product) - moving) * static_cast<double>(SizeOf(product.dtype)), program.target.threads);
  if (!product.packs) return;
  const int pitch = product.packed_pitch(program.target.lanes(product.dtype));
  product.packed_stride = PartStride(product.depth_block * pitch).value();
  product.packed = {program.AddStorage({Storage::Kind::kBuffer, product.dtype, product.parts * product.packed_stride})};
}

}  // namespace

void SplitLoops(Program& program) {
  absl::flat_hash_map<const Statement*, double> work;
  FindSharedWork(program, program.body, work);
  ExpandEach(program.body, [&](Statement& statement, Block& /*before*/, Block& after) {
    const auto split = [&](int64_t most) {
      return SplitKernels(program, KernelsOf(statement), work.at(&statement), most, after);
    };
    if (auto* kernel = statement.As<Kernel>(); kernel && program.lanes == 1 && !Scatters(*kernel)) {
      kernel->parts = split(kernel->split_length().typical());
    } else if (auto* tiles = statement.As<Tiles>()) {
      tiles->parts = split(tiles->most_parts());
    } else if (auto* product = statement.As<Product>()) {
      SplitProduct(program, *product);
    }
  });
}

}  // namespace loopgrad::internal::native
