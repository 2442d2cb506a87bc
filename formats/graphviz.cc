#include "loopgrad/formats/graphviz.h"

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/text/escape.h"
#include "loopgrad/graph/text/listing.h"

namespace loopgrad::internal {
namespace {

constexpr std::string_view kPreamble = R"(digraph loopgrad {
graph [fontname="Helvetica", fontsize=11, labeljust=l, style=rounded, color=gray60];
node [fontname="Helvetica", fontsize=10, shape=box, style="rounded,filled", fillcolor=white];
edge [fontname="Helvetica", fontsize=8, arrowsize=0.7];
)";

// Graphviz reads backslashes and HTML entities even between quotes.
std::string Label(const std::vector<std::string>& lines) {
  std::vector<std::string> escaped;
  for (const std::string& line : lines) {
    escaped.push_back(absl::StrReplaceAll(Legible(line), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}}));
  }
  return Text("label=\"", absl::StrJoin(escaped, "\\n"), "\"");
}

std::string_view FillOf(const OpDef& op) {
  if (op.is_control_flow()) return ", fillcolor=moccasin";
  if (op.role == Role::kPlaceholder || op.role == Role::kArgument) return ", fillcolor=lightblue";
  if (op.role == Role::kConstant) return ", fillcolor=gray93";
  return op.role == Role::kForeign ? ", fillcolor=pink" : "";
}

// The types of a node with several outputs are on its edges instead.
std::string LabelOf(const Node& node) {
  std::string op = node.op->role == Role::kArgument ? "argument" : node.op_name();
  if (node.outputs.size() == 1) op += Text(": ", node.outputs[0]);
  std::vector<std::string> lines = AttributeTexts(node);
  lines.insert(lines.begin(), {node.name, op});
  return Label(lines);
}

// Boxes are numbered, so that a user's name is never anything but a label.
class Drawer {
 public:
  std::string Draw(const FuncGraph& graph) && {
    if (graph.results().empty()) {
      DrawNodes(graph);
    } else {
      DrawFunction(graph);
    }
    return Text(kPreamble, boxes_, edges_, "}\n");
  }

 private:
  // Returns the number of the box of node 0. The others follow by id.
  int64_t DrawNodes(const FuncGraph& graph) {
    const int64_t first = box_count_;
    box_count_ += graph.size();
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      boxes_ += Text("n", first + id, " [", LabelOf(node), FillOf(*node.op), "];\n");
      for (Port input : node.inputs) DrawUse(graph, first, input, first + id);
      for (NodeId before : node.control_inputs) DrawEdge(first + before, first + id, "style=dotted");
      for (const auto& [label, function] : BodiesOf(node)) {
        DrawEdge(DrawFunction(*function), first + id, Text("style=dashed, ", Label({label})));
      }
    }
    return first;
  }

  // Returns the number of the box that stands for its results.
  int64_t DrawFunction(const FuncGraph& function) {
    if (const auto drawn = yields_.find(&function); drawn != yields_.end()) return drawn->second;
    const int64_t yield = box_count_++;
    yields_.emplace(&function, yield);
    boxes_ += Text("subgraph cluster_", yield, " {\n", Label({function.name()}), ";\n");
    const int64_t first = DrawNodes(function);
    boxes_ += Text("n", yield, " [label=\"yield\", fillcolor=palegreen];\n}\n");
    for (Port result : function.results()) DrawUse(function, first, result, yield);
    return yield;
  }

  void DrawUse(const FuncGraph& graph, int64_t first, Port port, int64_t user) {
    const bool is_only = graph.node(port.node).outputs.size() == 1;
    DrawEdge(first + port.node, user, is_only ? "" : Label({Text(port.index, ": ", graph.type(port))}));
  }

  void DrawEdge(int64_t from, int64_t to, std::string_view style) {
    edges_ += Text("n", from, " -> n", to, style.empty() ? "" : Text(" [", style, "]"), ";\n");
  }

  std::string boxes_;
  std::string edges_;  // Kept apart, as an edge inside a cluster would pull both of its ends in.
  int64_t box_count_ = 0;
  absl::flat_hash_map<const FuncGraph*, int64_t> yields_;
};

}  // namespace

std::string GraphvizSource(const FuncGraph& graph) { return Drawer().Draw(graph); }

}  // namespace loopgrad::internal
