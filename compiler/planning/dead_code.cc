#include <vector>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/liveness.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// The values that anything but other values depends on.
std::vector<bool> NeededValues(Program& program) {
  std::vector<std::vector<ValueId>> sources(program.values.size());
  std::vector<ValueId> pending;
  ForEachWithin(program.body, [&](Statement& statement) {
    if (const auto* loop = statement.As<Loop>()) {
      pending.push_back(loop->keep_going);
      if (loop->trips != kNone) pending.push_back(loop->trips);
      for (size_t i = 0; i < loop->variables.size(); ++i) {
        sources[loop->variables[i]] = {loop->initial[i], loop->next[i]};
        sources[loop->results[i]] = {loop->variables[i]};
      }
    } else if (const auto* choice = statement.As<Switch>()) {
      pending.push_back(choice->selector);
      for (const Switch::Branch& branch : choice->branches) {
        for (size_t i = 0; i < choice->results.size(); ++i) sources[choice->results[i]].push_back(branch.results[i]);
      }
    } else {
      std::vector<ValueId>& users = statement.As<Compute>() ? sources[statement.As<Compute>()->value] : pending;
      ForEachOperand(program, statement, [&](ValueId value) { users.push_back(value); });
    }
  });
  std::vector<bool> is_needed(program.values.size());
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (is_needed[value]) continue;
    is_needed[value] = true;
    pending.insert(pending.end(), sources[value].begin(), sources[value].end());
  }
  return is_needed;
}

// Keeps the elements of `values` that are at the positions of the needed ones of `keys`.
void KeepNeeded(std::vector<ValueId>& values, const std::vector<ValueId>& keys, const std::vector<bool>& is_needed) {
  std::vector<ValueId> kept;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (is_needed[keys[i]]) kept.push_back(values[i]);
  }
  values = std::move(kept);
}

void RemoveUnusedValues(Block& block, const std::vector<bool>& is_needed) {
  for (Statement& statement : block) {
    ForEachBlock(statement, [&](Block& inner) { RemoveUnusedValues(inner, is_needed); });
    if (auto* loop = statement.As<Loop>()) {
      for (auto* values : {&loop->initial, &loop->next, &loop->results, &loop->variables}) {
        KeepNeeded(*values, loop->variables, is_needed);
      }
    } else if (auto* choice = statement.As<Switch>()) {
      for (Switch::Branch& branch : choice->branches) KeepNeeded(branch.results, choice->results, is_needed);
      KeepNeeded(choice->results, choice->results, is_needed);
    }
  }
  std::erase_if(block, [&](const Statement& s) { return s.As<Compute>() && !is_needed[s.As<Compute>()->value]; });
}

void RemoveUnusedValues(Program& program) { RemoveUnusedValues(program.body, NeededValues(program)); }

void RemoveUnreadWrites(Program& program) {
  WalkBackward(program, [&](Statement& statement, const StorageSet& live) {
    const auto is_unread = [&](const Address& address) {
      return program.storages[address.storage].kind == Storage::Kind::kBuffer && !live.contains(address.storage);
    };
    if (auto* kernel = statement.As<Kernel>()) {
      const size_t removed =
          std::erase_if(kernel->outputs, [&](const Kernel::Output& o) { return is_unread(o.view.start); });
      if (removed > 0) SimplifyTerms(*kernel);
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
