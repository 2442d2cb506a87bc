#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/effects.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// A copy looks this many statements back for its product, which keeps the pass linear.
constexpr size_t kMaxStatementsBack = 64;

// Whether a statement between the two writes what the first reads.
bool IsDisturbed(Program& program, Block& block, size_t first, size_t last) {
  bool is_disturbed = false;
  ForEachAccess(program, block[first], [&](const Access& read) {
    for (size_t i = first + 1; i <= last; ++i) {
      is_disturbed |= IsBarrier(block[i]);
      ForEachAccess(program, block[i], [&](const Access& other) {
        is_disturbed |= other.writes && other.address.storage == read.address.storage;
      });
    }
  });
  return is_disturbed;
}

void RetargetIn(Program& program, Block& block, const std::vector<int>& accesses) {
  for (size_t late = 0; late < block.size(); ++late) {
    ForEachBlock(block[late], [&](Block& inner) { RetargetIn(program, inner, accesses); });
    const Kernel* copy = block[late].As<Kernel>();
    if (copy == nullptr || !IsContiguousCopy(*copy)) continue;
    const StorageId temporary = copy->terms[0].view.start.storage;
    const Storage& storage = program.storages[temporary];
    if (storage.kind != Storage::Kind::kBuffer || accesses[temporary] != 2 || storage.size != ElementCount(copy->shape))
      continue;
    for (size_t early = late; early-- > 0 && late - early <= kMaxStatementsBack;) {
      auto* product = block[early].As<Product>();
      if (product == nullptr || product->out.start.storage != temporary) continue;
      if (IsDisturbed(program, block, early, late)) break;
      product->out.start = copy->outputs[0].view.start;
      product->defines = copy->outputs[0].defines;
      block[late] = std::move(block[early]);
      block.erase(block.begin() + static_cast<ptrdiff_t>(early));
      --late;
      break;
    }
  }
}

}  // namespace

void RetargetProducts(Program& program) { RetargetIn(program, program.body, CountAccesses(program)); }

}  // namespace loopgrad::internal::native
