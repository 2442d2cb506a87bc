// TensorArrayV3 as TensorLists.

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "loopgrad/formats/attr_value.h"
#include "loopgrad/transforms/raise_v1/steps.h"

namespace loopgrad::internal::raise_v1 {
namespace {

// An op on an array. Its first input is the handle, and its last, if it has more, is the flow.
struct ArrayOp {
  std::string_view name;
  size_t inputs;
  bool returns_flow;
};

constexpr std::array<ArrayOp, 8> kArrayOps = {{
    {"TensorArrayReadV3", 3, false},
    {"TensorArrayWriteV3", 4, true},
    {"TensorArrayGatherV3", 3, false},
    {"TensorArrayScatterV3", 4, true},
    {"TensorArrayConcatV3", 2, false},
    {"TensorArraySplitV3", 4, true},
    {"TensorArraySizeV3", 2, false},
    {"TensorArrayCloseV3", 1, false},
}};

const ArrayOp* FindArrayOp(const FlowNode& node) {
  const auto* op = std::ranges::find(kArrayOps, std::string_view(node.def.op()), &ArrayOp::name);
  return op != kArrayOps.end() && op->inputs == node.inputs.size() ? op : nullptr;
}

// One input of one node.
struct Use {
  int node;
  size_t input;
};

using Uses = std::vector<std::vector<Use>>;  // By producer.

// Where a handle or a flow goes.
struct Reach {
  std::set<int> carriers;  // The nodes that hand it on.
  std::set<int> ops;
  std::vector<Use> uses;
};

// Follows output `port` of `array`: 0 for the handle, 1 for the flow. Nothing if any other op reads it.
std::optional<Reach> Follow(const FlowGraph& graph, const Uses& uses, int array, int port) {
  Reach reach;
  const bool is_flow = port == 1;
  std::ranges::copy_if(uses[array], std::back_inserter(reach.uses),
                       [&](Use use) { return graph[use.node].inputs[use.input].port == port; });
  for (size_t next = 0; next < reach.uses.size(); ++next) {
    const Use use = reach.uses[next];
    const FlowNode& node = graph[use.node];
    if (const ArrayOp* op = FindArrayOp(node)) {
      if (is_flow ? use.input == 0 || use.input + 1 != op->inputs : use.input != 0) return std::nullopt;
      if (!reach.ops.insert(use.node).second || !is_flow || !op->returns_flow) continue;
    } else {
      if (node.kind == Kind::kOther || (use.input != 0 && node.kind != Kind::kMerge)) return std::nullopt;
      if (!reach.carriers.insert(use.node).second) continue;
    }
    reach.uses.insert(reach.uses.end(), uses[use.node].begin(), uses[use.node].end());
  }
  return reach;
}

// Whether every input of each Merge on the way is of this array too.
bool MergesNothingElse(const FlowGraph& graph, const Reach& reach) {
  const auto is_merge = [&](int id) { return graph[id].kind == Kind::kMerge; };
  return std::ranges::count_if(reach.uses, is_merge, &Use::node) == 2 * std::ranges::count_if(reach.carriers, is_merge);
}

Shape ShapeAttr(const FlowNode& node, const std::string& name) {
  const proto::AttrValue* value = FindAttr(node.def, name);
  return value && value->has_shape() ? FromProto(value->shape()).value_or(Shape::UnknownRank()) : Shape::UnknownRank();
}

// Rewrites the nodes of one array.
class ArrayRewriter {
 public:
  ArrayRewriter(FlowGraph& graph, int array)
      : graph_(graph), dtype_(graph[array].dtype("dtype")), shape_(ShapeAttr(graph[array], "element_shape")) {
    const proto::AttrValue* dynamic = FindAttr(graph[array].def, "dynamic_size");
    grows_ = dynamic && dynamic->b();
    Become(array, "TensorListReserve", {ShapeInput(array, shape_), graph[array].inputs[0]}, /*shape_type=*/true);
  }

  void Rewrite(int id) {
    FlowNode& node = graph_[id];
    const std::string op = node.def.op();
    const std::vector<Edge> inputs = node.inputs;
    const Edge& list = inputs.back();
    if (op == "TensorArrayReadV3") {
      Become(id, "TensorListGetItem", {list, inputs[1], ShapeInput(id, shape_)});
    } else if (op == "TensorArrayWriteV3") {
      Become(id, "TensorListSetItem", {list, inputs[1], inputs[2]});
      node.attr("resize_if_index_out_of_bounds").set_b(grows_);
    } else if (op == "TensorArrayGatherV3") {
      const Shape own = ShapeAttr(node, "element_shape");
      Become(id, "TensorListGather", {list, inputs[1], ShapeInput(id, own.has_rank() ? own : shape_)});
    } else if (op == "TensorArrayScatterV3") {
      Become(id, "TensorListScatterIntoExistingList", {list, inputs[2], inputs[1]});
    } else if (op == "TensorArrayConcatV3") {
      RewriteConcat(id, list);
    } else if (op == "TensorArraySplitV3") {
      Become(id, "TensorListSplit", {inputs[1], ShapeInput(id, Shape::UnknownRank()), inputs[2]}, /*shape_type=*/true);
    } else if (op == "TensorArraySizeV3") {
      node.Become("TensorListLength", {list});
    } else {
      node.Become("NoOp", {});
    }
  }

 private:
  void Become(int id, const std::string& op, std::vector<Edge> inputs, bool shape_type = false) {
    // A read that asks for another dtype than the array's must still fail.
    const proto::DataType asked = graph_[id].dtype("dtype");
    graph_[id].Become(op, std::move(inputs));
    graph_[id].attr("element_dtype").set_type(asked == proto::DT_INVALID ? dtype_ : asked);
    if (shape_type) graph_[id].attr("shape_type").set_type(proto::DT_INT32);
  }

  // `shape` as lists take it: the scalar -1 if its rank is unknown.
  Edge ShapeInput(int id, const Shape& shape) {
    const Array value =
        shape.has_rank() ? Array::FromInts(kInt32, {shape.rank()}, shape.dims()) : Array::Scalar(kInt32, kUnknownDim);
    return {graph_.AddConstant(graph_[id].def.name() + "/element_shape", value, id)};
  }

  void RewriteConcat(int id, const Edge& list) {
    Shape shape = ShapeAttr(graph_[id], "element_shape_except0");
    if (shape.has_rank()) {
      std::vector<int64_t> dims = shape.dims();
      dims.insert(dims.begin(), kUnknownDim);
      shape = dims;
    }
    const int leading =
        graph_.AddConstant(graph_[id].def.name() + "/leading_dims", Array::FromInts(kInt64, {0}, {}), id);
    Become(id, "TensorListConcatV2", {list, ShapeInput(id, shape), {leading}}, /*shape_type=*/true);
  }

  FlowGraph& graph_;
  proto::DataType dtype_;
  Shape shape_;
  bool grows_ = false;
};

// An array that can be replaced.
struct Replaceable {
  int array;
  Reach handle;
  Reach flow;
};

std::vector<Replaceable> FindReplaceable(const FlowGraph& graph) {
  Uses uses(graph.size());
  std::vector<bool> awaited(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    for (int before : graph[id].controls) awaited[before] = true;
    for (size_t i = 0; i < graph[id].inputs.size(); ++i) uses[graph[id].inputs[i].node].push_back({id, i});
  }
  // A write that only a control edge orders changes the array, but would change no list that is read.
  const auto is_lost = [&](int op) { return FindArrayOp(graph[op])->returns_flow && awaited[op] && uses[op].empty(); };
  std::vector<Replaceable> found;
  for (int id = 0; id < graph.size(); ++id) {
    if (graph[id].def.op() != "TensorArrayV3" || graph[id].inputs.size() != 1) continue;
    std::optional<Reach> handle = Follow(graph, uses, id, 0);
    std::optional<Reach> flow = Follow(graph, uses, id, 1);
    if (!handle || !flow || !MergesNothingElse(graph, *handle) || !MergesNothingElse(graph, *flow)) continue;
    if (std::ranges::any_of(flow->ops, is_lost)) continue;
    const auto gets_flow = [&](int op) { return graph[op].inputs.size() == 1 || flow->ops.contains(op); };
    if (std::ranges::includes(handle->ops, flow->ops) && std::ranges::all_of(handle->ops, gets_flow)) {
      found.push_back({id, *std::move(handle), *std::move(flow)});
    }
  }
  return found;
}

}  // namespace

void ReplaceTensorArrays(FlowGraph& graph) {
  for (const auto& [array, handle, flow] : FindReplaceable(graph)) {
    for (const Use& use : flow.uses) {
      if (Edge& input = graph[use.node].inputs[use.input]; input.node == array) input.port = 0;
    }
    // The handle becomes the empty list, which nothing reads any more.
    for (int id : handle.carriers) graph[id].attr("T").set_type(proto::DT_VARIANT);
    for (int id : flow.carriers) graph[id].attr("T").set_type(proto::DT_VARIANT);
    ArrayRewriter rewriter(graph, array);
    for (int id : handle.ops) rewriter.Rewrite(id);
  }
}

}  // namespace loopgrad::internal::raise_v1
