#include <ranges>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/liveness.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

void RemoveUnusedValues(Program& program, Block& block, std::vector<bool>& used) {
  const auto is_unused = [&](const Statement& statement) {
    return statement.As<Compute>() && !used[statement.As<Compute>()->value];
  };
  for (Statement& statement : std::views::reverse(block)) {
    if (is_unused(statement)) continue;
    ForEachOperand(program, statement, [&](ValueId value) { used[value] = true; });
    std::vector<Block*> inner;
    ForEachBlock(statement, [&](Block& each) { inner.push_back(&each); });
    for (Block* each : std::views::reverse(inner)) RemoveUnusedValues(program, *each, used);
  }
  std::erase_if(block, is_unused);
}

void RemoveUnusedValues(Program& program) {
  std::vector<bool> used(program.values.size());
  RemoveUnusedValues(program, program.body, used);
}

void RemoveUnreadWrites(Program& program) {
  WalkBackward(program, [&](Statement& statement, const StorageSet& live) {
    const auto is_unread = [&](const Address& address) {
      return program.storages[address.storage].kind == Storage::Kind::kBuffer && !live.contains(address.storage);
    };
    if (auto* kernel = statement.As<Kernel>()) {
      const size_t removed =
          std::erase_if(kernel->outputs, [&](const Kernel::Output& o) { return is_unread(o.view.start); });
      if (removed > 0) PruneTerms(*kernel);
      return !kernel->outputs.empty();
    }
    if (const auto* store = statement.As<Store>()) return !is_unread(store->address);
    return !statement.As<Copy>() || !is_unread(statement.As<Copy>()->to);
  });
}

}  // namespace

void RemoveDeadCode(Program& program) {
  RemoveUnusedValues(program);
  RemoveUnreadWrites(program);
  RemoveUnusedValues(program);
}

}  // namespace loopgrad::internal::native
