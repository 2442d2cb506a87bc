#include "loopgrad/graph/text/listing.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/text/escape.h"
#include "loopgrad/graph/text/pieces.h"
#include "loopgrad/graph/text/to_string.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kLargestInlined = 4;

// In quotes if it could be taken for a number or for the listing's own punctuation.
std::string NameText(const std::string& name) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '/' || c == '.' || c == '-'; };
  if ((absl::ascii_isalpha(name[0]) || name[0] == '_') && std::ranges::all_of(name, is_plain)) return name;
  return Text("'", absl::StrReplaceAll(name, {{"\\", "\\\\"}, {"'", "\\'"}}), "'");
}

std::string Commas(const std::vector<std::string>& items) { return absl::StrJoin(items, ", "); }

bool IsSmallConstant(const Node& node) {
  const Array* value = node.op->role == Role::kConstant ? node.attrs.FindAs<Array>("value") : nullptr;
  return value != nullptr && value->size() <= kLargestInlined && node.control_inputs.empty();
}

// Marks the constants whose uses show all there is to know of them. At the top level their names matter too.
std::vector<bool> InlinedConstants(const FuncGraph& graph) {
  std::vector<bool> inlined(graph.size());
  if (graph.results().empty()) return inlined;
  const auto mark = [&](Port port) { inlined[port.node] = IsSmallConstant(graph.node(port.node)); };
  std::ranges::for_each(graph.results(), mark);
  for (NodeId id = 0; id < graph.size(); ++id) std::ranges::for_each(graph.node(id).inputs, mark);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (NodeId before : graph.node(id).control_inputs) inlined[before] = false;
  }
  return inlined;
}

// The text of the lines of one graph.
class Lines {
 public:
  explicit Lines(const FuncGraph& graph) : graph_(graph), inlined_(InlinedConstants(graph)) {}

  bool HasLine(NodeId id) const { return !inlined_[id] && graph_.node(id).op->role != Role::kArgument; }

  std::string Of(const Node& node) const {
    std::vector<std::string> items = Uses(node.inputs);
    for (std::string& attribute : AttributeTexts(node)) items.push_back(std::move(attribute));
    for (NodeId before : node.control_inputs) items.push_back("^" + NameText(graph_.node(before).name));
    return Text(Declaration(node), " = ", NameText(node.op_name()), "(", Commas(items), ")",
                node.op->role == Role::kForeign ? "  # cannot run" : "");
  }

  std::string Arguments() const {
    std::vector<std::string> items;
    for (NodeId id : graph_.arguments()) items.push_back(Declaration(graph_.node(id)));
    return Text("(", Commas(items), ")");
  }

  std::string Yield() const { return graph_.results().empty() ? "yield" : "yield " + Commas(Uses(graph_.results())); }

 private:
  static std::string Declaration(const Node& node) {
    std::vector<std::string> types;
    for (const Type& type : node.outputs) types.push_back(type.ToString());
    if (types.empty()) return NameText(node.name);
    return Text(NameText(node.name), ": ", types.size() == 1 ? types[0] : Text("(", Commas(types), ")"));
  }

  std::string Use(Port port) const {
    const Node& source = graph_.node(port.node);
    if (inlined_[port.node]) return ConstantText(source);
    return source.outputs.size() == 1 ? NameText(source.name) : Text(NameText(source.name), ":", port.index);
  }

  std::vector<std::string> Uses(absl::Span<const Port> ports) const {
    std::vector<std::string> uses;
    for (Port port : ports) uses.push_back(Use(port));
    return uses;
  }

  const FuncGraph& graph_;
  const std::vector<bool> inlined_;
};

class Lister {
 public:
  std::string List(const FuncGraph& graph) && {
    if (graph.arguments().empty() && graph.results().empty()) {
      ListNodes(graph, Lines(graph), /*depth=*/0);
    } else {
      ListFunction("func", graph, /*depth=*/0);
    }
    return std::move(text_);
  }

 private:
  void ListNodes(const FuncGraph& graph, const Lines& lines, int depth) {
    for (NodeId id : graph.Order()) {
      if (!lines.HasLine(id)) continue;
      Add(lines.Of(graph.node(id)), depth);
      for (const auto& [label, function] : BodiesOf(graph.node(id))) ListFunction(label, *function, depth + 1);
    }
  }

  void ListFunction(std::string_view label, const FuncGraph& function, int depth) {
    if (const auto listed = titles_.find(&function); listed != titles_.end()) {
      Add(Text(label, " ", listed->second, "  # as above"), depth);
      return;
    }
    // A function that is given arguments of other shapes elsewhere has one version for each.
    const int version = ++versions_[function.name()];
    const std::string title = version == 1 ? NameText(function.name()) : Text(NameText(function.name()), "@", version);
    titles_.emplace(&function, title);
    const Lines lines(function);
    Add(Text(label, " ", title, lines.Arguments(), " {"), depth);
    ListNodes(function, lines, depth + 1);
    Add(lines.Yield(), depth + 1);
    Add("}", depth);
    if (function.custom_gradient()) ListFunction("gradient", *function.custom_gradient(), depth);
  }

  void Add(std::string_view line, size_t depth) { text_.append(2 * depth, ' ').append(Legible(line)).push_back('\n'); }

  std::string text_;
  absl::flat_hash_map<const FuncGraph*, std::string> titles_;
  absl::flat_hash_map<std::string, int> versions_;
};

}  // namespace

std::string Listing(const FuncGraph& graph) { return Lister().List(graph); }

}  // namespace loopgrad::internal

std::string loopgrad::ToString(const Graph& graph) { return internal::Listing(internal::RootOf(graph)); }
