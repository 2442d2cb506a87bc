#include "loopgrad/runtime/interpreter.h"

#include <algorithm>
#include <ranges>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/graph/subnormals.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/runtime/numerics.h"

namespace loopgrad::internal {
namespace {

// A value is moved out of its slot at its last use, so a kernel that gets the only reference can work in place.
struct Use {
  int slot;
  bool is_last;
};

constexpr int kUnused = -1;

// A function as steps over numbered slots.
struct Schedule {
  struct Step {
    const Node* node;
    std::vector<Use> inputs;
    std::vector<int> outputs;
    std::vector<Schedule> bodies;
  };

  int slot_count = 0;
  std::vector<int> arguments;
  std::vector<Step> steps;
  std::vector<Use> results;
};

// Goes backward, so the first use that it meets is the last, and a node that nothing uses is seen to be dead.
Schedule MakeSchedule(const FuncGraph& graph) {
  Schedule schedule;
  absl::flat_hash_map<Port, int> slots;
  const auto uses = [&](absl::Span<const Port> ports) {
    std::vector<Use> result(ports.size());
    for (size_t i = ports.size(); i-- > 0;) {
      const auto [entry, is_new] = slots.try_emplace(ports[i], schedule.slot_count);
      schedule.slot_count += is_new ? 1 : 0;
      result[i] = {entry->second, is_new};
    }
    return result;
  };
  const auto slot_of = [&](Port port) { return slots.contains(port) ? slots[port] : kUnused; };
  schedule.results = uses(graph.results());
  const std::vector<NodeId> order = graph.Order();
  for (NodeId id : std::views::reverse(order)) {
    const Node& node = graph.node(id);
    Schedule::Step step{.node = &node};
    for (int i = 0; i < std::ssize(node.outputs); ++i) step.outputs.push_back(slot_of({id, i}));
    const bool is_dead = std::ranges::count(step.outputs, kUnused) == std::ssize(step.outputs) && !HasEffects(node);
    if (is_dead || node.op->role == Role::kArgument) continue;
    step.inputs = uses(node.inputs);
    for (const Function& body : node.functions()) step.bodies.push_back(MakeSchedule(*body));
    schedule.steps.push_back(std::move(step));
  }
  std::ranges::reverse(schedule.steps);
  for (NodeId id : graph.arguments()) schedule.arguments.push_back(slot_of({id, 0}));
  return schedule;
}

// The state of one run.
class Machine {
 public:
  // `tracker` may be null.
  Machine(RunContext& context, NumericsTracker* tracker) : context_(context), tracker_(tracker) {}

  // Replaces the arguments in `values` by the results.
  absl::Status Call(const Schedule& schedule, Values& values) {
    const size_t base = top_;
    top_ += schedule.slot_count;
    if (slots_.size() < top_) slots_.resize(top_);
    Store(base, schedule.arguments, values);
    for (const Schedule::Step& step : schedule.steps) {
      Load(base, step.inputs, values);
      LG_RETURN_IF_ERROR(step.node->op->is_control_flow() ? RunControlFlow(step, values)
                                                          : RunKernel(*step.node, values));
      Store(base, step.outputs, values);
      if (context_.alerted()) LG_RETURN_IF_ERROR(Poll());
    }
    Load(base, schedule.results, values);
    top_ = base;
    return absl::OkStatus();
  }

 private:
  absl::Status Poll() {
    const Enclosure* loop = std::ranges::find(path_, Role::kWhile, [](const Enclosure& e) { return e.node->op->role; });
    return context_.Poll(loop == path_.end() ? RunPosition() : RunPosition{loop->node->Describe(), loop->trips});
  }

  void Load(size_t base, const std::vector<Use>& uses, Values& values) {
    for (const auto [slot, is_last] : uses) {
      Value& value = slots_[base + slot];
      is_last ? values.emplace_back(std::move(value)) : values.emplace_back(value);
    }
  }

  void Store(size_t base, const std::vector<int>& slots, Values& values) {
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] != kUnused) slots_[base + slots[i]] = std::move(values[i]);
    }
    values.erase(values.begin(), values.end());
  }

  absl::Status RunKernel(const Node& node, Values& values) {
    LG_RETURN_IF_ERROR(tracker_ ? tracker_->RunNode(node, path_, absl::MakeSpan(values), outputs_)
                                : Evaluate(node, absl::MakeSpan(values), context_.environment(), outputs_));
    values.erase(values.begin(), values.end());
    for (Value& output : outputs_) values.push_back(std::move(output));
    outputs_.erase(outputs_.begin(), outputs_.end());
    return absl::OkStatus();
  }

  absl::Status RunControlFlow(const Schedule::Step& step, Values& values) {
    path_.push_back({step.node});
    absl::Status status = step.node->op->role == Role::kWhile ? RunLoop(step, values) : RunOneBody(step, values);
    if (!status.ok()) status = WithContext(status, path_.back().ToString());
    path_.pop_back();
    return status;
  }

  absl::Status RunOneBody(const Schedule::Step& step, Values& values) {
    if (step.node->op->role == Role::kCall) return Call(step.bodies[0], values);
    const int branch = TakenBranch(*step.node, values[0].array());
    values.erase(values.begin());
    return Call(step.bodies[branch], values);
  }

  absl::Status RunLoop(const Schedule::Step& step, Values& values) {
    const Schedule& cond = step.bodies[0];
    Values test;
    for (;; ++path_.back().trips) {
      test.erase(test.begin(), test.end());
      for (size_t i = 0; i < values.size(); ++i) test.push_back(cond.arguments[i] == kUnused ? Value() : values[i]);
      if (context_.alerted()) LG_RETURN_IF_ERROR(Poll());
      LG_RETURN_IF_ERROR(Call(cond, test));
      if (!IsTrue(test[0].array())) return absl::OkStatus();
      LG_RETURN_IF_ERROR(Call(step.bodies[1], values));
    }
  }

  RunContext& context_;
  NumericsTracker* tracker_;
  std::vector<Value> slots_;  // A stack of frames.
  size_t top_ = 0;
  Values outputs_;
  absl::InlinedVector<Enclosure, 4> path_;  // From the outside in.
};

class Interpreter : public Executable {
 public:
  Interpreter(Function function, bool check_numerics)
      : function_(std::move(function)), schedule_(MakeSchedule(*function_)), check_numerics_(check_numerics) {}

  absl::StatusOr<std::vector<Value>> Run(std::vector<Value> arguments, RunContext& context) const override {
    const SubnormalMode mode(!context.limits().keeps_subnormals);
    Values values(std::make_move_iterator(arguments.begin()), std::make_move_iterator(arguments.end()));
    LG_RETURN_IF_ERROR(check_numerics_ ? RunChecked(values, context)
                                       : Machine(context, nullptr).Call(schedule_, values));
    return std::vector<Value>(std::make_move_iterator(values.begin()), std::make_move_iterator(values.end()));
  }

 private:
  absl::Status RunChecked(Values& values, RunContext& context) const {
    NumericsTracker tracker(context);
    for (size_t i = 0; i < values.size(); ++i) {
      tracker.NoteFeed(function_->node(function_->arguments()[i]).name, values[i]);
    }
    LG_RETURN_IF_ERROR(Machine(context, &tracker).Call(schedule_, values));
    return tracker.Blame(values);
  }

  Function function_;  // Owns the nodes of the schedule.
  Schedule schedule_;
  bool check_numerics_;
};

}  // namespace

std::unique_ptr<Executable> MakeInterpreter(Function function, bool check_numerics) {
  return std::make_unique<Interpreter>(std::move(function), check_numerics);
}

}  // namespace loopgrad::internal
