#include "loopgrad/transforms/baked_constants.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/transforms/dataflow.h"

namespace loopgrad::internal {
namespace {

using Vertices = std::vector<Dataflow::Vertex>;

bool HasKnownElement(const Type& type) { return type.values() && std::ranges::any_of(*type.values(), &Dim::known); }

// What inference makes of `node` on `inputs`, but for the values and symbols of the outputs.
struct Structure {
  std::vector<Type> outputs;
  bool needs_values = false;

  friend bool operator==(const Structure&, const Structure&) = default;
};

Structure StructureOf(const Node& node, absl::Span<const Type> inputs) {
  Structure structure;
  Attrs attrs = node.attrs;
  const absl::StatusOr<Inferred> inferred = InferOutputs(*node.op, inputs, attrs);
  if (!inferred.ok()) return structure;
  for (const Type& output : inferred->outputs)
    structure.outputs.push_back(WithoutElementValues(output).WithoutSymbols());
  // A slice asks for its bounds only to check them.
  const bool is_slice = node.op->has(kMovesData) && node.op->has(kMayFail);
  if (node.op->shape && !is_slice) {
    ShapeContext context(inputs, {}, attrs);
    structure.needs_values = !node.op->shape(context).ok() || context.asked_in_vain();
  }
  return structure;
}

// Whether the structure of `node` changes if less is known of its input i.
bool DecidesStructure(const FuncGraph& graph, const Node& node, int i, const Type& less_known) {
  std::vector<Type> inputs = graph.types(node.inputs);
  const Structure before = StructureOf(node, inputs);
  inputs[i] = less_known;
  return StructureOf(node, inputs) != before;
}

// Finds the values that decide the structure of some node.
struct Search {
  // Those that follow from something that can be fed.
  Dataflow::Marks candidates;
  // All that these follow from is baked too.
  Vertices deciding;
  // Vectors of which only some elements decide, such as the start of a slice with one index and some open axes.
  Vertices packed;

  void InGraph(const FuncGraph& graph, const Dataflow::Scope& scope, const std::vector<bool>& needed) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      const auto is_candidate = [&](Port input) { return candidates[scope.Of(input)]; };
      if (!needed[id] || std::ranges::none_of(node.inputs, is_candidate)) continue;
      if (Dataflow::Enters(node)) {
        const std::vector<Function> bodies = node.functions();
        for (int b = 0; b < std::ssize(bodies); ++b) {
          InGraph(*bodies[b], scope.Inner(id, b), std::vector<bool>(bodies[b]->size(), true));
        }
      } else if (!node.op->has(kElementwise | kIdentity | kReadsShapeOnly) && node.op->role != Role::kForeign) {
        for (int i = 0; i < std::ssize(node.inputs); ++i) {
          if (is_candidate(node.inputs[i])) AtInput(graph, scope, node, i);
        }
      }
    }
  }

  void AtInput(const FuncGraph& graph, const Dataflow::Scope& scope, const Node& node, int i) {
    const Port input = node.inputs[i];
    const Type& type = graph.type(input);
    if (!DecidesStructure(graph, node, i, WithoutElementValues(type))) return;
    const Node& source = graph.node(input.node);
    const bool is_packed = Is(source, "Pack") && type.rank() == 1;
    (is_packed ? packed : deciding).push_back(scope.Of(input));
    for (size_t k = 0; is_packed && k < source.inputs.size(); ++k) {
      std::vector<Dim> values = *type.values();
      values[k] = Dim();
      if (DecidesStructure(graph, node, i, type.WithValues(values))) deciding.push_back(scope.Of(source.inputs[k]));
    }
  }
};

// The ports of `graph` that are `baked`, or decide the structure of what `roots` need, and those they follow from.
std::vector<Port> BakedPorts(const GraphBuilder& graph, const std::vector<NodeId>& roots,
                             const std::vector<Port>& baked) {
  std::vector<Port> known;
  for (NodeId id = 0; id < graph.size(); ++id) {
    // What a body makes itself cannot be fed.
    if (graph.parent() && graph.node(id).op->role != Role::kArgument) continue;
    for (int i = 0; i < std::ssize(graph.node(id).outputs); ++i) {
      if (HasKnownElement(graph.type({id, i}))) known.push_back({id, i});
    }
  }
  if (known.empty()) return known;
  const Dataflow flow(graph, Dataflow::Edges::kKnownValues);
  const auto vertices = [&](const std::vector<Port>& ports) {
    Vertices all;
    for (Port port : ports) all.push_back(flow.root().Of(port));
    return all;
  };
  Search search{.candidates = flow.Downstream(vertices(known)), .deciding = vertices(baked)};
  search.InGraph(graph, flow.root(), graph.Needed(roots));
  Dataflow::Marks marks = flow.Upstream(std::move(search.deciding));
  for (const Dataflow::Vertex vertex : search.packed) marks[vertex] = true;
  std::erase_if(known, [&](Port port) { return !marks[flow.root().Of(port)]; });
  return known;
}

}  // namespace

std::vector<NodeId> FindBakedConstants(const GraphBuilder& graph, const Tensors& ys) {
  std::vector<NodeId> roots;
  std::vector<Port> baked;
  for (auto layer = graph.shared_from_this();; layer = layer->parent()) {
    // Only the top level has no name, and only its nodes can be fed.
    if (!layer->parent() && !layer->name().empty()) return {};
    for (const Tensor& y : ys) {
      if (GraphOf(y) == layer.get()) roots.push_back(PortOf(y).node);
    }
    const std::vector<bool> needed = layer->Needed(roots);
    const std::vector<Port> here = BakedPorts(*layer, roots, baked);
    roots.clear();
    baked.clear();
    if (!layer->parent()) {
      for (Port port : here) roots.push_back(port.node);
      return roots;
    }
    for (const auto& [outer, argument] : layer->captures()) {
      if (needed[argument]) roots.push_back(outer.node);
      if (std::ranges::count(here, Port{argument, 0}) > 0) baked.push_back(outer);
    }
  }
}

absl::Status MarkBakedConstants(GraphBuilder& top, const std::vector<NodeId>& ids) {
  for (NodeId id : ids) {
    Node node = top.node(id);
    if (node.op->role == Role::kArgument || node.typing == Typing::kDeferred || node.attrs.Find(kBakedAttr)) continue;
    node.attrs.Set(kBakedAttr, true);
    LG_RETURN_IF_ERROR(top.Replace(id, std::move(node)));
  }
  return absl::OkStatus();
}

absl::Status RequireBakedValue(const Node& node, int i, const Tensor& fed) {
  const Type& type = node.outputs[i];
  if (!HasKnownElement(type)) return absl::OkStatus();
  Sizes values;
  Sizes is_free;
  for (Dim value : *type.values()) {
    values.push_back(value.known() ? value.value() : 0);
    is_free.push_back(value.known() ? 0 : 1);
  }
  const Array baked = Array::FromInts(type.dtype(), type.sizes(), values);
  const Tensor fits = fed == EagerTensor(baked) || EagerTensor(Array::FromInts(kBool, type.sizes(), is_free));
  return Assert(All(fits), Text(Quoted(node.name), " fixes a shape or an axis that a derivative was built for, so it ",
                                "cannot be fed another value; make it a placeholder and differentiate again"))
      .status();
}

}  // namespace loopgrad::internal
