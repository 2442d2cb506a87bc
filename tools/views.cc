// `loopgrad convert`, `print` and `dot`: the same graph in another form.

#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/formats/graph_def_file.h"
#include "loopgrad/formats/graphviz.h"
#include "loopgrad/formats/models/model.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/text/listing.h"
#include "loopgrad/graph_io.h"
#include "tools/commands.h"
#include "tools/picture.h"

namespace loopgrad::internal::cli {
namespace {

absl::Status Convert(const Options& options, Outcome& /*outcome*/) {
  if (!IsModel(options.graph_path)) return ConvertGraphDefFile(options.graph_path, options.output);
  LG_ASSIGN_OR_RETURN(const Graph graph, ReadGraphDef(options.graph_path, options.signature));
  return WriteGraphDef(graph, options.output);
}

absl::Status Print(const Options& options, Outcome& outcome) {
  LG_ASSIGN_OR_RETURN(const Graph graph, ReadGraphDef(options.graph_path, options.signature));
  outcome.out = Listing(RootOf(outcome.Keep(graph)));
  return absl::OkStatus();
}

// In lower case and without its dot; empty if there is none.
std::string ExtensionOf(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : absl::AsciiStrToLower(path.substr(dot + 1));
}

bool IsPicture(std::string_view extension) { return extension == "svg" || extension == "png" || extension == "pdf"; }

absl::Status CheckDotOutput(const Options& options) {
  const std::string extension = ExtensionOf(options.output);
  if (options.output.empty() || IsPicture(extension) || extension == "dot" || extension == "gv") {
    return absl::OkStatus();
  }
  return InvalidArgument("-o takes a .svg, .png, .pdf, .dot or .gv file, not ", Quoted(options.output));
}

absl::Status Dot(const Options& options, Outcome& outcome) {
  LG_ASSIGN_OR_RETURN(const Graph graph, ReadGraphDef(options.graph_path, options.signature));
  std::string source = GraphvizSource(RootOf(outcome.Keep(graph)));
  if (options.output.empty()) {
    outcome.out = std::move(source);
    return absl::OkStatus();
  }
  const std::string extension = ExtensionOf(options.output);
  if (!IsPicture(extension)) return WriteFile(options.output, std::move(source));
  absl::StatusOr<std::string> picture = DrawPicture(source, extension);
  if (!picture.ok()) return WithContext(picture.status(), Text("cannot draw ", Quoted(options.output)));
  return WriteFile(options.output, *std::move(picture));
}

}  // namespace

Command ConvertCommand() {
  return {"convert", "Rewrite a graph as binary or as text, losing nothing, or a model as one graph.", ConvertFlags(),
          Convert};
}

Command PrintCommand() { return {"print", "List a graph's nodes, with bodies under their loops.", {}, Print}; }

Command DotCommand() {
  return {"dot", "Print a graph as Graphviz source, or draw it.", DotFlags(), Dot, CheckDotOutput};
}

}  // namespace loopgrad::internal::cli
