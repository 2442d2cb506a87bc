#include "loopgrad/gradients/tie_terms.h"

#include "loopgrad/gradients/gradients.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/tangent_rules.h"
#include "loopgrad/gradients/tie_limits.h"
#include "loopgrad/gradients/tie_regions.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/transforms/prune.h"

namespace loopgrad::internal {
namespace {

// A term has some thirty nodes for each of its region, so this bounds the time to build it.
constexpr int kMaxRegionNodes = 200;

// Derivatives leave many nodes unused, which each further derivative would copy.
absl::StatusOr<Function> TraceAndPrune(absl::Span<const Type> arguments,
                                       absl::FunctionRef<Tensors(const Tensors&)> body) {
  LG_ASSIGN_OR_RETURN(const Function traced, TraceAlone("ties", arguments, body));
  LG_ASSIGN_OR_RETURN(const Function ordered, Rebuild(*traced, CopyNode));
  return Prune(*ordered);
}

absl::StatusOr<Function> TermOf(const FuncGraph& graph, const TieRegion& region) {
  LG_RETURN_IF_ERROR(region.function.status());
  std::vector<Type> arguments = graph.types(region.inputs);
  arguments.push_back(arguments[0]);
  return TraceAndPrune(arguments, [&](Tensors inputs) {
    const Tensor change = inputs.back();
    inputs.pop_back();
    return TermsAtTies(region, inputs, change);
  });
}

}  // namespace

TieTerms::TieTerms(GraphBuilder& graph, const Activity& activity, absl::Span<const Port> sources,
                   absl::Span<const Port> sinks)
    : graph_(&graph) {
  // A region may have an op with no second derivative. An empty one in its place still refuses a tie.
  for (int max_nodes : {kMaxRegionNodes, 0}) {
    bool has_failed = false;
    for (const TieRegion& region : FindTieRegions(graph, activity, sources, sinks, max_nodes)) {
      if (terms_.contains(region.decompositions[0])) continue;
      Term term{region.inputs, region.vectors, TermOf(graph, region), region.is_smooth};
      if (!term.function.ok() && max_nodes > 0) {
        has_failed = true;
        continue;
      }
      term.targets.insert(term.targets.end(), region.exits.begin(), region.exits.end());
      terms_[region.decompositions[0]] = std::move(term);
      for (NodeId id : region.decompositions) (attrs_[id] = graph.node(id).attrs).Set(kNearTiesAttr, true);
    }
    if (!has_failed) return;
  }
}

const Attrs& TieTerms::AttrsForRule(NodeId id) const {
  const auto found = attrs_.find(id);
  return found == attrs_.end() ? graph_->node(id).attrs : found->second;
}

std::vector<std::pair<Port, Tensor>> TieTerms::Forward(NodeId id, const Tensor& tangent) const {
  if (!terms_.contains(id)) return {};
  const Term& term = terms_.at(id);
  const NamePrefix prefix(TangentScope(graph_->node(id).name));
  const Tensors tangents =
      IfTied(id, term.function, Joined(TensorsAt(*graph_, term.inputs), {tangent}), TensorsAt(*graph_, term.targets));
  std::vector<std::pair<Port, Tensor>> terms;
  for (size_t i = 0; i < tangents.size(); ++i) terms.emplace_back(term.targets[i], tangents[i]);
  return terms;
}

Tensor TieTerms::Backward(NodeId id, absl::FunctionRef<Tensor(Port)> cotangent_of) const {
  if (!terms_.contains(id)) return {};
  const Term& term = terms_.at(id);
  if (!term.function.ok()) return Tensor(term.function.status());
  const NamePrefix prefix(BackwardScope(graph_->node(id).name));
  Tensors arguments = TensorsAt(*graph_, term.inputs);
  for (Port target : term.targets) {
    const Tensor cotangent = cotangent_of(target);
    arguments.push_back(cotangent.defined() ? cotangent : ZerosOf(TensorAt(*graph_, target)));
  }
  const absl::StatusOr<Function> transposed = TraceAndPrune(TypesOf(arguments), [&](const Tensors& given) {
    const auto first_cotangent = given.begin() + std::ssize(term.inputs);
    const Tensor change = Identity(StandInCotangent(given[0]));
    const Tensors tangents = Inline(**term.function, Joined(Tensors(given.begin(), first_cotangent), {change}));
    return Vjp(tangents, {change}, Tensors(first_cotangent, given.end()));
  });
  return IfTied(id, transposed, arguments, {arguments[0]})[0];
}

Tensors TieTerms::IfTied(NodeId id, const absl::StatusOr<Function>& function, const Tensors& arguments,
                         const Tensors& results) const {
  if (!function.ok()) return {results.size(), Tensor(function.status())};
  const auto zeros = [&] {
    Tensors all;
    for (const Tensor& result : results) all.push_back(ZerosOf(result));
    return all;
  };
  Tensors terms =
      FlatIf(HasTie(OutputsOf(*graph_, id), Tie::kNear), {[&] { return Inline(**function, arguments); }}, zeros);
  if (const absl::Status error = FirstError(terms); !error.ok()) return {results.size(), Tensor(error)};
  GraphBuilder& graph = *GraphOf(terms[0]);
  Node branch = graph.node(PortOf(terms[0]).node);
  branch.attrs.Set(kCarefulAttr, true);
  if (terms_.at(id).is_smooth) branch.attrs.Set(kSmoothAtTiesAttr, true);
  graph.RecordError(graph.Replace(PortOf(terms[0]).node, std::move(branch)));
  return terms;
}

}  // namespace loopgrad::internal
