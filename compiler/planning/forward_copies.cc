#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

class Forwarder {
 public:
  explicit Forwarder(Program& program) : program_(program), accesses_(CountAccesses(program)) {}

  void Run(Block& block) {
    const absl::flat_hash_map<StorageId, Uses> uses = UsesIn(block);
    std::vector<bool> removed(block.size());
    for (size_t i = 0; i < block.size(); ++i) {
      Redirect(block[i]);
      ForEachBlock(block[i], [&](Block& inner) { Run(inner); });
      const Kernel* copy = block[i].As<Kernel>();
      if (copy == nullptr || !IsWholeCopy(*copy)) continue;
      const Address& source = copy->terms[0].view.start;
      const StorageId temporary = copy->outputs[0].view.start.storage;
      const Uses& own = uses.at(temporary);
      const bool is_only_read_later = own.writes.size() == 1 && own.first == i && own.count == accesses_[temporary];
      if (!is_only_read_later) continue;
      // A gang's calls take whole buffers, which hold the elements of all its lanes side by side.
      if (program_.lanes > 1 && own.is_passed_to_call) continue;
      // The loops of a gang read a lane's own copy of a row faster than they gather from the shared one.
      const bool is_gathered =
          program_.lanes > 1 && !program_.storages[source.storage].is_private() && !source.indices.empty();
      if (is_gathered && own.is_in_loop) continue;
      // The source must stay as it is until the last reader, which may itself update it element by element.
      if (const auto of_source = uses.find(source.storage); of_source != uses.end()) {
        const std::vector<size_t>& writes = of_source->second.writes;
        const auto later = std::ranges::upper_bound(writes, i);
        const size_t next_write = later == writes.end() ? block.size() : *later;
        if (next_write < own.last) continue;
        if (next_write == own.last && !UpdatesInStep(block[own.last], temporary, source)) continue;
      }
      sources_[temporary] = source;
      removed[i] = true;
    }
    size_t next = 0;
    std::erase_if(block, [&](const Statement&) { return removed[next++]; });
  }

 private:
  // Of one storage in one block, by the positions of the statements that hold them at any depth.
  struct Uses {
    size_t first = 0;
    size_t last = 0;
    int count = 0;
    bool is_in_loop = false;
    bool is_passed_to_call = false;
    std::vector<size_t> writes;
  };

  absl::flat_hash_map<StorageId, Uses> UsesIn(Block& block) const {
    absl::flat_hash_map<StorageId, Uses> uses;
    for (size_t i = 0; i < block.size(); ++i) {
      ForEachWithin(block[i], [&](Statement& statement) {
        ForEachAccess(program_, statement, [&](const Access& access) {
          Uses& own = uses[access.address.storage];
          if (own.count++ == 0) own.first = i;
          own.last = i;
          own.is_in_loop |= block[i].As<Loop>() != nullptr;
          own.is_passed_to_call |= statement.As<Extern>() != nullptr;
          if (access.writes) own.writes.push_back(i);
        });
      });
    }
    return uses;
  }

  bool IsWholeCopy(const Kernel& kernel) const {
    const Storage& to = program_.storages[kernel.outputs[0].view.start.storage];
    return IsContiguousCopy(kernel) && to.kind == Storage::Kind::kBuffer && to.size == ElementCount(kernel.shape);
  }

  static void Move(Address& address, const Address& source) {
    address.storage = source.storage;
    address.offset += source.offset;
    address.indices.insert(address.indices.end(), source.indices.begin(), source.indices.end());
  }

  // Whether `statement` writes the source only at the elements that it has just read through the copy.
  bool UpdatesInStep(Statement& statement, StorageId temporary, const Address& source) const {
    if (!statement.As<Kernel>() && !statement.As<Product>()) return false;
    bool in_step = true;
    ForEachAccess(program_, statement, [&](const Access& write) {
      if (!write.writes || write.address.storage != source.storage) return;
      ForEachAccess(program_, statement, [&](const Access& read) {
        if (read.address.storage != temporary) return;
        in_step = in_step && read.elementwise && write.elementwise;
        if (!in_step) return;
        View moved = *read.elementwise;
        Move(moved.start, source);
        in_step = moved == *write.elementwise;
      });
    });
    return in_step;
  }

  void Redirect(Statement& statement) {
    ForEachAccess(program_, statement, [&](const Access& access) {
      if (const auto source = sources_.find(access.address.storage); source != sources_.end())
        Move(access.address, source->second);
    });
  }

  Program& program_;
  std::vector<int> accesses_;
  absl::flat_hash_map<StorageId, Address> sources_;
};

}  // namespace

void ForwardCopies(Program& program) { Forwarder(program).Run(program.body); }

}  // namespace loopgrad::internal::native
