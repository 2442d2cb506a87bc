#include "loopgrad/compiler/planning/effects.h"

#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"

namespace loopgrad::internal::native {

void Effects::Add(Statement& statement) {
  has_check_ |= statement.As<Check>() != nullptr;
  if (const auto* compute = statement.As<Compute>()) values_.insert(compute->value);
  if (const auto* draw = statement.As<Draw>()) values_.insert(draw->result);
  if (const auto* choice = statement.As<Switch>()) values_.insert(choice->results.begin(), choice->results.end());
  ForEachWithin(statement, [&](Statement& each) {
    ForEachAccess(*program_, each, [&](const Access& a) { (a.writes ? writes_ : reads_).insert(a.address.storage); });
  });
}

bool Effects::Precedes(Statement& statement) const {
  // A write to a borrowed variable outlasts a failure.
  const auto is_borrowed = [&](StorageId id) { return program_->storages[id].kind == Storage::Kind::kBox; };
  bool precedes = statement.As<Check>() && std::ranges::any_of(writes_, is_borrowed);
  ForEachWithin(statement, [&](Statement& each) {
    ForEachOperand(*program_, each, [&](ValueId value) { precedes |= values_.contains(value); });
    ForEachAccess(*program_, each, [&](const Access& a) {
      precedes |= writes_.contains(a.address.storage) || (a.writes && reads_.contains(a.address.storage));
    });
  });
  return precedes;
}

bool Effects::SharesMemoryWith(Statement& statement) const {
  bool shares = false;
  ForEachAccess(*program_, statement, [&](const Access& a) {
    shares |= writes_.contains(a.address.storage) || reads_.contains(a.address.storage);
  });
  return shares;
}

bool IsBarrier(const Statement& statement) {
  return statement.As<Loop>() || statement.As<Switch>() || statement.As<Parallel>() || statement.As<HostCall>();
}

bool HidesEffects(const Statement& statement) {
  constexpr size_t kMaxStatements = 200;
  const auto is_plain = [](const Statement& each) {
    return each.As<Compute>() || each.As<Store>() || each.As<Kernel>() || each.As<Product>();
  };
  const auto* choice = statement.As<Switch>();
  if (choice == nullptr) return IsBarrier(statement);
  return std::ranges::any_of(choice->branches, [&](const Switch::Branch& branch) {
    return branch.block.size() > kMaxStatements || !std::ranges::all_of(branch.block, is_plain);
  });
}

}  // namespace loopgrad::internal::native
