// The first kernel to read a large item of a long tape waits for memory, and the others then leave memory idle.

#include <algorithm>
#include <ranges>
#include <set>
#include <vector>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// This keeps the pass linear.
constexpr size_t kMaxCandidates = 24;

// On an AMD EPYC with 48 KiB of first-level cache, items of 32 to 128 KiB made runs 10 to 20% faster, and those of
// 8 KiB 3% slower. A much larger one would not stay in the second level.
bool IsWorthFetching(const Target& target, const Storage& list) {
  const int64_t bytes = list.bytes().typical();
  return list.kind == Storage::Kind::kList && 2 * bytes >= target.cache_bytes && bytes <= 8 * target.cache_bytes;
}

// The instructions of each step, which a prefetch can hide behind. Zero unless the steps go through about one `item`.
int RoomFor(const Kernel& kernel, Dim item) {
  const int64_t difference = std::abs(ElementCount(kernel.shape).typical() - item.typical());
  if (16 * difference > item.typical() || Scatters(kernel)) return 0;
  const auto taken =
      std::ranges::count(kernel.terms, Opcode::kPrefetch, [](const Term& t) { return t.operation.code; });
  return CostOf(kernel.terms) / static_cast<int>(1 + taken);
}

// Only a kernel after the first read of an item is sure to know its index.
void PrefetchIn(Program& program, Block& body) {
  struct Reader {
    Kernel* kernel;
    std::vector<Address> new_items;
  };
  std::vector<Reader> readers;
  std::set<StorageId> seen;
  for (Statement& statement : body) {
    if (!statement.As<Kernel>()) continue;
    Reader& reader = readers.emplace_back(Reader{statement.As<Kernel>()});
    ForEachAccess(program, statement, [&](const Access& access) {
      const Address& item = access.address;
      if (item.indices.size() == 1 && IsWorthFetching(program.target, program.storages[item.storage]) &&
          seen.insert(item.storage).second && !access.writes) {
        reader.new_items.push_back(item);
      }
    });
  }
  std::vector<Kernel*> warm;
  for (const auto& [kernel, new_items] : std::views::reverse(readers)) {
    for (const Address& item : new_items) {
      const Storage& list = program.storages[item.storage];
      const auto best = std::ranges::max_element(warm, {}, [&](const Kernel* k) { return RoomFor(*k, list.size); });
      if (best == warm.end() || RoomFor(**best, list.size) == 0) continue;
      const View before = DenseView({item.storage, 0 - list.size, item.indices}, (*best)->shape);
      (*best)->terms.push_back({.operation = {Opcode::kPrefetch, list.dtype}, .view = before});
    }
    if (new_items.empty() && warm.size() < kMaxCandidates) warm.push_back(kernel);
  }
}

}  // namespace

void PrefetchTapes(Program& program) {
  ForEachWithin(program.body, [&](Statement& statement) {
    if (auto* loop = statement.As<Loop>()) PrefetchIn(program, loop->body);
  });
}

}  // namespace loopgrad::internal::native
