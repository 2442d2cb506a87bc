#include "loopgrad/graph/text/listing.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/graph/text/escape.h"
#include "loopgrad/graph/text/to_string.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kElementsShown = 8;
constexpr size_t kCharactersShown = 60;

// Bodies and the attributes that files keep serialized have no text.
struct AttrPrinter {
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t value) const { return Text(value); }
  std::string operator()(float value) const { return Array::Scalar(kFloat32, value).ToString(); }
  std::string operator()(Dim value) const { return value.ToString(); }
  std::string operator()(DType value) const { return ShortName(value); }
  std::string operator()(const Shape& value) const { return value.ToString(); }
  std::string operator()(const Array& value) const { return value.ToString(kElementsShown); }
  std::string operator()(const Function&) const { return ""; }
  std::string operator()(const std::vector<Function>&) const { return ""; }
  std::string operator()(const RawAttr&) const { return ""; }
  std::string operator()(const Attachment&) const { return ""; }
  std::string operator()(const std::string& value) const {
    return Text("\"", absl::StrReplaceAll(value.substr(0, kCharactersShown), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                value.size() > kCharactersShown ? "\"..." : "\"");
  }
  template <typename T>
  std::string operator()(const std::vector<T>& items) const {
    std::string text;
    for (const T& item : items) text += Text(text.empty() ? "" : ", ", (*this)(item));
    return Text("[", text, "]");
  }
};

// A constant's value, or the first elements of a large one. Not escaped.
std::string ConstantText(const Node& constant) {
  const std::string text = std::visit(AttrPrinter(), *constant.attrs.Find("value"));
  return text.empty() ? "..." : text;
}

bool ShowsInTypes(const Node& node, const std::string& name, const Attr& value) {
  if (node.op->role == Role::kPlaceholder) return true;
  if (node.op->is_control_flow() && std::holds_alternative<std::vector<Shape>>(value)) return true;
  for (const Signature::Argument& output : node.op->signature.outputs()) {
    if (output.type_attr == name || output.count_attr == name) return true;
  }
  return false;
}

bool IsWorthShowing(const Node& node, const std::string& name, const Attr& value) {
  if (name.starts_with('_') || name.starts_with(' ')) return false;
  if (node.op->role == Role::kForeign) return true;
  const Signature::Attribute* declared = node.op->signature.FindAttribute(name);
  if (declared == nullptr || (declared->has_default && declared->prototype == value)) return false;
  return !ShowsInTypes(node, name, value);
}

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

std::vector<LabelledBody> BodiesOf(const Node& node) {
  std::vector<LabelledBody> bodies;
  for (const Signature::Attribute& attribute : node.op->signature.attributes()) {
    if (const auto* function = node.attrs.FindAs<Function>(attribute.name)) {
      bodies.push_back({attribute.name, *function});
    } else if (const auto* list = node.attrs.FindAs<std::vector<Function>>(attribute.name)) {
      for (size_t i = 0; i < list->size(); ++i) bodies.push_back({Text(attribute.name, "[", i, "]"), (*list)[i]});
    }
  }
  return bodies;
}

std::vector<std::string> AttributeTexts(const Node& node) {
  if (node.op->role == Role::kConstant) return {ConstantText(node)};
  std::vector<std::string> texts;
  for (const auto& [name, value] : node.attrs) {
    if (!IsWorthShowing(node, name, value)) continue;
    const std::string text = std::visit(AttrPrinter(), value);
    if (!text.empty()) texts.push_back(Text(name, "=", text));
  }
  return texts;
}

std::string Listing(const FuncGraph& graph) { return Lister().List(graph); }

}  // namespace loopgrad::internal

std::string loopgrad::ToString(const Graph& graph) { return internal::Listing(internal::RootOf(graph)); }
