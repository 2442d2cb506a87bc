#include "loopgrad/compiler/ahead_of_time.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "loopgrad/compiler/c_names.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/llvm/code.h"
#include "loopgrad/compiler/lowering/lowered.h"
#include "loopgrad/compiler/support/standalone.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/host_op.h"

namespace loopgrad::internal::native {
namespace {

constexpr const char* kHeader =
    R"(/* Written by `loopgrad compile`. Link the object beside this file, and loopgrad's runtime library. */

#ifndef LOOPGRAD_COMPILED_@NAME@_H_
#define LOOPGRAD_COMPILED_@NAME@_H_

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Tensors are in row-major order, and no output may overlap another tensor. A call reads and updates any var_.
   Any number of threads may call this at once. It returns 0, or else a status for @NAME@_error, and the outputs are
   then undefined. */
int @NAME@(@PARAMETERS@);
@HOST_FUNCTIONS@
static inline const char* @NAME@_error(int status) {
  switch (status) {
@CASES@    default: return "unknown status";
  }
}

#ifdef __cplusplus
}
#endif

#endif
)";

std::string_view CTypeOf(DType dtype) {
  if (IsFloat(dtype)) return dtype == kFloat32 ? "float" : "double";
  return dtype == kBool ? "bool" : (dtype == kInt32 ? "int32_t" : "int64_t");
}

// The C function's parameters, each with a name of its own.
class Parameters {
 public:
  void AddSize(const std::string& name, const RunTimeSize& size) {
    sizes_.push_back(Unique(name));
    list_.push_back(Text("\n    int64_t ", sizes_.back(), " /* from ", size.least, " to ", size.most, " */"));
  }

  void AddTensor(std::string_view qualifier, const std::string& name, const Type& type) {
    const auto spell = [&](std::string* text, Dim dim) {
      *text += dim.known() ? dim.ToString()
                           : dim.polynomial().ToString([&](const RunTimeSize& size) { return sizes_[size.index]; });
    };
    list_.push_back(Text("\n    ", qualifier, CTypeOf(type.dtype()), "* ", Unique(name), " /* [",
                         absl::StrJoin(type.dims(), ",", spell), "] */"));
  }

  std::string ToString() const { return absl::StrJoin(list_, ","); }

 private:
  std::string Unique(std::string name) {
    std::ranges::replace_if(name, std::not_fn(IsIdentifierCharacter), '_');
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

  std::vector<std::string> list_;
  std::vector<std::string> sizes_;
  std::set<std::string> taken_;
};

std::string ParametersOf(const FuncGraph& function, const LoweredFunction& lowered, const CNames& names) {
  Parameters parameters;
  for (const SizeSource& source : lowered.program.sizes)
    parameters.AddSize("size_" + names.sizes[source.size.index], source.size);
  for (int i = 0; i < function.argument_count(); ++i)
    parameters.AddTensor("const ", "in_" + names.arguments[i], function.type(function.argument(i)));
  for (size_t i = 0; i < names.results.size(); ++i)
    parameters.AddTensor("", "out_" + names.results[i], function.type(function.results()[i]));
  for (const PassedVariable& variable : lowered.variables)
    parameters.AddTensor("", "var_" + variable.name, variable.type);
  return parameters.ToString();
}

using ParameterLists = std::map<std::string, std::vector<std::string>>;

void FindHostFunctions(const FuncGraph& graph, ParameterLists& found) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    for (const Function& body : node.functions()) FindHostFunctions(*body, found);
    if (!node.attrs.Find(kHostFunctionAttr)) continue;
    std::vector<std::string> list;
    for (const Type& type : graph.types(node.inputs))
      list.push_back(Text("const ", CTypeOf(type.dtype()), "*, int64_t"));
    for (const Type& type : node.outputs) list.push_back(Text(CTypeOf(type.dtype()), "*, int64_t"));
    found[node.attrs.String(kForeignOpAttr)] = std::move(list);
  }
}

// The declarations of the functions that the user must define.
absl::StatusOr<std::string> HostFunctionsOf(const FuncGraph& function) {
  ParameterLists parameters;
  FindHostFunctions(function, parameters);
  std::string text;
  for (const auto& [name, list] : parameters) {
    LG_RETURN_IF_ERROR(WithContext(CheckFunctionName(name), "a host function"));
    text += Text("\n/* Define this. Each tensor comes with its number of elements. Return 0, unless it fails. */\nint ",
                 name, "(", absl::StrJoin(list, ", "), ");\n");
  }
  return text;
}

// Each message stands once, under all the statuses that have it.
std::string CasesOf(const Program& program) {
  std::map<std::string, std::vector<int>> statuses = {{"no error", {kDone}},
                                                      {"there is no memory for the buffers", {kNoBuffers}}};
  if (!program.sizes.empty()) statuses["a size is out of its range"] = {kBadSize};
  for (int i = 0; i < std::ssize(program.sites); ++i) {
    const auto& [context, message, explain] = program.sites[i];
    const std::string cause = message.empty()
                                  ? "the list is full, or there is no memory for it"
                                  : absl::StrReplaceAll(message, {{"$0", "i"}, {"$1", "n"}, {"$2", "k"}, {"$$", "$"}});
    statuses[Text(context, ": ", cause)].push_back(i + 1);
  }
  std::map<int, std::string> lines;
  for (const auto& [message, own] : statuses) {
    lines[own[0]] = Text("    case ", absl::StrJoin(own, ": case "), ": return \"",
                         absl::StrReplaceAll(absl::CEscape(message), {{"?", "\\?"}}), "\";\n");
  }
  return absl::StrJoin(lines, "", [](std::string* text, const auto& line) { *text += line.second; });
}

absl::Status CheckSelfContained(const FuncGraph& function, LoweredFunction& lowered, const CNames& names) {
  constexpr std::string_view kWhy = " cannot be compiled ahead of time: ";
  if (!lowered.fallbacks.empty()) {
    const KernelCall& call = lowered.fallbacks.front();
    return Unimplemented(call.op, " ", Quoted(call.node), kWhy,
                         "it has no machine code, or a shape that is empty or not fixed");
  }
  absl::Status status;
  ForEachWithin(lowered.program.body, [&](const Statement& statement) {
    if (const auto* call = statement.As<HostCall>(); call && call->site != kNone) {
      status.Update(Unimplemented(lowered.program.sites[call->site].context, kWhy, "a shape depends on the data"));
    }
  });
  const auto check = [&](Port port, const std::string& name) {
    if (!IsDenseType(function.type(port)))
      status.Update(Unimplemented(Quoted(name), kWhy, "it is ", function.type(port)));
  };
  for (int i = 0; i < function.argument_count(); ++i) check(function.argument(i), names.arguments[i]);
  for (size_t i = 0; i < names.results.size(); ++i) check(function.results()[i], names.results[i]);
  return status;
}

}  // namespace

absl::StatusOr<LinkableCode> CompileAheadOfTime(absl::Span<const Function> versions, const CNames& names,
                                                CompileOptions options) {
  LG_RETURN_IF_ERROR(CheckFunctionName(names.function));
  options.is_standalone = true;
  std::vector<Program> attempts;
  std::string parameters;
  for (const Function& version : versions) {
    LG_ASSIGN_OR_RETURN(LoweredFunction lowered, LowerAndPlan(*version, options));
    LG_RETURN_IF_ERROR(CheckSelfContained(*version, lowered, names));
    parameters = ParametersOf(*version, lowered, names);
    attempts.push_back(std::move(lowered.program));
  }
  LG_ASSIGN_OR_RETURN(const std::string host_functions, HostFunctionsOf(*versions.back()));
  LG_ASSIGN_OR_RETURN(std::string object, CompileToObject(attempts, options.cpu, names.function));
  return LinkableCode{std::move(object), absl::StrReplaceAll(kHeader, {{"@NAME@", names.function},
                                                                       {"@PARAMETERS@", parameters},
                                                                       {"@HOST_FUNCTIONS@", host_functions},
                                                                       {"@CASES@", CasesOf(attempts.back())}})};
}

}  // namespace loopgrad::internal::native
