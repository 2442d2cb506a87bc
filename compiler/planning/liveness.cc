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

  // Turns what is live after `block` into what is live before it, and drops the statements that `visit` rejects.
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
  // The same for one statement. Returns whether to keep it.
  bool Step(Statement& statement, StorageSet& live, const Visitor* visit) {
    if (auto* loop = statement.As<Loop>()) {
      StepOverLoop(*loop, live, visit);
    } else if (auto* choice = statement.As<Switch>()) {
      const StorageSet after = std::exchange(live, {});
      for (Switch::Branch& branch : choice->branches) {
        StorageSet inside = after;
        Walk(branch.block, inside, visit);
        live.insert(inside.begin(), inside.end());
      }
    } else {
      if (visit && !(*visit)(statement, live)) return false;
      ForEachAccess(program_, statement, [&](const Access& access) {
        if (access.defines) live.erase(access.address.storage);
      });
      ForEachAccess(program_, statement, [&](const Access& access) {
        if (access.reads) live.insert(access.address.storage);
      });
    }
    return true;
  }

  // Live at a loop's head is what is live after it, and what a trip reads before defining it. That needs no iteration
  // to a fixed point, so the blocks are walked again only for a visitor.
  void StepOverLoop(Loop& loop, StorageSet& live, const Visitor* visit) {
    const StorageSet after = visit ? live : StorageSet();
    const StorageSet& read_by_trip = ReadBeforeDefined(loop);
    live.insert(read_by_trip.begin(), read_by_trip.end());
    if (visit == nullptr) return;
    StorageSet inside = live;
    Walk(loop.body, inside, visit);
    inside.insert(after.begin(), after.end());  // The condition leads to the body or out of the loop.
    Walk(loop.condition, inside, visit);
  }

  const StorageSet& ReadBeforeDefined(Loop& loop) {
    if (const auto known = read_by_trip_.find(&loop); known != read_by_trip_.end()) return known->second;
    StorageSet live;
    Walk(loop.body, live, nullptr);
    Walk(loop.condition, live, nullptr);
    return read_by_trip_[&loop] = std::move(live);
  }

  Program& program_;
  // Walk moves statements, but only those that it is done with, so the address of a loop yet to come stays its own.
  absl::flat_hash_map<const Loop*, StorageSet> read_by_trip_;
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
    StorageSet moved;  // A box that is given twice is moved from only the last time.
    for (auto input = call->inputs.rbegin(); input != call->inputs.rend(); ++input) {
      const StorageId box = input->address.storage;
      const bool is_dead = !live.contains(box) || std::ranges::count(call->outputs, box, &Address::storage) > 0;
      // A tensor that was read from a box may be another input, which the box must outlast.
      const auto is_viewed = [&](const HostCall::Input& other) { return other.shape && other.address.storage == box; };
      if (!is_dead || !program.storages[box].constant.empty() || std::ranges::any_of(call->inputs, is_viewed)) continue;
      input->is_last_use = !moved.contains(box);
      moved.insert(box);
    }
    return true;
  });
}

}  // namespace loopgrad::internal::native
