// The gradient of an independent loop is an independent loop. The forward loop stores nothing:
//
//   for each problem, in the forward order:
//     solve it again, with tapes of its own
//     pull its cotangents back
//
// So a tape holds one problem. The backward loop also has the results of the forward one, and FuseMaps lets it stand
// for both where it can.

#include <algorithm>
#include <utility>

#include "loopgrad/gradients/loop_gradient.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/provenance.h"
#include "loopgrad/gradients/retype.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/tape_plan.h"
#include "loopgrad/gradients/trip.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/transforms/prune.h"

namespace loopgrad::internal {
namespace {

using Kind = Sharing::Kind;

// Whether any node or result of `function` uses each of its arguments.
std::vector<bool> UsedArguments(const FuncGraph& function) {
  std::vector<bool> is_used(function.size());
  for (Port result : function.results()) is_used[result.node] = true;
  for (NodeId id = 0; id < function.size(); ++id) {
    for (Port input : function.node(id).inputs) is_used[input.node] = true;
  }
  std::vector<bool> arguments;
  for (NodeId id : function.arguments()) arguments.push_back(is_used[id]);
  return arguments;
}

// Unlike Inline, this keeps the assertions.
Tensors InlineAll(const FuncGraph& function, const Tensors& arguments) {
  Rewriter rewriter(function);
  rewriter.BindArguments(arguments);
  const absl::Status status = rewriter.Visit(function.Order(), CopyNode);
  return status.ok() ? rewriter.At(function.results()) : Tensors(function.results().size(), Tensor(status));
}

class IndependentGradient {
 public:
  IndependentGradient(Sweep& sweep, NodeId id, absl::Span<const Sharing> sharing, absl::Span<const int> active)
      : sweep_(sweep),
        outer_(sweep.frame()),
        graph_(outer_.forward),
        id_(id),
        loop_(graph_.node(id)),
        sharing_(sharing),
        active_(active) {}

  absl::Status Run(const Tensors& cotangents) {
    std::vector<Explanation::Loop>& explained = outer_.job.explanation.loops;
    const size_t entry = explained.size();
    explained.push_back({.name = outer_.path + loop_.name, .bytes_per_iteration = 0, .is_independent = true});
    LG_ASSIGN_OR_RETURN(const Function trip, WithValuesForHandles(*WhileOp(loop_).body()));
    const bool was_in_problem = std::exchange(outer_.job.is_in_problem, true);
    LG_ASSIGN_OR_RETURN(const Function both,
                        Pullback(*trip, active_, active_, outer_.job, outer_.path + loop_.name + "/",
                                 /*keeps_results=*/true));
    outer_.job.is_in_problem = was_in_problem;
    LG_RETURN_IF_ERROR(Repeat(*both, /*all=*/false));
    const std::vector<bool> is_used = UsedArguments(*pullback_);
    explained[entry].values = Explain(is_used);
    // In a loop or a branch, the first values of the totals and the rows would have to be stored.
    bool repeats_all = outer_.runs_once;
    for (int i = 0; i < std::ssize(sharing_); ++i) repeats_all |= is_used[i] && IsCarried(i);
    if (repeats_all) LG_RETURN_IF_ERROR(Repeat(*both, /*all=*/true));
    return ApplyBackwardLoop(cotangents);
  }

 private:
  bool IsCarried(int i) const { return sharing_[i].kind == Kind::kRows || sharing_[i].kind == Kind::kTotal; }

  // Chooses the forward variables that the backward loop has too: the counters, or `all` but the invariants.
  absl::Status Repeat(const FuncGraph& both, bool all) {
    std::vector<Port> results(both.results().begin(), both.results().begin() + std::ssize(active_));
    repeated_.clear();
    for (int i = 0; i < std::ssize(sharing_); ++i) {
      if (sharing_[i].kind != Kind::kCounter && !(all && IsCarried(i))) continue;
      repeated_.push_back(i);
      results.push_back(both.results()[active_.size() + i]);
    }
    LG_ASSIGN_OR_RETURN(const Function narrow, Rebuild(both, CopyNode, {.results = std::move(results)}));
    LG_ASSIGN_OR_RETURN(pullback_, Prune(*narrow));
    return absl::OkStatus();
  }

  std::vector<Explanation::Value> Explain(const std::vector<bool>& is_used) const {
    const FuncGraph& body = *WhileOp(loop_).body();
    std::vector<Explanation::Value> values;
    for (int i = 0; i < std::ssize(sharing_); ++i) {
      if (!is_used[i]) continue;
      Reason reason = {"recomputed", "the backward loop solves each problem again"};
      if (sharing_[i].kind == Kind::kInvariant) {
        const auto kind = loop_.outputs[i].is_resource() ? Provenance::Kind::kOuterRead : Provenance::Kind::kOuter;
        reason = ReasonFor({.way = Supply::Way::kDirect}, body.node(body.arguments()[i]), {kind});
      }
      values.push_back({body.TensorName(body.argument(i)), std::string(reason.how), std::string(reason.why)});
    }
    return values;
  }

  // A variable with no value is read as zeros before the loop. The forward loop would then fail, but may not run.
  void RequireValue(Port handle, LoopBuilder& backward) const {
    const Tensor has_value =
        ReadBeforehand({graph_, id_}, {.name = "has_value", .op = &OpNamed("VarIsInitializedOp")}, handle);
    graph_.AddControlInput(id_, PortOf(has_value).node);
    const Context in_body(backward.body());
    Assert(has_value, HasNoValue(graph_.type(handle).variable()));
  }

  absl::Status ApplyBackwardLoop(const Tensors& given) {
    const FuncGraph& cond = *WhileOp(loop_).cond();
    const std::vector<bool> is_used = UsedArguments(*pullback_);
    const std::vector<bool> is_tested = cond.NeededByResults();
    LoopBuilder backward(outer_.backward, BackwardScope(loop_.name));
    Tensors in_body(sharing_.size());
    for (int i = 0; i < std::ssize(sharing_); ++i) {
      const bool is_needed = is_used[i] || is_tested[cond.arguments()[i]];
      if (!is_needed || sharing_[i].kind != Kind::kInvariant) continue;
      in_body[i] = InvariantOf(graph_, id_, i);
      if (loop_.outputs[i].is_resource()) RequireValue(loop_.inputs[i], backward);
    }
    Tensors in_cond = in_body;

    backward.AddCounter();
    const LoopBuilder::Group cotangents = AddCotangents(sweep_, id_, active_, given, backward);
    for (int i : repeated_) {
      const FuncGraph& body = *WhileOp(loop_).body();
      const LoopBuilder::Variable variable = backward.Add(
          TensorAt(graph_, loop_.inputs[i]), loop_.outputs[i].WithoutSymbols(), body.node(body.arguments()[i]).name);
      in_cond[i] = variable.in_cond;
      in_body[i] = variable.in_body;
    }
    {
      const Context context(backward.cond());
      backward.SetCondition(Inline(cond, in_cond)[0]);
    }
    {
      const Context context(backward.body());
      Tensors next = InlineAll(*pullback_, Joined(in_body, cotangents.in_body));
      // A sum's cotangent comes back as it was, though the branches and loops on its way may hide that.
      for (size_t k = 0; k < active_.size(); ++k) {
        if (sharing_[active_[k]].kind == Kind::kTotal && next[k].ok()) next[k] = cotangents.in_body[k];
      }
      for (int k = 0; k < std::ssize(next); ++k) backward.SetNext(cotangents.first + k, next[k]);
    }
    const Results results = backward.Finish();
    const Tensors sums = cotangents.Among(results);
    for (size_t k = 0; k < active_.size(); ++k) sweep_.Add(loop_.inputs[active_[k]], sums[k]);
    return results.status();
  }

  Sweep& sweep_;
  Frame& outer_;
  GraphBuilder& graph_;
  NodeId id_;
  const Node loop_;  // As it was.
  absl::Span<const Sharing> sharing_;
  absl::Span<const int> active_;
  // From the loop's variables and the cotangents to the next cotangents, and the next of the repeated variables.
  Function pullback_;
  std::vector<int> repeated_;
};

}  // namespace

std::optional<std::vector<Sharing>> SharingForGradient(const FuncGraph& graph, const Node& loop,
                                                       absl::Span<const int> active) {
  std::vector<Type> inputs = graph.types(loop.inputs);
  // A run may feed any constant of the top level.
  if (graph.name().empty()) std::ranges::transform(inputs, inputs.begin(), &Type::WithoutValues);
  absl::StatusOr<std::vector<Sharing>> sharing = FindIndependence(loop, inputs);
  if (!sharing.ok() || !PureTrip(graph, loop).ok()) return std::nullopt;
  // The cotangent of a product's or a maximum's term depends on the terms after it.
  const auto is_linear = [&](int i) {
    return (*sharing)[i].kind != Kind::kTotal || Is(*(*sharing)[i].combine, "AddV2");
  };
  return std::ranges::all_of(active, is_linear) ? std::optional(*std::move(sharing)) : std::nullopt;
}

absl::Status DifferentiateEachProblem(Sweep& sweep, NodeId id, absl::Span<const Sharing> sharing,
                                      absl::Span<const int> active, const Tensors& cotangents) {
  return IndependentGradient(sweep, id, sharing, active).Run(cotangents);
}

}  // namespace loopgrad::internal
