#include "loopgrad/compiler/planning/liveness.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

using Visitor = absl::FunctionRef<bool(Statement&, const StorageSet&)>;

class Walker {
 public:
  explicit Walker(Program& program) : program_(program) {}

  // Turns what is live after `block` into what is live before it. Without a visitor it does not enter loops.
  void Walk(Block& block, StorageSet& live, const Visitor* visit) {
    auto kept = block.rbegin();
    for (auto statement = block.rbegin(); statement != block.rend(); ++statement) {
      if (!Step(*statement, live, visit)) continue;
      if (kept != statement) *kept = std::move(*statement);
      ++kept;
    }
    block.erase(block.begin(), kept.base());
  }

 private:
  bool Step(Statement& statement, StorageSet& live, const Visitor* visit) {
    if (auto* loop = statement.As<Loop>()) {
      const StorageSet& exposed = ReadBeforeDefined(*loop);
      const StorageSet after = visit ? live : StorageSet();
      live.insert(exposed.begin(), exposed.end());
      if (visit == nullptr) return true;
      StorageSet inside = live;
      Walk(loop->body, inside, visit);
      inside.insert(after.begin(), after.end());
      Walk(loop->condition, inside, visit);
    } else if (auto* choice = statement.As<Switch>()) {
      const StorageSet after = std::exchange(live, {});
      for (Switch::Branch& branch : choice->branches) {
        StorageSet inside = after;
        Walk(branch.block, inside, visit);
        live.insert(inside.begin(), inside.end());
      }
    } else {
      if (visit && !(*visit)(statement, live)) return false;
      ForEachAccess(program_, statement, [&](const Access& a) { a.defines&& live.erase(a.address.storage); });
      ForEachAccess(program_, statement, [&](const Access& a) { a.reads&& live.insert(a.address.storage).second; });
    }
    return true;
  }

  const StorageSet& ReadBeforeDefined(Loop& loop) {
    if (const auto known = exposed_.find(&loop); known != exposed_.end()) return known->second;
    StorageSet live;
    Walk(loop.body, live, nullptr);
    Walk(loop.condition, live, nullptr);
    return exposed_[&loop] = std::move(live);
  }

  Program& program_;
  // A loop moves only after it has been walked, and only to where no unwalked one lies.
  absl::flat_hash_map<const Loop*, StorageSet> exposed_;
};

}  // namespace

void WalkBackward(Program& program, Visitor visit) {
  StorageSet live(program.results.begin(), program.results.end());
  Walker(program).Walk(program.body, live, &visit);
}

void MarkLastUses(Program& program) {
  WalkBackward(program, [&](Statement& statement, const StorageSet& live) {
    if (const auto* copy = statement.As<Copy>();
        copy && program.storages[copy->to.storage].kind == Storage::Kind::kBox) {
      statement.held = HostCall{.kind = HostCall::Kind::kBox, .inputs = {{copy->from}}, .outputs = {copy->to}};
    }
    auto* call = statement.As<HostCall>();
    if (call == nullptr) return true;
    StorageSet later;
    for (auto input = call->inputs.rbegin(); input != call->inputs.rend(); ++input) {
      const StorageId box = input->address.storage;
      const bool is_dead = !live.contains(box) || std::ranges::count(call->outputs, box, &Address::storage) > 0;
      // A tensor that was read from a box may be another input, which the box must outlast.
      const auto is_viewed = [&](const HostCall::Input& other) { return other.shape && other.address.storage == box; };
      input->is_last_use = is_dead && program.storages[box].constant.empty() &&
                           std::ranges::none_of(call->inputs, is_viewed) && later.insert(box).second;
    }
    return true;
  });
}

}  // namespace loopgrad::internal::native
