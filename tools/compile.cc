// `loopgrad compile`.

#include <filesystem>

#include "absl/strings/str_join.h"
#include "loopgrad/compiler/ahead_of_time.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph_io.h"
#include "loopgrad/passes.h"
#include "loopgrad/transforms/dataflow.h"
#include "loopgrad/transforms/drop_logging.h"
#include "loopgrad/transforms/extract.h"
#include "loopgrad/transforms/run_time_sizes.h"
#include "tools/c_boundary.h"
#include "tools/commands.h"

namespace loopgrad::internal::cli {
namespace {

// Code with named sizes is tuned for this one. It takes the first of these limits at which its tensors are not absurd.
constexpr int64_t kTypicalSize = 1024;
constexpr int64_t kMostSizes[] = {1 << 28, 1 << 24, 1 << 20, 1 << 16, 1 << 12};

// Adds a new name to `names`.
Dim NamedSize(const std::string& name, std::vector<std::string>& names, int64_t most) {
  const auto index = static_cast<int>(std::ranges::find(names, name) - names.begin());
  if (index == std::ssize(names)) names.push_back(name);
  return Dim(Polynomial({index, 1, kTypicalSize, most}));
}

absl::StatusOr<FedTensor> FindInput(const FuncGraph& graph, const InputText& input,
                                    std::vector<std::string>& size_names, int64_t most) {
  LG_ASSIGN_OR_RETURN(const Port port, graph.FindTensor(input.name));
  const Type declared = graph.type(port).WithoutValues();
  if (!declared.is_tensor())
    return InvalidArgument("--input: ", Quoted(input.name), " is ", declared, ", not a tensor");
  if (!input.sizes) {
    if (declared.is_static()) return FedTensor{port, declared};
    return InvalidArgument("--input: ", Quoted(input.name), " is ", declared, "; give its sizes, as in ",
                           Printable(input.name), "=8x3");
  }
  Dims dims;
  Sizes least;
  for (const auto& size : *input.sizes) {
    const auto* name = std::get_if<std::string>(&size);
    least.push_back(dims.emplace_back(name ? NamedSize(*name, size_names, most) : std::get<int64_t>(size)).least());
  }
  LG_RETURN_IF_ERROR(CountElements(least).status());
  const Type given = Type::Tensor(declared.dtype(), dims);
  if (!Merge(declared, given))
    return InvalidArgument("--input: ", Quoted(input.name), " is ", declared, ", not ", given);
  return FedTensor{port, given};
}

// Empty unless `input` names a variable.
std::string VariableOf(const FuncGraph& graph, const InputText& input) {
  const absl::StatusOr<Port> port = graph.FindTensor(input.name);
  return port.ok() && graph.type(*port).is_resource() ? graph.type(*port).variable() : "";
}

// Fills in the `names` of its arguments and sizes.
absl::StatusOr<Function> ExtractFor(const FuncGraph& graph, const Options& options, int64_t most,
                                    native::CNames& names) {
  std::vector<FedTensor> inputs;
  std::vector<Type> types;
  names.arguments.clear();
  for (const InputText& input : options.inputs) {
    if (!VariableOf(graph, input).empty()) continue;
    LG_ASSIGN_OR_RETURN(const FedTensor fed, FindInput(graph, input, names.sizes, most));
    if (std::ranges::count(inputs, fed.port, &FedTensor::port) > 0)
      return InvalidArgument("--input: ", Quoted(input.name), " is given twice");
    inputs.push_back(fed);
    types.push_back(fed.type);
    names.arguments.push_back(input.name);
  }
  if (names.sizes.size() > kMaxRunTimeSizes)
    return InvalidArgument("--input: at most ", kMaxRunTimeSizes, " sizes can have names");
  std::vector<Port> fetches;
  for (const std::string& name : options.fetches) {
    LG_ASSIGN_OR_RETURN(fetches.emplace_back(), graph.FindTensor(name));
  }
  const auto typed_for = [&](absl::Span<const Type> given) {
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].type = given[i];
    return Extract(graph, inputs, fetches, {});
  };
  if (names.sizes.empty()) return typed_for(types);
  absl::StatusOr<Function> general = Generalize(typed_for, types);
  if (general.ok()) return general;
  std::vector<std::string> meanings;
  for (const std::string& name : names.sizes) meanings.push_back(Text("n", meanings.size(), " for ", name));
  return WithContext(general.status(), Text("with ", absl::StrJoin(meanings, " and ")));
}

absl::StatusOr<native::LinkableCode> CompileGraph(const FuncGraph& graph, const Options& options, Outcome& outcome) {
  native::CNames names{.function = options.function.value_or(std::filesystem::path(options.output).filename()),
                       .results = options.fetches};
  absl::StatusOr<Function> extracted;
  for (const int64_t most : kMostSizes) {
    extracted = ExtractFor(graph, options, most, names);
    if (extracted.ok() || names.sizes.empty()) break;
  }
  LG_ASSIGN_OR_RETURN(Function function, extracted);
  LG_RETURN_IF_ERROR(CheckInlinedSize(*function));
  if (function->HasNode(IsLogging)) {
    outcome.Say("the graph's lines of logging are left out, as compiled code does not print");
    LG_ASSIGN_OR_RETURN(function, DropLogging(*function));
  }
  std::set<std::string> passed;
  for (const InputText& input : options.inputs) passed.insert(VariableOf(graph, input));
  LG_ASSIGN_OR_RETURN(function, WithSavedValues(function, graph, passed));
  LG_ASSIGN_OR_RETURN(function, OnHeldDTypes(function));
  const bool keeps_subnormals = options.session.keep_subnormals;
  const PassOptions passes{.keeps_subnormals = keeps_subnormals, .is_standalone = true};
  // After any failure of the plain products the careful ones start again, which they cannot once state has changed.
  LG_ASSIGN_OR_RETURN(const Speculation first, OptimizeSpeculatively(function, passes));
  const Effects& effects = first.function->effects();
  std::vector<Function> versions;
  if (!first.needs_fallback || (effects.written.empty() && !effects.reads_state)) versions.push_back(first.function);
  if (first.needs_fallback) {
    LG_ASSIGN_OR_RETURN(versions.emplace_back(), Optimize(function, passes));
  }
  return native::CompileAheadOfTime(
      versions, names,
      {.cpu = options.cpu, .threads = std::max(options.session.threads, 1), .keeps_subnormals = keeps_subnormals});
}

absl::Status Compile(const Options& options, Outcome& outcome) {
  LG_ASSIGN_OR_RETURN(const Graph graph, ReadGraphDef(options.graph_path, options.signature));
  absl::StatusOr<native::LinkableCode> code = CompileGraph(RootOf(outcome.Keep(graph)), options, outcome);
  if (!code.ok()) return WithContext(code.status(), options.graph_path);
  return WriteFiles(
      {{options.output + ".o", std::move(code->object)}, {options.output + ".h", std::move(code->header)}});
}

}  // namespace

Command CompileCommand() {
  return {"compile", "Write an object file and a C header that compute tensors.", CompileFlags(), Compile};
}

}  // namespace loopgrad::internal::cli
