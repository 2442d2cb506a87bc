#include "loopgrad/ops/state/printing.h"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// The template's text around its placeholders.
std::vector<std::string> Pieces(const Attrs& attrs) {
  return absl::StrSplit(attrs.String("template"), attrs.String("placeholder"));
}

absl::Status FormatShape(ShapeContext& c) {
  const int64_t placeholders = std::ssize(Pieces(c.attrs())) - 1;
  if (placeholders == c.input_count()) return c.Output(Type::Any(kString));
  return InvalidArgument("its template has ", placeholders, " placeholders for ", c.input_count(), " inputs");
}

// `summarize` counts the elements that TensorFlow shows at each end of an axis. As many are shown here, from the start.
std::string Shown(const Value& value, int64_t summarize) {
  if (value.foreign()) return value.foreign()->text;
  if (!value.is_array()) return value.type().ToString();
  const Array& array = value.array();
  int64_t count = 1;
  for (const int64_t size : array.sizes()) count *= summarize < 0 || summarize > size / 2 ? size : 2 * summarize;
  return array.ToString(std::max<int64_t>(count, 1));
}

absl::Status FormatKernel(KernelContext& c) {
  const std::vector<std::string> pieces = Pieces(c.attrs());
  std::string text = pieces[0];
  for (int i = 0; i < c.input_count(); ++i) text += Shown(c.value(i), c.attrs().Int("summarize")) + pieces[i + 1];
  return c.SetOutput(0, ForeignValue{kString, std::move(text)});
}

// TensorFlow's logs go to the standard error too.
absl::Status PrintShape(ShapeContext& c) {
  const std::string& stream = c.attrs().String("output_stream");
  if (stream == "stdout" || stream == "stderr" || stream.starts_with("log(")) return absl::OkStatus();
  return Unimplemented("the output_stream ", Quoted(stream), " is not supported; stdout and stderr are");
}

// The text comes from a file, so only its line breaks and tabs reach the terminal as control characters.
void Write(std::string text, std::FILE* stream) {
  std::ranges::replace_if(
      text, [](unsigned char ch) { return std::iscntrl(ch) != 0 && ch != '\n' && ch != '\t'; }, '?');
  std::fputs(text.c_str(), stream);
}

absl::Status PrintKernel(KernelContext& c) {
  Write(Shown(c.value(0), -1) + c.attrs().String("end"),
        c.attrs().String("output_stream") == "stdout" ? stdout : stderr);
  return absl::OkStatus();
}

// Counts this call among those of the session that have its message.
bool IsAmongFirst(KernelContext& c, int64_t count) {
  if (count < 0 || c.environment() == nullptr) return true;
  const std::shared_ptr<VariableState> calls =
      c.environment()->Variable(Text(" print ", c.attrs().String("message")), Type::Scalar(kInt64));
  const std::lock_guard lock(calls->mutex);
  const int64_t earlier = calls->value ? calls->value->IntAt(0) : 0;
  calls->Set(Array::FromInts(kInt64, {}, {earlier + 1}));
  return earlier < count;
}

// TensorFlow 1's Print, which hands its first input on.
absl::Status PassingPrintKernel(KernelContext& c) {
  if (IsAmongFirst(c, c.attrs().Int("first_n"))) {
    std::string text = c.attrs().String("message");
    for (int i = 1; i < c.input_count(); ++i) text += Shown(c.value(i), c.attrs().Int("summarize"));
    Write(text + "\n", stderr);
  }
  return c.SetOutput(0, std::move(c.value(0)));
}

// A string has no shape here, so a tensor becomes one text.
absl::Status AsStringKernel(KernelContext& c) {
  const Value& x = c.value(0);
  if (!x.is_array() || x.array().rank() > 0 || !IsFloat(x.dtype()))
    return c.SetOutput(0, ForeignValue{kString, Shown(x, -1)});
  const int64_t precision = c.attrs().Int("precision");
  const int digits = precision < 0 ? 6 : static_cast<int>(std::min<int64_t>(precision, 100));
  const double number = x.array().DoubleAt(0);
  return c.SetOutput(0, ForeignValue{kString, c.attrs().Bool("scientific") ? absl::StrFormat("%.*e", digits, number)
                                                                           : absl::StrFormat("%.*f", digits, number)});
}

absl::Status JoinKernel(KernelContext& c) {
  std::vector<std::string> texts;
  for (int i = 0; i < c.input_count(); ++i) texts.push_back(Shown(c.value(i), -1));
  return c.SetOutput(0, ForeignValue{kString, absl::StrJoin(texts, c.attrs().String("separator"))});
}

absl::Status StringShape(ShapeContext& c) { return c.Output(Type::Any(kString)); }

}  // namespace

Tensor PrintLine(std::string_view format, absl::Span<const Operand> values) {
  const Tensor text =
      Op("StringFormat", values,
         {{"template", std::string(format)}, {"placeholder", std::string("{}")}, {"summarize", int64_t{-1}}});
  const Tensor node = ApplyOp("PrintV2", {text}).node();
  return node.defined() ? node : text;
}

void AddPrintingOps(OpTable& table) {
  table.Add({.name = "StringFormat",
             .signature = "inputs: list(T) -> output: string; T in any, template: string = %s, "
                          "placeholder: string = %s, summarize: int = 3",
             .traits = kZeroDerivative | kSetsOutputs,
             .cost = Cost::kHeavy,
             .shape = FormatShape,
             .kernel = FormatKernel});
  table.Add({.name = "PrintV2",
             .signature = R"(input: string -> ; output_stream: string = stderr, end: string = \n)",
             .traits = kHasEffects | kIsOrdered,
             .shape = PrintShape,
             .kernel = PrintKernel});
  table.Add({.name = "Print",
             .signature = "input: T, data: list(U) -> output: T; T in any, U in any, message: string = '', first_n: "
                          "int = -1, summarize: int = 3",
             .traits = kHasEffects | kSelfChecking,
             .shape = [](ShapeContext& c) { return c.Output(c.input(0).WithoutValues()); },
             .kernel = PassingPrintKernel,
             .vjp = [](VjpContext& c) { c.Add(0, c.cotangent()); }});
  table.Add({.name = "AsString",
             .signature = "input: T -> output: string; T in any, precision: int = -1, scientific: bool = false",
             .traits = kZeroDerivative | kSetsOutputs,
             .cost = Cost::kHeavy,
             .shape = StringShape,
             .kernel = AsStringKernel});
  table.Add({.name = "StringJoin",
             .signature = "inputs: N*string -> output: string; separator: string = ''",
             .traits = kZeroDerivative | kSetsOutputs,
             .cost = Cost::kHeavy,
             .shape = StringShape,
             .kernel = JoinKernel});
}

}  // namespace loopgrad::internal
