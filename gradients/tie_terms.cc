#include "loopgrad/gradients/tie_terms.h"

#include <algorithm>
#include <limits>

#include "loopgrad/gradients/gradients.h"
#include "loopgrad/gradients/naming.h"
#include "loopgrad/gradients/tangent_rules.h"
#include "loopgrad/gradients/tie_regions.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"

namespace loopgrad::internal {
namespace {

// A term has some thirty nodes for each of its region, so this bounds the time to build it.
constexpr int kMaxRegionNodes = 200;

constexpr char kRefusal[] =
    "there is no derivative at these repeated eigenvalues or singular values, as a result depends on the choice among "
    "their vectors. Finish a smooth function of the matrix in the body that decomposes it, and differentiate it once";

// Steps that part all tied values, and lift singular values from zero. They are centred, so that the limit is also
// right to first order in a gap that is not quite closed.
Tensor SpreadingSteps(absl::Span<const Tensor> outputs) {
  const Tensor& values = outputs[0];
  const auto count = [&](const Tensor& marks) { return Sum(Cast(marks, values.dtype()), -1); };
  const Tensor starts_cluster = !Any(Tril(IsTie(values, Gap::kDifference, Tie::kNear), -1), -1);
  const Tensor together = GapsOf(Cumsum(Cast(starts_cluster, kInt32), -1), Gap::kDifference) == 0;
  const Tensor steps = 0.5 * (count(Tril(together)) - count(Triu(together)));
  if (outputs.size() == 2) return steps;
  return steps + Where(Any(together && IsTie(values, Gap::kValue, Tie::kNear), -1), count(together), 0);
}

// A matrix like `x` with no pattern that a function could be blind to.
Tensor Irregular(const Tensor& x) {
  const Tensor row = Cumsum(FilledAs(x, 1), -2);
  const Tensor column = Cumsum(FilledAs(x, 1), -1);
  return Sin(row * (0.7 * row + 1.9 * column) + 1.3 * column * column);
}

Tensor Largest(const Tensor& x) { return Cast(Max(Abs(x)), kFloat64); }

// The body of a term.
class TermBuilder {
 public:
  TermBuilder(const TieRegion& region, const Tensors& inputs, size_t output_count)
      : region_(region),
        inputs_(inputs),
        outputs_(inputs.begin() + 1, inputs.begin() + 1 + static_cast<ptrdiff_t>(output_count)),
        steps_(SpreadingSteps(outputs_)) {}

  Tensors Build(const Tensor& change) const {
    // Across a near tie the limit serves where it is more exact than the quotient.
    const Tensor takes_near_limit = !Notices(Tie::kNear);
    const Tensor checked =
        CheckNumerics(Where(Notices(Tie::kExact), std::numeric_limits<double>::quiet_NaN(), 1.0), kRefusal);
    const Tensors quotients = TurnsOfVectors(outputs_, change, [&](const Tensor& numerators, Gap gap) {
      const Tensor is_wanted = Band(gap, Tie::kNear) && !takes_near_limit;
      return Where(is_wanted, OverGaps(numerators, values(), gap, Tie::kExact), 0) * Cast(checked, change.dtype());
    });
    Tensors terms;
    for (Port port : region_.vectors) terms.push_back(quotients[port.index - 1]);
    const auto has_limit = [&](Gap gap) {
      return Band(gap, Tie::kExact) || (Band(gap, Tie::kNear) && takes_near_limit);
    };
    return Joined(terms, Respond(change, has_limit).mixed);
  }

 private:
  // The exits, and their derivatives along a turn of the vectors, along the steps, and along both.
  struct Response {
    Tensors exits;
    Tensors turned;
    Tensors spread;
    Tensors mixed;
  };

  const Tensor& values() const { return outputs_[0]; }

  // The ties of that kind and no closer one.
  Tensor Band(Gap gap, Tie tie) const {
    const Tensor is_exact = IsTie(values(), gap, Tie::kExact);
    return tie == Tie::kExact ? is_exact : IsTie(values(), gap, tie) && !is_exact;
  }

  Response Respond(const Tensor& change, absl::FunctionRef<Tensor(Gap)> is_turned) const {
    const Tensors turns = TurnsOfVectors(outputs_, change, [&](const Tensor& numerators, Gap gap) {
      const Tensor slopes = GapsOf(steps_, gap);
      const Tensor counts = is_turned(gap) && slopes != 0;
      return Where(counts, numerators, 0) / Where(counts, slopes, 1);
    });
    // Copies, as the turns themselves must not move.
    Tensors copies = inputs_;
    for (size_t i = 0; i <= outputs_.size(); ++i) copies[i] = Identity(copies[i]);
    const auto spread = [&](const Tensors& ys) {
      return Jvp(ys, {copies[0], copies[1]}, {ChangeOfValues(outputs_, steps_), steps_});
    };
    Response response{.exits = Inline(**region_.function, copies)};
    response.turned = Jvp(response.exits, Tensors(copies.begin() + 2, copies.begin() + 2 + std::ssize(turns)), turns);
    const Tensors both = spread(Joined(response.exits, response.turned));
    response.spread.assign(both.begin(), both.begin() + std::ssize(response.exits));
    response.mixed.assign(both.begin() + std::ssize(response.exits), both.end());
    return response;
  }

  // Whether turning the vectors of such ties moves an exit by more than rounding does.
  Tensor Notices(Tie tie) const {
    const Response response = Respond(Irregular(inputs_[0]), [&](Gap gap) { return Band(gap, tie); });
    const DType dtype = values().dtype();
    Tensor notices = Operand(false).tensor();
    for (size_t i = 0; i < response.exits.size(); ++i) {
      const DType coarser = Abs(response.exits[i]).dtype() == kFloat32 ? kFloat32 : dtype;
      Tensor noise = RelativeWidth(Tie::kNear, coarser) * Largest(response.exits[i]);
      // An exit may be near zero, and is no more exact than the values that it is made from.
      if (tie == Tie::kExact) {
        const Tensor slope = Largest(response.spread[i]) + Largest(response.mixed[i]);
        noise += 16 * RelativeWidth(Tie::kExact, coarser) * Largest(values()) * slope;
      }
      notices = notices || Largest(response.turned[i]) > noise;
    }
    return notices;
  }

  const TieRegion& region_;
  const Tensors& inputs_;
  Tensors outputs_;
  Tensor steps_;
};

absl::StatusOr<Function> TraceAlone(const std::vector<Type>& arguments,
                                    absl::FunctionRef<Tensors(const Tensors&)> build) {
  LG_ASSIGN_OR_RETURN(const auto graph, Trace("ties", nullptr, arguments, build));
  return graph->Finish();
}

absl::StatusOr<Function> TermOf(const FuncGraph& graph, const TieRegion& region) {
  LG_RETURN_IF_ERROR(region.function.status());
  std::vector<Type> arguments = graph.types(region.inputs);
  arguments.push_back(arguments[0]);
  return TraceAlone(arguments, [&](Tensors inputs) {
    const Tensor change = inputs.back();
    inputs.pop_back();
    return TermBuilder(region, inputs, graph.node(region.decompositions[0]).outputs.size()).Build(change);
  });
}

}  // namespace

TieTerms::TieTerms(GraphBuilder& graph, const Activity& activity, absl::Span<const Port> sinks) : graph_(&graph) {
  // A region may have an op with no second derivative. Empty regions then still refuse a tie.
  for (int max_nodes : {kMaxRegionNodes, 0}) {
    terms_.clear();
    attrs_.clear();
    for (const TieRegion& region : FindTieRegions(graph, activity, sinks, max_nodes)) {
      Term term{region.inputs, region.vectors, TermOf(graph, region)};
      term.targets.insert(term.targets.end(), region.exits.begin(), region.exits.end());
      terms_[region.decompositions[0]] = std::move(term);
      for (NodeId id : region.decompositions) (attrs_[id] = graph.node(id).attrs).Set(kNearTiesAttr, true);
    }
    if (std::ranges::all_of(terms_, [](const auto& entry) { return entry.second.function.ok(); })) return;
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
  const absl::StatusOr<Function> transposed = TraceAlone(TypesOf(arguments), [&](const Tensors& given) {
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
  graph.RecordError(graph.Replace(PortOf(terms[0]).node, std::move(branch)));
  return terms;
}

}  // namespace loopgrad::internal
