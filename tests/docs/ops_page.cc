// Prints docs/ops.md from the op table. To bring that page up to date:
//
//   bazel run //tests/docs:ops_page > docs/ops.md

#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

constexpr char kIntroduction[] = R"(# Ops

These are the TensorFlow ops that loopgrad runs, under their names in a `GraphDef`. This page is generated from the op
table by `bazel run //tests/docs:ops_page > docs/ops.md`.

- Each op has TensorFlow's meaning, for the [dtypes](limits.md#values) that loopgrad has. An unsupported value of an
  attribute is refused by name.
- A *composite* is expanded into other ops before it runs.
- Under *derivative*, "yes" holds for both modes and any order, "zero" means that the op is a constant to every
  derivative, and "none" that a derivative through it is an error. It is empty for an op that no floats pass through.

Loading turns [TensorFlow 1 control flow and TensorArrays](tensorflow.md#tensorflow-1-control-flow) into ops of this
list. Any other op is [kept, but cannot run](tensorflow.md#unknown-ops).

| op | attributes | composite | derivative |
| --- | --- | --- | --- |
)";

bool MayHoldFloats(const std::vector<Signature::Argument>& arguments) {
  for (const Signature::Argument& argument : arguments) {
    if (argument.type_attr.empty() ? Type::Any(argument.dtype).is_differentiable() : argument.admits(kFloat64)) {
      return true;
    }
  }
  return false;
}

const char* Derivative(const OpDef& op) {
  if (op.is_control_flow()) return "yes";
  if (!MayHoldFloats(op.signature.inputs()) || !MayHoldFloats(op.signature.outputs())) return "";
  if (op.has(kZeroDerivative | kReadsShapeOnly) || op.name == "VariableShape") return "zero";
  // Its rule only gives the error.
  if (op.name == "PreventGradient") return "none";
  return op.vjp || op.partial || op.expand || op.signature.FindAttribute("f") ? "yes" : "none";
}

std::string Row(const OpDef& op, const std::vector<std::string>& aliases) {
  std::vector<std::string> attributes;
  for (const Signature::Attribute& attribute : op.signature.attributes()) attributes.push_back(attribute.name);
  std::string names = absl::StrCat("`", op.name, "`");
  for (const std::string& alias : aliases) absl::StrAppend(&names, ", `", alias, "`");
  return absl::StrCat("| ", names, " | ", absl::StrJoin(attributes, ", "), " | ", op.expand ? "yes" : "", " | ",
                      Derivative(op), " |\n");
}

std::string Page() {
  std::map<std::string, std::vector<std::string>> aliases;
  for (const OpDef& op : StandardOps().ops()) aliases[op.name];
  for (const auto& [alias, op] : StandardOps().aliases()) aliases[op->name].push_back(alias);
  std::string page = kIntroduction;
  for (const auto& [name, others] : aliases) page += Row(*StandardOps().Find(name), others);
  return page;
}

}  // namespace
}  // namespace loopgrad::internal

int main() { std::cout << loopgrad::internal::Page(); }
