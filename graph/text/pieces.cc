#include "loopgrad/graph/text/pieces.h"

#include <variant>

#include "absl/strings/str_replace.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kElementsShown = 8;
constexpr size_t kCharactersShown = 60;

// Bodies and the attributes that files keep serialized have no text.
struct AttrPrinter {
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t value) const { return Text(value); }
  std::string operator()(float value) const { return Array::Scalar(kFloat32, value).ToString(); }
  std::string operator()(DType value) const { return ShortName(value); }
  std::string operator()(const Shape& value) const { return value.ToString(); }
  std::string operator()(const Array& value) const { return value.ToString(kElementsShown); }
  std::string operator()(const Function&) const { return ""; }
  std::string operator()(const std::vector<Function>&) const { return ""; }
  std::string operator()(const RawAttr&) const { return ""; }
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

std::string ConstantText(const Node& constant) {
  const std::string text = std::visit(AttrPrinter(), *constant.attrs.Find("value"));
  return text.empty() ? "..." : text;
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

}  // namespace loopgrad::internal
