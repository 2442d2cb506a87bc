// Prints docs/ops.md from the op table. To bring that page up to date:
//
//   bazel run //tests/docs:ops_page > docs/ops.md

#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "loopgrad/compiler/lowering/lower.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

constexpr char kIntroduction[] = R"(# Ops

These are the TensorFlow ops that loopgrad runs, under their names in a `GraphDef`. This page is generated from the op
table by `bazel run //tests/docs:ops_page > docs/ops.md`.

- Each op has TensorFlow's meaning, for the [dtypes](limits.md#values) that loopgrad has, but for the
  [differences](#differences-from-tensorflow) below. An unsupported value of an attribute is refused by name.
- A *composite* is expanded into other ops before it runs.
- Under *compiled*, "yes" means that the native engine turns the op into machine code, and "no" that its code calls the
  interpreter's kernel, unless the op's inputs are constants. A "yes" op calls its kernel too for shapes or axes that
  depend on the data, and for [a few large cases](limits.md#slow-paths). The column is empty
  for a composite, whose parts depend on its attributes and shapes, and for an op that is gone before a run starts.
  `loopgrad bench` lists the kernels that a given graph calls.
- Under *derivative*, "yes" holds for both modes and any order, "zero" means that the op is a constant to every
  derivative, and "none" that a derivative through it is an error. It is empty for an op that no floats pass through.

Loading turns [TensorFlow 1 control flow and TensorArrays](tensorflow.md#tensorflow-1-control-flow) into ops of this
list. Any other op is [kept, but cannot run](tensorflow.md#unknown-ops).

## Differences from TensorFlow

These are on purpose.

| op | loopgrad | TensorFlow 2.19 on a CPU |
| --- | --- | --- |
| `MaxPool`, `ClipByValue`, and the `Max` and `Min` of segments and scatters | NaN in gives NaN out | may pass NaN over |
| `MaxPool` of a window of -inf | -inf | the lowest finite number |
| `TopKV2` | NaN is the largest | the place of NaN depends on the order |
| `Cast` of a float to an integer | saturates, and NaN gives 0 | undefined out of range |
| `Round` of integers | the integers | zeros |
| `Transpose` | a negative axis counts from the end | aborts on one |
| `ReluGrad`, `Relu6Grad` | 0 where the slope is 0, whatever the cotangent | NaN there for one that is not finite |
| gradient of `Xlogy`, `Xlog1py` and `Xdivy` by `x`, at `x` = 0 | the true slope, if it is finite | 0 |
| `Polygamma` below -1e6 | NaN | a value |
| complex vectors of `SelfAdjointEigV2` and `Svd` | have [phases](tensorflow.md#phases) with a derivative | have other phases |

The C++ functions `Round` and `Transpose` write forms that TensorFlow gets right.

## Checks and random numbers

`Assert` and `CheckNumerics` run wherever a fetch or a target needs them, also through a control edge alone, and so does
`EnsureShape`. In a body, an `Assert` always runs, as does a `CheckNumerics` that no result reads.

Each `RandomUniform`, `RandomStandardNormal`, `TruncatedNormal` and `RandomUniformInt` that has seeds draws TensorFlow's
numbers, from a stream of its own that starts over in each session.

## All ops

| op | attributes | composite | compiled | derivative |
| --- | --- | --- | --- | --- |
)";

bool MayHoldFloats(const std::vector<Signature::Argument>& arguments) {
  for (const Signature::Argument& argument : arguments) {
    if (argument.type_attr.empty() ? Type::Any(argument.dtype).is_differentiable()
                                   : argument.admits(kFloat64) || argument.admits(kComplex128)) {
      return true;
    }
  }
  return false;
}

const char* Derivative(const OpDef& op) {
  if (op.is_control_flow()) return "yes";
  if (!MayHoldFloats(op.signature.inputs()) || !MayHoldFloats(op.signature.outputs())) return "";
  if (op.has(kZeroDerivative | kReadsShapeOnly) || Is(op, "VariableShape")) return "zero";
  // Its rule only gives the error.
  if (Is(op, "PreventGradient")) return "none";
  return op.vjp || op.partial || op.expand || op.signature.FindAttribute("f") ? "yes" : "none";
}

const char* Compiled(const OpDef& op) {
  if (op.expand) return "";
  if (native::HasLowering(op)) return "yes";
  if (!op.kernel || op.has(kIdentity) || op.role == Role::kPlaceholder) return "";
  // With static shapes it is a constant.
  return op.has(kReadsShapeOnly) ? "yes" : "no";
}

std::string Row(const OpDef& op, const std::vector<std::string>& aliases) {
  std::vector<std::string> attributes;
  for (const Signature::Attribute& attribute : op.signature.attributes()) attributes.push_back(attribute.name);
  std::string names = absl::StrCat("`", op.name, "`");
  for (const std::string& alias : aliases) absl::StrAppend(&names, ", `", alias, "`");
  return absl::StrCat("| ", names, " | ", absl::StrJoin(attributes, ", "), " | ", op.expand ? "yes" : "", " | ",
                      Compiled(op), " | ", Derivative(op), " |\n");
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
