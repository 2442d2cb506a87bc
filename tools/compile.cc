// `loopgrad compile`.

#include <filesystem>

#include "loopgrad/compiler/ahead_of_time.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph_io.h"
#include "loopgrad/passes.h"
#include "loopgrad/transforms/dataflow.h"
#include "loopgrad/transforms/extract.h"
#include "tools/commands.h"

namespace loopgrad::internal::cli {
namespace {

absl::StatusOr<FedTensor> FindInput(const FuncGraph& graph, const InputText& input) {
  LG_ASSIGN_OR_RETURN(const Port port, graph.FindTensor(input.name));
  const Type declared = graph.type(port).WithoutValues();
  if (!declared.is_tensor())
    return InvalidArgument("--input: ", Quoted(input.name), " is ", declared, ", not a tensor");
  if (!input.sizes) {
    if (declared.is_static()) return FedTensor{port, declared};
    return InvalidArgument("--input: ", Quoted(input.name), " is ", declared, "; give its sizes, as in ",
                           Printable(input.name), "=8x3");
  }
  LG_RETURN_IF_ERROR(CountElements(*input.sizes).status());
  const Type given = Type::Tensor(declared.dtype(), ToDims(*input.sizes));
  if (!Merge(declared, given))
    return InvalidArgument("--input: ", Quoted(input.name), " is ", declared, ", not ", given);
  return FedTensor{port, given};
}

absl::StatusOr<native::LinkableCode> CompileGraph(const FuncGraph& graph, const Options& options) {
  native::CNames names{.function = options.function.value_or(std::filesystem::path(options.output).filename()),
                       .results = options.fetches};
  std::vector<FedTensor> inputs;
  for (const InputText& input : options.inputs) {
    LG_ASSIGN_OR_RETURN(const FedTensor fed, FindInput(graph, input));
    if (std::ranges::count(inputs, fed.port, &FedTensor::port) > 0)
      return InvalidArgument("--input: ", Quoted(input.name), " is given twice");
    inputs.push_back(fed);
    names.arguments.push_back(input.name);
  }
  std::vector<Port> fetches;
  for (const std::string& name : options.fetches) {
    LG_ASSIGN_OR_RETURN(fetches.emplace_back(), graph.FindTensor(name));
  }
  LG_ASSIGN_OR_RETURN(const Function function, Extract(graph, inputs, fetches, {}));
  LG_RETURN_IF_ERROR(CheckInlinedSize(*function));
  const bool keeps_subnormals = options.session.keep_subnormals;
  // The code has no effects, so after any failure of the plain products the careful ones can start again.
  LG_ASSIGN_OR_RETURN(const Speculation first, OptimizeSpeculatively(function, keeps_subnormals));
  std::vector<Function> versions = {first.function};
  if (first.needs_fallback) {
    LG_ASSIGN_OR_RETURN(versions.emplace_back(), Optimize(function, keeps_subnormals));
  }
  return native::CompileAheadOfTime(
      versions, names,
      {.cpu = options.cpu, .threads = std::max(options.session.threads, 1), .keeps_subnormals = keeps_subnormals});
}

absl::Status Compile(const Options& options, Outcome& outcome) {
  LG_ASSIGN_OR_RETURN(const Graph graph, ReadGraphDef(options.graph_path));
  absl::StatusOr<native::LinkableCode> code = CompileGraph(RootOf(outcome.Keep(graph)), options);
  if (!code.ok()) return WithContext(code.status(), options.graph_path);
  return WriteFiles(
      {{options.output + ".o", std::move(code->object)}, {options.output + ".h", std::move(code->header)}});
}

}  // namespace

Command CompileCommand() {
  return {"compile", "Write an object file and a C header that compute tensors.", CompileFlags(), Compile};
}

}  // namespace loopgrad::internal::cli
