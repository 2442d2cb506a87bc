#include "loopgrad/formats/foreign_node.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// The labels of a foreign node's outputs, with spaces between.
constexpr std::string_view kOutputLabelsAttr = " outputs";

bool IsOnlyCarried(DType dtype) {
  return !IsDense(dtype) && dtype != kResource && dtype != kVariant && dtype != kNoDType;
}

// Whether `op` hands values on, or prints them, without computing with them.
bool CarriesAnyDType(const OpDef& op) {
  return op.role != Role::kOrdinary || op.has(kIdentity) || Is(op, {"Assert", "AsString", "Print", "StringFormat"});
}

std::string NotFor(DType dtype) { return Text("loopgrad does not have this op for ", dtype); }

std::vector<std::string> Labels(absl::Span<const OutputGroup> groups) {
  std::vector<std::string> labels;
  for (const OutputGroup& group : groups) {
    for (int i = 0; i < group.count; ++i) labels.push_back(Text(group.name, ":", i));
  }
  return labels;
}

}  // namespace

std::vector<OutputGroup> OutputGroups(const Signature& signature, int count) {
  std::vector<OutputGroup> groups;
  for (const Signature::Range range : signature.OutputRanges(count)) {
    groups.push_back({signature.outputs()[groups.size()].name, range.count});
  }
  return groups;
}

std::optional<std::string> UnsupportedDTypes(const OpDef& op, absl::Span<const DType> inputs, const Attrs& attrs) {
  if (const auto* dtype = attrs.FindAs<DType>("dtype"); dtype && op.role == Role::kConstant) {
    if (*dtype == kVariant || *dtype == kResource) return NotFor(*dtype);
  }
  if (CarriesAnyDType(op)) return std::nullopt;
  const int count = static_cast<int>(inputs.size());
  for (int i = 0; i < count; ++i) {
    const Signature::Argument* argument = op.signature.InputAt(i, count);
    // Bind reports an input that could not be right in TensorFlow either.
    if (argument == nullptr || argument->type_attr.empty() || inputs[i] == kNoDType) continue;
    if (IsOnlyCarried(inputs[i]) || !argument->Takes(inputs[i])) return NotFor(inputs[i]);
  }
  for (const Signature::Attribute& attribute : op.signature.attributes()) {
    if (const auto* dtype = attrs.FindAs<DType>(attribute.name); dtype && IsOnlyCarried(*dtype)) return NotFor(*dtype);
  }
  return std::nullopt;
}

void MakeForeign(const proto::NodeDef& def, std::string reason, absl::Span<const DType> outputs,
                 absl::Span<const OutputGroup> groups, Node& node) {
  node.op = &ForeignOp();
  node.attrs = {};
  for (const auto& [name, value] : def.attr()) {
    // `_class` names other nodes, which need not be in the same graph any more.
    if (IsFromFile(name) && name != "_class") node.attrs.Set(name, ToRawAttr(value));
  }
  node.attrs.Set(kForeignOpAttr, def.op());
  node.attrs.Set(kForeignReasonAttr, std::move(reason));
  node.attrs.Set(kOutputLabelsAttr, absl::StrJoin(Labels(groups), " "));
  for (DType dtype : outputs) node.outputs.push_back(Type::Any(dtype).WithSymbols());
}

std::vector<std::string> OutputLabels(const Node& node) {
  if (const auto* labels = node.attrs.FindAs<std::string>(kOutputLabelsAttr)) {
    return absl::StrSplit(*labels, ' ', absl::SkipEmpty());
  }
  return Labels(OutputGroups(node.op->signature, static_cast<int>(node.outputs.size())));
}

}  // namespace loopgrad::internal
