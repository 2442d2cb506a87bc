// The two ops that tf.print is made of.

#include <algorithm>
#include <cctype>
#include <cstdio>

#include "absl/strings/str_split.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"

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
absl::Status PrintKernel(KernelContext& c) {
  std::string text = Shown(c.value(0), -1) + c.attrs().String("end");
  std::ranges::replace_if(
      text, [](unsigned char ch) { return std::iscntrl(ch) != 0 && ch != '\n' && ch != '\t'; }, '?');
  std::fputs(text.c_str(), c.attrs().String("output_stream") == "stdout" ? stdout : stderr);
  return absl::OkStatus();
}

}  // namespace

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
             .traits = kHasEffects,
             .shape = PrintShape,
             .kernel = PrintKernel});
}

}  // namespace loopgrad::internal
