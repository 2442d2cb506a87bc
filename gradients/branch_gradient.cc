// The gradient of an If, a Case or a call: a second one on the same selector.

#include <algorithm>
#include <deque>

#include "loopgrad/gradients/body_gradient.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/sweep.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"

namespace loopgrad::internal {
namespace {

class BranchGradient {
 public:
  BranchGradient(Sweep& sweep, NodeId id)
      : sweep_(sweep), outer_(sweep.frame()), graph_(outer_.forward), id_(id), node_(graph_.node(id)) {}

  absl::Status Run(absl::Span<const Activity> inside, const Tensors& cotangents) {
    const std::vector<Function> functions = node_.functions();
    Tensors sums;
    for (int i = 0; i < functions[0]->argument_count(); ++i) {
      bool is_active = false;
      for (size_t b = 0; b < functions.size(); ++b) is_active |= inside[b].IsActive(functions[b]->argument(i));
      if (!is_active) continue;
      active_.push_back(i);
      sums.push_back(sweep_.Take(Operand(i)));
    }
    std::optional<int64_t> most_bytes = 0;
    for (size_t b = 0; b < functions.size(); ++b) {
      Branch& branch = branches_.emplace_back(outer_, id_, *functions[b], inside[b]);
      LG_RETURN_IF_ERROR(Plan(branch, cotangents, sums));
      const std::optional<int64_t> bytes = branch.body.frame().stored_bytes;
      most_bytes = bytes && most_bytes ? std::max(bytes, most_bytes) : std::nullopt;
    }
    outer_.stored_bytes =
        most_bytes && outer_.stored_bytes ? std::optional(*outer_.stored_bytes + *most_bytes) : std::nullopt;
    LG_RETURN_IF_ERROR(ReplaceForwardNode());
    return ApplyBackwardNode();
  }

 private:
  struct Branch {
    Branch(Frame& outer, NodeId id, const FuncGraph& function, const Activity& activity)
        : body(outer, id, function, activity) {}

    BodyGradient body;
    Tensors seeds;
    // For each active operand, its sum so far if this branch adds nothing to it.
    Tensors untouched;
    int first_tape = 0;
  };

  Port Operand(int i) const { return ControlOp(node_).operands()[i]; }

  // Each operand's sum so far goes through the branch, which adds to it in place.
  absl::Status Plan(Branch& branch, const Tensors& cotangents, const Tensors& sums) const {
    const FuncGraph& function = branch.body.forward();
    const Activity& activity = branch.body.frame().activity;
    std::vector<Port> seeded;
    const auto seed = [&](Port port, const Tensor& cotangent) {
      if (!cotangent.defined() || !activity.IsActive(port)) return;
      seeded.push_back(port);
      branch.seeds.push_back(cotangent);
    };
    std::vector<int> wanted;
    for (size_t k = 0; k < active_.size(); ++k) {
      const Port argument = function.argument(active_[k]);
      seed(argument, sums[k]);
      branch.untouched.push_back(activity.IsActive(argument) ? Tensor() : sums[k]);
      if (!branch.untouched[k].defined()) wanted.push_back(active_[k]);
    }
    for (size_t i = 0; i < cotangents.size(); ++i) seed(function.results()[i], cotangents[i]);
    return branch.body.Plan(seeded, wanted);
  }

  // Every branch passes the tapes of the others through.
  absl::Status ReplaceForwardNode() {
    Node node = node_;
    for (Branch& branch : branches_) {
      branch.first_tape = static_cast<int>(tapes_.size());
      for (const Tape& tape : branch.body.frame().tapes) {
        tapes_.push_back(outer_.OpenTape(tape.element));
        LG_ASSIGN_OR_RETURN(node.inputs.emplace_back(), graph_.Import(outer_.tapes[tapes_.back()].forward_in));
      }
      node.control_inputs.insert(node.control_inputs.end(), branch.body.reads().begin(), branch.body.reads().end());
    }
    std::vector<Function> functions;
    for (Branch& branch : branches_) {
      GraphBuilder& function = branch.body.forward();
      const std::vector<Tape>& own = branch.body.frame().tapes;
      std::vector<NodeId> arguments = function.arguments();
      arguments.resize(arguments.size() - own.size());
      for (int t = 0; t < std::ssize(tapes_); ++t) {
        const int k = t - branch.first_tape;
        const bool is_own = k >= 0 && k < std::ssize(own);
        const Port list = is_own ? PortOf(own[k].forward_in)
                                 : function.AddArgument(TapeType(outer_.tapes[tapes_[t]].element), "accumulator");
        arguments.push_back(list.node);
        function.AddResult(is_own ? PortOf(own[k].forward_out) : list);
      }
      function.set_arguments(std::move(arguments));
      for (const Supply& supply : branch.body.supplies()) {
        if (node.op->role != Role::kCall || supply.way != Supply::Way::kAccumulated) continue;
        returned_[supply.port] = static_cast<int>(function.results().size());
        function.AddResult(supply.port);
      }
      LG_ASSIGN_OR_RETURN(functions.emplace_back(), branch.body.FinishForward());
    }
    if (tapes_.empty() && returned_.empty() && node.control_inputs == node_.control_inputs) return absl::OkStatus();
    node.set_functions(std::move(functions));
    return graph_.Replace(id_, std::move(node));
  }

  Tensors EmitBranch(Branch& branch, Tensors lists) const {
    const auto own = absl::MakeSpan(lists).subspan(branch.first_tape, branch.body.frame().tapes.size());
    const Tensors wanted = branch.body.EmitBackward(
        branch.seeds, own, [&](const Supply& supply) { return TensorAt(graph_, {id_, returned_.at(supply.port)}); });
    Tensors results;
    auto next = wanted.begin();
    for (const Tensor& untouched : branch.untouched) results.push_back(untouched.defined() ? untouched : *next++);
    results.insert(results.end(), lists.begin(), lists.end());
    return results;
  }

  absl::Status ApplyBackwardNode() {
    Tensors lists;
    for (int t = 0; t < std::ssize(tapes_); ++t) {
      lists.push_back(outer_.TurnTape(tapes_[t], TensorAt(graph_, {id_, static_cast<int>(node_.outputs.size()) + t})));
    }
    std::vector<std::shared_ptr<GraphBuilder>> bodies;
    for (Branch& branch : branches_) {
      LG_ASSIGN_OR_RETURN(bodies.emplace_back(), Trace(BackwardScope(branch.body.forward().name()), &outer_.backward,
                                                       {}, [&](const Tensors&) { return EmitBranch(branch, lists); }));
    }
    const Tensors selector = TensorsAt(graph_, ControlOp(node_).selector());
    const Results results = ApplyBranches(node_.op->role, outer_.backward, bodies, selector, BackwardScope(node_.name));
    const int count = static_cast<int>(active_.size());
    for (int k = 0; k < count; ++k) sweep_.Add(Operand(active_[k]), results[k]);
    for (int t = 0; t < std::ssize(tapes_); ++t) outer_.tapes[tapes_[t]].backward_out = results[count + t];
    return results.status();
  }

  Sweep& sweep_;
  Frame& outer_;
  GraphBuilder& graph_;
  NodeId id_;
  const Node node_;  // As it was.
  std::vector<int> active_;
  std::deque<Branch> branches_;
  std::vector<int> tapes_;                   // In the outer frame: those of each branch in turn.
  absl::flat_hash_map<Port, int> returned_;  // From what a call stores to its new output.
};

}  // namespace

absl::Status DifferentiateBranches(Sweep& sweep, NodeId id, absl::Span<const Activity> inside,
                                   const Tensors& cotangents) {
  return BranchGradient(sweep, id).Run(inside, cotangents);
}

}  // namespace loopgrad::internal
