// A kernel that needs whole rows from the one before cannot be fused with it, as the steps of a softmax show. They can
// still take turns on a few rows at a time.

#include <algorithm>
#include <bit>
#include <map>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/effects.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// A kernel over less memory than this share of the cache starts no tiles.
constexpr int64_t kCacheShare = 2;
// Enough tiles to share out evenly.
constexpr int64_t kMinTiles = 16;
// Of a tile: rows enough for a vector of one number from each, or a stretch of a row that repays starting on it.
constexpr int64_t kMinRows = 8;
constexpr int64_t kMinStretch = 128;
// These keep the pass linear.
constexpr size_t kMaxKernels = 24;
constexpr size_t kMaxFollowers = 500;

// A view, and the kernel that goes through it.
struct Use {
  const Kernel* kernel;
  View* view;
  const Kernel::Output* output;  // Null for a load.

  Dim stride() const { return view->strides[kernel->split_axis]; }
  // Of the memory that the whole split axis covers.
  Dim period() const { return stride() * kernel->split_length(); }
  bool IsWholePeriods(Dim distance) const { return ExactQuotient(distance, period()).is_fixed(); }

  // Whether index i of the split axis touches only the i-th stride of each period.
  bool StaysInItsStride() const {
    Bounds within = {view->start.offset, view->start.offset + 1};
    if (IsWholePeriods(within.begin)) within = {0, 1};
    for (int axis = 0; axis < std::ssize(kernel->shape); ++axis) {
      const Dim step = view->strides[axis];
      if (axis == kernel->split_axis || IsWholePeriods(step)) continue;
      (step.typical() < 0 ? within.begin : within.end) += step * (kernel->shape[axis] - 1);
    }
    return view->bounds.empty() && IsAtMost(0, within.begin) && IsAtMost(within.end, stride());
  }
};

using UsesByStorage = std::map<StorageId, std::vector<Use>>;

UsesByStorage UsesIn(std::vector<Kernel>& kernels) {
  UsesByStorage uses;
  for (Kernel& kernel : kernels) {
    for (Term& term : kernel.terms) {
      if (term.is_load()) uses[term.view.start.storage].push_back({&kernel, &term.view, nullptr});
    }
    for (Kernel::Output& output : kernel.outputs)
      uses[output.view.start.storage].push_back({&kernel, &output.view, &output});
  }
  return uses;
}

// Whether no tile touches what another does of one storage.
bool AreApart(const std::vector<Use>& uses) {
  return std::ranges::all_of(uses, [&](const Use& use) {
    return use.stride() == uses[0].stride() && use.view->start.indices == uses[0].view->start.indices &&
           use.StaysInItsStride();
  });
}

bool CanTakeTurns(std::vector<Kernel>& kernels) {
  return std::ranges::all_of(UsesIn(kernels), [](const auto& entry) {
    const std::vector<Use>& uses = entry.second;
    return uses.front().kernel == uses.back().kernel || std::ranges::none_of(uses, &Use::output) || AreApart(uses);
  });
}

// Each tile would add a term to a float32 sum along a row, so there must be few.
bool CanBeTiled(const Kernel& kernel) {
  const auto sums_long_row = [&](const Kernel::Output& output) {
    return output.combine == Opcode::kAdd && kernel.dtype_of(output) == kFloat32 && !output.widens &&
           kernel.splits_rows() && output.view.strides.back() == 0 &&
           kernel.split_length().most() > kMaxFloat32Chain * kMinRows;
  };
  return !Scatters(kernel) && !Gathers(kernel) && kernel.split_length().typical() >= 4 * kMinRows &&
         std::ranges::none_of(kernel.outputs, sums_long_row);
}

class Tiler {
 public:
  static void Run(Program& program, Block& block, const std::vector<int>& accesses) {
    Tiler tiler(program, block, accesses);
    for (Statement& statement : std::exchange(block, {})) {
      ForEachBlock(statement, [&](Block& inner) { Run(program, inner, accesses); });
      tiler.Add(std::move(statement));
    }
    tiler.Close();
  }

 private:
  Tiler(Program& program, Block& block, const std::vector<int>& accesses)
      : program_(program), block_(block), accesses_(accesses), of_kernels_(program), of_followers_(program) {}

  // A statement that comes between the kernels goes before them all if it can, and else after them.
  void Add(Statement statement) {
    const Kernel* kernel = statement.As<Kernel>();
    const bool may_join = kernel && CanBeTiled(*kernel);
    if (may_join && Join(statement)) return;
    const bool follows = of_kernels_.Precedes(statement) || of_followers_.Precedes(statement);
    if (may_join && IsLarge(*kernel) && (follows || kernels_.empty())) {
      Close();
      of_kernels_.Add(statement);
      kernels_.push_back(*kernel);
    } else if (IsBarrier(statement) || (follows && (statement.As<Check>() || followers_.size() == kMaxFollowers))) {
      Close();
      block_.push_back(std::move(statement));
    } else if (follows) {
      of_followers_.Add(statement);
      followers_.push_back(std::move(statement));
    } else {
      block_.push_back(std::move(statement));
    }
  }

  bool IsLarge(const Kernel& kernel) const {
    const auto bytes = static_cast<int64_t>(SizeOf(kernel.terms.back().operation.dtype));
    return kernel.shape.size() > 1 &&
           ElementCount(kernel.shape).typical() * bytes * kCacheShare >= program_.target.cache_bytes;
  }

  bool Join(Statement& statement) {
    if (kernels_.empty() || kernels_.size() == kMaxKernels ||
        statement.As<Kernel>()->split_length() != kernels_[0].split_length() ||
        !of_kernels_.SharesMemoryWith(statement) || of_followers_.Precedes(statement)) {
      return false;
    }
    kernels_.push_back(*statement.As<Kernel>());
    if (!CanTakeTurns(kernels_)) {
      kernels_.pop_back();
      return false;
    }
    of_kernels_.Add(statement);
    return true;
  }

  void Close() {
    if (std::ranges::count_if(kernels_, [&](const Kernel& kernel) { return IsLarge(kernel); }) > 1) {
      block_.push_back({Tiled(std::exchange(kernels_, {}))});
    }
    for (Kernel& kernel : std::exchange(kernels_, {})) block_.push_back({std::move(kernel)});
    std::ranges::move(std::exchange(followers_, {}), std::back_inserter(block_));
    of_kernels_ = of_followers_ = Effects(program_);
  }

  Tiles Tiled(std::vector<Kernel> kernels) {
    Tiles tiles{std::move(kernels)};
    const UsesByStorage uses = UsesIn(tiles.kernels);
    const int64_t length = tiles.length().typical();
    int64_t bytes = 1;
    for (const auto& [id, own] : uses) bytes += own[0].stride() == 0 ? 0 : program_.storages[id].bytes().typical();
    const bool cuts_rows =
        std::ranges::any_of(tiles.kernels, [](const Kernel& k) { return k.shape.size() > 1 && k.splits_rows(); });
    const int64_t fitting = std::min(length * program_.target.cache_bytes / kCacheShare / bytes, length / kMinTiles);
    tiles.tile = static_cast<int64_t>(std::bit_floor<uint64_t>(std::max(fitting, cuts_rows ? kMinStretch : kMinRows)));
    for (const auto& [id, own] : uses) {
      if (IsTemporary(id, own)) Shrink(id, own, tiles);
    }
    return tiles;
  }

  bool IsTemporary(StorageId id, const std::vector<Use>& uses) const {
    const Storage& storage = program_.storages[id];
    return storage.kind == Storage::Kind::kBuffer && accesses_[id] == std::ssize(uses) && uses[0].output &&
           uses[0].output->defines && uses[0].view->start.indices.empty() && AreApart(uses) &&
           uses[0].IsWholePeriods(storage.size);
  }

  // Makes each period of a buffer as long as a tile.
  void Shrink(StorageId id, const std::vector<Use>& uses, Tiles& tiles) {
    const Dim stride = uses[0].stride();
    const Dim period = uses[0].period();
    const auto shrink = [&](Dim& distance) {
      if (const Dim periods = ExactQuotient(distance, period); periods.is_fixed())
        distance = periods * stride * tiles.tile;
    };
    for (const Use& use : uses) {
      shrink(use.view->start.offset);
      std::ranges::for_each(use.view->strides, shrink);
    }
    shrink(program_.storages[id].size);
    tiles.windows.push_back({id, stride, program_.storages[id].size});
    program_.storages[id].size *= std::min<int64_t>(program_.target.threads, tiles.most_parts());
  }

  Program& program_;
  Block& block_;
  const std::vector<int>& accesses_;
  std::vector<Kernel> kernels_;
  Block followers_;
  Effects of_kernels_;
  Effects of_followers_;
};

}  // namespace

void TileKernels(Program& program) { Tiler::Run(program, program.body, CountAccesses(program)); }

}  // namespace loopgrad::internal::native
