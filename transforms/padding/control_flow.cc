// Bodies are built anew and capture what they use, so they see the counts around them. Only what a loop carries and
// what a branch returns needs a layout.

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/padding/padder.h"

namespace loopgrad::internal::padding {
namespace {

// Each try of a loop builds its whole body, so these keep the tries of a nest few.
constexpr int kMaxTries = 4;
constexpr int kMaxNestingToTry = 1;

// For the interpreter, as `x` has no fixed shape.
Tensor PaddedTo(const Tensor& x, const Dims& dims) {
  const Tensor shape = DimVector(dims, kInt32);
  return Reshape(Op("Pad", {x, Stack({0 * shape, shape - ShapeOf(x)}, 1)}), shape);
}

// The tensors that `x` crosses as. Without a layout it has its true size.
Tensors Parts(const Held& x, const std::optional<Layout>& layout, Padder& here) {
  if (x.tape != nullptr) return {x.data, x.counts};
  if (!layout) return {here.Cut(x)};
  const Tensor data = x.is_fixed_or_padded() ? Resized(x.data, layout->mosts()) : PaddedTo(x.data, layout->mosts());
  return Joined({data}, layout->Counts(x.type.dims(), here.extents()));
}

Held FromParts(absl::Span<const Tensor> parts, const Node* tape, const std::optional<Layout>& layout, Extents& there) {
  if (tape != nullptr) return {parts[0], TypeOf(parts[0]), tape, parts[1]};
  if (!layout) return Held::Plain(parts[0]);
  return {parts[0], Type::Tensor(parts[0].dtype(), layout->Received(parts.subspan(1), there))};
}

class LoopPadder {
 public:
  LoopPadder(Padder& outer, const Node& node, const Helds& inputs) : outer_(outer), node_(node), inputs_(inputs) {
    for (const LoopVariable& source : WhileOp(node).variables()) {
      if (source.is_invariant) continue;
      const Type& type = node.outputs[source.index];
      const Held& initial = inputs[source.index];
      Variable& variable = variables_.emplace_back(source, type.SameShape(outer.source().type(source.initial)));
      const bool may_try = variable.keeps_shape || WhileOp(node).body()->nesting() <= kMaxNestingToTry;
      if (!type.is_fixed() && initial.is_fixed_or_padded() && may_try)
        variable.layout = Layout::Of(initial.type.dims(), outer.extents(), outer.extents());
      variable.growth.assign(initial.type.dims().size(), 0);
    }
  }

  Helds Run() {
    const auto items = outer_.job().items;
    for (int tries = 1;; ++tries) {
      for (Variable& variable : variables_) {
        if (tries == kMaxTries && !variable.keeps_shape) variable.layout.reset();
      }
      if (std::optional<Helds> outputs = Try()) return *std::move(outputs);
      outer_.job().items = items;
    }
  }

 private:
  struct Variable {
    LoopVariable source;
    bool keeps_shape;  // As the source's types tell.
    std::optional<Layout> layout;
    // Along each axis, what one trip adds to its room.
    Dims growth;
  };

  // From the best to the worst.
  enum class Fit : uint8_t { kServes, kWidened, kFails };

  // Nothing if a layout had to change.
  std::optional<Helds> Try() {
    LoopBuilder loop(outer_.target(), node_.name);
    Padder cond(outer_, node_, *WhileOp(node_).cond(), *loop.cond());
    Padder body(outer_, node_, *WhileOp(node_).body(), *loop.body());
    Helds in_cond = inputs_;
    Helds in_body = inputs_;
    std::vector<LoopBuilder::Group> groups;
    for (const Variable& variable : variables_) {
      const int i = variable.source.index;
      const Tensors parts = Parts(inputs_[i], variable.layout, outer_);
      std::vector<Type> types;
      for (const Tensor& part : parts) types.push_back(TypeOf(part).WithoutValues());
      if (!variable.layout) types[0] = node_.outputs[i].WithoutSymbols();
      if (inputs_[i].tape != nullptr) types[1] = Type::List(Type::Any(kInt32), Dim());
      const std::string& name = WhileOp(node_).body()->node(variable.source.in_body.node).name;
      const LoopBuilder::Group& group = groups.emplace_back(loop.AddAll(parts, types, name));
      in_cond[i] = FromParts(group.in_cond, inputs_[i].tape, variable.layout, cond.extents());
      in_body[i] = FromParts(group.in_body, inputs_[i].tape, variable.layout, body.extents());
    }
    {
      const Context context(loop.cond());
      loop.SetCondition(cond.Cut(cond.Run(in_cond)[0]));
    }
    {
      const Context context(loop.body());
      const Helds next = body.Run(in_body);
      bool holds = true;
      for (Variable& variable : variables_) holds &= FitNext(variable, next[variable.source.index], body);
      if (!holds) return std::nullopt;
      for (size_t k = 0; k < groups.size(); ++k)
        loop.SetNext(groups[k], Parts(next[variables_[k].source.index], variables_[k].layout, body));
    }
    const Results results = loop.Finish();
    Helds outputs = inputs_;
    for (size_t k = 0; k < groups.size(); ++k) {
      const int i = variables_[k].source.index;
      outputs[i] = FromParts(groups[k].Among(results), inputs_[i].tape, variables_[k].layout, outer_.extents());
    }
    return outputs;
  }

  // False if the variable's layout does not serve `next`. It then has a wider one to try, or none.
  bool FitNext(Variable& variable, const Held& next, Padder& body) const {
    if (!variable.layout || variable.keeps_shape) return true;
    Fit fit = next.is_fixed_or_padded() && next.type.rank() == std::ssize(variable.growth) ? Fit::kServes : Fit::kFails;
    for (int axis = 0; fit != Fit::kFails && axis < next.type.rank(); ++axis)
      fit = std::max(fit, FitAxis(variable.layout->axes[axis], variable.growth[axis], next.type.dim(axis), body));
    if (fit == Fit::kWidened && !variable.layout->Fits(next.type.dtype(), outer_.extents())) fit = Fit::kFails;
    if (fit == Fit::kFails) variable.layout.reset();
    return fit == Fit::kServes;
  }

  // An axis that is seen to change gets a count, and room for as much growth on each trip as on the first.
  Fit FitAxis(Layout::Axis& axis, Dim& growth, Dim next, Padder& body) const {
    if (body.extents().Resolved(axis.size).SameAs(next)) return Fit::kServes;
    const Room room = axis.room;
    const Room needed = body.extents().RoomOf(next);
    const Dim excess = Larger(needed.most - room.most, 0);
    if (excess != 0 && !outer_.may_assume()) return Fit::kFails;
    if (!axis.has_count()) {
      growth = excess;
      const Room trips = excess == 0 ? Room{0, /*is_sparse=*/false} : outer_.RoomForTrips(node_).value_or(Room());
      const bool is_sparse =
          room.is_sparse || needed.is_sparse || trips.is_sparse || IsMuchLess(needed.most, room.most);
      axis = {Dim(), {room.most + excess * trips.most, is_sparse}};
      return Fit::kWidened;
    }
    if (!IsAtMost(excess, growth)) return Fit::kFails;
    if (excess != 0) {
      body.Require(node_, body.extents().CountOf(next) <= DimScalar(room.most),
                   "compiled code needs its state to grow by the same amount on each trip");
    }
    return Fit::kServes;
  }

  Padder& outer_;
  const Node& node_;
  const Helds& inputs_;
  std::vector<Variable> variables_;
};

struct Branch {
  std::shared_ptr<GraphBuilder> graph;
  std::unique_ptr<Padder> padder;
  Helds results;
};

std::optional<Layout> LayoutOfResult(absl::Span<const Branch> branches, int i, const Extents& outside) {
  std::optional<Layout> layout;
  for (const Branch& branch : branches) {
    const Held& result = branch.results[i];
    if (!result.is_fixed_or_padded()) return std::nullopt;
    const Layout own = Layout::Of(result.type.dims(), branch.padder->extents(), outside);
    layout = Layout::Common(layout.value_or(own), own);
    if (!layout) return std::nullopt;
  }
  return layout->Fits(branches[0].results[i].type.dtype(), outside) ? layout : std::nullopt;
}

}  // namespace

Helds PadLoop(Padder& padder, const Node& loop, const Helds& inputs) { return LoopPadder(padder, loop, inputs).Run(); }

Helds PadBranches(Padder& padder, const Node& node, const Helds& inputs) {
  const absl::Span<const Held> operands = ControlOp(node).OperandsAmong<Held>(inputs);
  std::vector<Branch> branches;
  std::vector<std::shared_ptr<GraphBuilder>> graphs;
  for (const Function& source : node.functions()) {
    Branch& branch = branches.emplace_back(graphs.emplace_back(GraphBuilder::Create(source->name(), &padder.target())));
    const Context context(branch.graph.get());
    branch.padder = std::make_unique<Padder>(padder, node, *source, *branch.graph);
    branch.results = branch.padder->Run({operands.begin(), operands.end()});
  }
  std::vector<std::optional<Layout>> layouts;
  std::vector<int> ends = {0};
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    layouts.push_back(node.outputs[i].is_fixed() ? std::nullopt : LayoutOfResult(branches, i, padder.extents()));
    for (const Branch& branch : branches) {
      const Context context(branch.graph.get());
      const absl::Status status = branch.graph->AddResults(Parts(branch.results[i], layouts[i], *branch.padder));
      if (!status.ok()) return {{Tensor(status)}};
    }
    ends.push_back(static_cast<int>(graphs[0]->results().size()));
  }
  const Tensors selector = ControlOp(node).selector().empty() ? Tensors() : Tensors{padder.Cut(inputs[0])};
  const Results applied =
      ApplyBranches(node.op->role, padder.target(), graphs, selector, node.name, node.location, CarefulMarkOf(node));
  const Tensors parts = applied.all(ends.back());
  Helds outputs;
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    outputs.push_back(FromParts(absl::MakeConstSpan(parts).subspan(ends[i], ends[i + 1] - ends[i]),
                                branches[0].results[i].tape, layouts[i], padder.extents()));
  }
  return outputs;
}

}  // namespace loopgrad::internal::padding
