#include "loopgrad/gradients/provenance.h"

#include <algorithm>

#include "loopgrad/graph/effects.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/decisions.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

using Kind = Provenance::Kind;

// The type that argument i has on every entry to the body, in the outer graph's symbols.
const Type& EntryType(const BodySite& site, int i) {
  return site.is_loop() ? site.node().outputs[i] : site.outer.type(site.input(i));
}

// An argument of which the one-input `node` would say the same as of its own input, on any trip.
std::optional<int> ArgumentOfSameShape(const BodySite& site, const FuncGraph& body, const Node& node) {
  const auto same = [&](const Type& a, const Type& b) {
    return Is(node, "TensorListLength") ? a.length().SameAs(b.length()) : a.SameShape(b);
  };
  for (int i = 0; i < site.operand_count; ++i) {
    if (same(body.type(node.inputs[0]), body.type(body.argument(i))) &&
        same(EntryType(site, i), site.outer.type(site.input(i)))) {
      return i;
    }
  }
  return std::nullopt;
}

// An argument and an axis of it that have the size `dim` on any trip.
std::optional<std::pair<int, int>> AxisOfSameSize(const BodySite& site, const FuncGraph& body, Dim dim) {
  for (int i = 0; i < site.operand_count; ++i) {
    const Type& type = body.type(body.argument(i));
    const Type& input = site.outer.type(site.input(i));
    if (input.rank() != type.rank() || EntryType(site, i).rank() != type.rank()) continue;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.dim(axis).SameAs(dim) && EntryType(site, i).dim(axis).SameAs(input.dim(axis))) return std::pair(i, axis);
    }
  }
  return std::nullopt;
}

bool HasOuterShape(const BodySite& site, const FuncGraph& body, const Node& node) {
  const OpDef& op = *node.op;
  if (!Is(op, {"Shape", "Size"}) && !Is(op, {"Rank", "TensorListLength"})) return false;
  if (ArgumentOfSameShape(site, body, node)) return true;
  const Type& type = body.type(node.inputs[0]);
  return Is(op, "Shape") && type.has_rank() &&
         std::ranges::all_of(type.dims(), [&](Dim dim) { return dim.known() || AxisOfSameSize(site, body, dim); });
}

class Tracer {
 public:
  Tracer(const BodySite& site, const FuncGraph& body)
      : site_(site), body_(body), effects_(EffectsOf(site.outer, site.node())), result_(body.size()) {}

  std::vector<Provenance> Run() && {
    for (int i = 0; i < site_.operand_count; ++i) result_[body_.arguments()[i]] = OfArgument(i);
    for (NodeId id : body_.Order()) {
      const Node& node = body_.node(id);
      if (node.op->role != Role::kArgument) result_[id] = OfNode(node);
      result_[id].may_be_fed = MayBeFed(node);
    }
    return std::move(result_);
  }

 private:
  const Provenance& At(Port port) const { return result_[SourceOf(body_, port).node]; }

  bool MayBeFed(const Node& node) const {
    const auto is_fed = [&](Port input) { return body_.type(input).values() && At(input).may_be_fed; };
    return node.op->role == Role::kArgument ||
           (!node.op->has(kReadsShapeOnly) && std::ranges::any_of(node.inputs, is_fed));
  }

  Provenance OfArgument(int i) const {
    const NodeId source = SourceOf(site_.outer, site_.input(i)).node;
    const Provenance outside =
        source < std::ssize(site_.outer_provenance) ? site_.outer_provenance[source] : Provenance();
    if (!site_.is_loop()) {
      return {.kind = Kind::kOuter,
              .argument = i,
              .is_fixed = outside.is_fixed,
              .is_free = outside.is_free || !site_.in_loop,
              .is_inexact = outside.is_inexact,
              .is_stored_outside = outside.is_stored_outside};
    }
    if (body_.IsInvariant(i)) {
      return {.kind = Kind::kOuter,
              .argument = i,
              .is_fixed = true,
              .is_free = true,
              .is_inexact = outside.is_inexact,
              .is_stored_outside = outside.is_stored_outside || (site_.is_nested && !outside.is_free)};
    }
    if (InductionOf(body_, i)) return {.kind = Kind::kInduction, .argument = i, .is_free = true};
    return {.argument = i};
  }

  Provenance OfNode(const Node& node) const {
    const auto fixed = [&](Kind kind, bool is_fixed) { return Provenance{kind, -1, is_fixed && site_.in_loop, true}; };
    if (node.op->role == Role::kConstant && node.attrs.FindAs<Array>("value")) return fixed(Kind::kConstant, true);
    if (ReadsUnwrittenVariable(node)) return fixed(Kind::kOuterRead, site_.is_loop() || At(node.inputs[0]).is_fixed);
    if (!IsPure(node) || node.op->is_control_flow() || node.op->role == Role::kForeign) return {};

    const auto all_inputs = [&](bool Provenance::* fact) {
      return std::ranges::all_of(node.inputs, [&](Port input) { return At(input).*fact; });
    };
    const auto is_known = [](const Type& type) { return type.is_tensor() && type.known_values(); };
    if (std::ranges::all_of(node.outputs, is_known) && !MayBeFed(node) &&
        (node.op->has(kReadsShapeOnly) || !all_inputs(&Provenance::is_free))) {
      return fixed(Kind::kKnown, true);
    }
    if (HasOuterShape(site_, body_, node)) return fixed(Kind::kOuterShape, site_.is_loop());

    Provenance computed{.kind = Kind::kComputable};
    computed.is_fixed = site_.in_loop && all_inputs(&Provenance::is_fixed);
    computed.is_free = computed.is_fixed || (node.op->cost != Cost::kHeavy && all_inputs(&Provenance::is_free));
    const bool inherits = std::ranges::any_of(node.inputs, [&](Port input) { return At(input).is_inexact; });
    // A decision must come out as it did, or the backward pass would take another branch than the forward one.
    const bool decides = IsDecision(node);
    if (inherits && decides) return {};
    computed.is_inexact = !node.op->has(kReadsShapeOnly) && !decides && (inherits || node.op->cost >= Cost::kReduction);
    return computed;
  }

  bool ReadsUnwrittenVariable(const Node& node) const {
    if (!site_.in_loop || !node.op->has(kReadsState) || node.inputs.size() != 1) return false;
    const Type& handle = body_.type(node.inputs[0]);
    return handle.is_resource() && At(node.inputs[0]).kind == Kind::kOuter && !effects_.MayWrite(handle.variable());
  }

  const BodySite& site_;
  const FuncGraph& body_;
  Effects effects_;
  std::vector<Provenance> result_;
};

}  // namespace

bool BodySite::is_loop() const { return node().op->role == Role::kWhile; }

int BodySite::CountOperands() const { return static_cast<int>(ControlOp(node()).operands().size()); }

Port BodySite::input(int i) const { return ControlOp(node()).operands()[i]; }

std::vector<Provenance> TraceProvenance(const BodySite& site, const FuncGraph& body) {
  return Tracer(site, body).Run();
}

Port SourceOf(const FuncGraph& graph, Port port) {
  for (;;) {
    port = graph.SkipIdentities(port);
    const Node& node = graph.node(port.node);
    if (node.op->role != Role::kWhile || !WhileOp(node).body()->IsInvariant(port.index)) return port;
    port = node.inputs[port.index];
  }
}

Tensor ReadBeforehand(const BodySite& site, Node read, Port handle) {
  // TensorFlow gives "<call>/<read>" to the read itself when it inlines a call.
  read.name = site.node().name + "_early/" + read.name;
  read.inputs = {handle};
  read.attrs.Set(kEarlyReadAttr, true);
  read.control_inputs = site.node().control_inputs;
  for (Port input : site.node().inputs) {
    const Role role = site.outer.node(input.node).op->role;
    if (role != Role::kArgument && role != Role::kPlaceholder &&
        std::ranges::count(read.control_inputs, input.node) == 0) {
      read.control_inputs.push_back(input.node);
    }
  }
  return TensorAt(site.outer, {site.outer.AddOrDefer(std::move(read)), 0});
}

Tensor OuterShape(const BodySite& site, const FuncGraph& body, NodeId id) {
  const Node& node = body.node(id);
  const auto input = [&](int i) { return TensorAt(site.outer, site.input(i)); };
  if (const std::optional<int> i = ArgumentOfSameShape(site, body, node)) {
    return OpBeside(node.op->name, input(*i), node.attrs);
  }
  const DType dtype = node.outputs[0].dtype();
  Tensors sizes;
  for (Dim dim : body.type(node.inputs[0]).dims()) {
    const auto axis = dim.known() ? std::nullopt : AxisOfSameSize(site, body, dim);
    sizes.push_back(axis ? DimOf(input(axis->first), axis->second, dtype)
                         : EagerTensor(Array::FromInts(dtype, {}, {dim.value()})));
  }
  return Op("Pack", AsOperands(sizes));
}

}  // namespace loopgrad::internal
