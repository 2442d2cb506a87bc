// A backward loop takes the items of a tape last to first, but reads each from its start. A processor cannot foresee
// that, so the first statement to read an item waits for memory, and the others then leave memory idle.

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// This keeps the pass linear.
constexpr size_t kMaxCandidates = 24;
// Each line takes an instruction of its own, and a piece is asked for at once.
constexpr int64_t kMaxFetchedBytes = int64_t{512} * kCacheLine;
constexpr int64_t kPieceBytes = int64_t{4} * kCacheLine;

// A kernel asks for such an item, step by step. On an AMD EPYC with 48 KiB of first-level cache, that made runs 10 to
// 20% faster with items of 16 to 128 KiB. A much larger one would not stay in the second level.
bool IsLarge(const Target& target, const Storage& list) {
  const int64_t bytes = list.bytes().typical();
  return list.kind == Storage::Kind::kList && 8 * bytes >= target.cache_bytes && bytes <= 8 * target.cache_bytes;
}

// The instructions of each step, which a prefetch can hide behind. Zero unless the steps go through about one `item`.
int RoomFor(const Kernel& kernel, Dim item) {
  const int64_t difference = std::abs(ElementCount(kernel.shape).typical() - item.typical());
  if (16 * difference > item.typical() || Scatters(kernel)) return 0;
  const auto taken =
      std::ranges::count(kernel.terms, Opcode::kPrefetch, [](const Term& t) { return t.operation.code; });
  return CostOf(kernel.terms) / static_cast<int>(1 + taken);
}

// Only the kernels from the first read of an item on are sure to know its index, and a later one has more time to
// spare. Returns the lists that it found one for.
std::set<StorageId> PrefetchLargeItems(Program& program, Block& body) {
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
      if (item.indices.size() == 1 && IsLarge(program.target, program.storages[item.storage]) &&
          seen.insert(item.storage).second && !access.writes) {
        reader.new_items.push_back(item);
      }
    });
  }
  std::set<StorageId> fetched;
  std::vector<Kernel*> warm;
  for (const auto& [kernel, new_items] : std::views::reverse(readers)) {
    for (const Address& item : new_items) {
      const Storage& list = program.storages[item.storage];
      const auto best = std::ranges::max_element(warm, {}, [&](const Kernel* k) { return RoomFor(*k, list.size); });
      Kernel& chosen = best != warm.end() && RoomFor(**best, list.size) > 0 ? **best : *kernel;
      if (RoomFor(chosen, list.size) == 0) continue;
      const View before = DenseView({item.storage, 0 - list.size, item.indices}, chosen.shape);
      chosen.terms.push_back({.operation = {Opcode::kPrefetch, list.dtype}, .view = before});
      fetched.insert(item.storage);
    }
    if (new_items.empty() && warm.size() < kMaxCandidates) warm.push_back(kernel);
  }
  return fetched;
}

// Whether it is the offset of a list's last item, from a length that the loop carries.
bool IsOfLastItem(const Program& program, ValueId index) {
  const Instruction* position = &program.values[index];
  if (position->operation.code == Opcode::kMul) position = &program.values[position->operands[0]];
  return position->operation.code == Opcode::kAdd &&
         program.values[position->operands[0]].operation.code == Opcode::kParameter &&
         program.values[position->operands[1]].operation == IntConstant(kInt64, -1);
}

// The prefetches of the small items that come before those which `body` pops, in the order of their first reads. It
// leaves out the lists that are `seen`.
std::vector<Instruction> PiecesOfSmallItems(Program& program, Block& body, std::set<StorageId> seen) {
  std::vector<Instruction> pieces;
  int64_t room = kMaxFetchedBytes;
  const auto add_pieces = [&](const Access& access) {
    const Address& item = access.address;
    if (item.indices.size() != 1 || access.writes || !IsOfLastItem(program, item.indices[0])) return;
    const Storage& list = program.storages[item.storage];
    if (list.kind != Storage::Kind::kList || !list.size.known()) return;
    // Items under a line long make a plain stream, which a processor does foresee.
    const int64_t bytes = list.bytes().value();
    const bool crowds_the_cache = 2 * bytes >= program.target.cache_bytes;
    if (bytes < kCacheLine || bytes > room || crowds_the_cache || !seen.insert(item.storage).second) return;
    room -= bytes;
    const int64_t piece = kPieceBytes / static_cast<int64_t>(SizeOf(list.dtype));
    for (int64_t left = list.size.value(); left > 0; left -= piece) {
      pieces.push_back({.operation = {Opcode::kPrefetch, list.dtype},
                        .lanes = static_cast<int>(std::min(left, piece)),
                        .address = {item.storage, -left, item.indices}});
    }
  };
  for (Statement& statement : body) ForEachAccess(program, statement, add_pieces);
  return pieces;
}

// Roughly in instructions.
double TimeOf(const Program& program, const Statement& statement) {
  if (const auto* kernel = statement.As<Kernel>())
    return kernel->evaluations() / program.target.lanes(kernel->dtype_of(kernel->outputs[0]));
  if (const auto* product = statement.As<Product>()) return WorkOf(*product) / program.target.lanes(product->dtype);
  const auto* compute = statement.As<Compute>();
  return compute != nullptr && program.values[compute->value].operation.code == Opcode::kExtract ? 0 : 1;
}

// The pieces are spread over the trip, as a processor can wait for only so many lines at once.
void PrefetchSmallItems(Program& program, Block& body, const std::set<StorageId>& fetched) {
  const std::vector<Instruction> pieces = PiecesOfSmallItems(program, body, fetched);
  if (pieces.empty()) return;
  double total_time = 0;
  absl::flat_hash_set<ValueId> not_yet_made;
  for (const Statement& statement : body) {
    total_time += TimeOf(program, statement);
    if (const auto* compute = statement.As<Compute>()) not_yet_made.insert(compute->value);
  }
  double time = 0;
  size_t done = 0;
  for (Statement& statement : std::exchange(body, {})) {
    time += TimeOf(program, statement);
    const auto due = static_cast<size_t>(std::ceil(time / total_time * static_cast<double>(pieces.size())));
    for (; done < std::min(due, pieces.size()) && !not_yet_made.contains(pieces[done].address.indices[0]); ++done) {
      body.push_back({Compute{program.AddValue(pieces[done])}});
    }
    if (const auto* compute = statement.As<Compute>()) not_yet_made.erase(compute->value);
    body.push_back(std::move(statement));
  }
}

}  // namespace

void PrefetchTapes(Program& program) {
  ForEachWithin(program.body, [&](Statement& statement) {
    auto* loop = statement.As<Loop>();
    if (loop == nullptr) return;
    const std::set<StorageId> fetched = PrefetchLargeItems(program, loop->body);
    PrefetchSmallItems(program, loop->body, fetched);
  });
}

}  // namespace loopgrad::internal::native
