#include "loopgrad/compiler/ahead_of_time.h"

#include <algorithm>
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

/* Tensors are in row-major order, and no output may overlap another tensor. Any number of threads may call this at
   once. It returns 0, or else a status for @NAME@_error, and the outputs are then undefined. */
int @NAME@(@PARAMETERS@);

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

std::string Parameter(const Type& type, bool is_input, std::string name, std::set<std::string>& taken) {
  std::ranges::replace_if(name, std::not_fn(IsIdentifierCharacter), '_');
  name = Text(is_input ? "in_" : "out_", name);
  while (!taken.insert(name).second) name += '_';
  return Text("\n    ", is_input ? "const " : "", CTypeOf(type.dtype()), "* ", name, " /* ", type.shape(), " */");
}

std::string Case(int status, const std::string& message) {
  return Text("    case ", status, ": return \"", absl::StrReplaceAll(absl::CEscape(message), {{"?", "\\?"}}), "\";\n");
}

std::string HeaderFor(const FuncGraph& function, const Program& program, const CNames& names) {
  std::set<std::string> taken;
  std::vector<std::string> parameters;
  parameters.reserve(names.arguments.size() + names.results.size());
  for (int i = 0; i < function.argument_count(); ++i) {
    parameters.push_back(Parameter(function.type(function.argument(i)), true, names.arguments[i], taken));
  }
  for (size_t i = 0; i < names.results.size(); ++i) {
    parameters.push_back(Parameter(function.type(function.results()[i]), false, names.results[i], taken));
  }
  std::string cases = Case(kDone, "no error") + Case(kNoFrame, "there is no memory for the buffers");
  for (int i = 0; i < std::ssize(program.sites); ++i) {
    const auto& [context, message, explain] = program.sites[i];
    const std::string cause = message.empty() ? "the list is full, or there is no memory for it"
                                              : absl::StrReplaceAll(message, {{"$0", "i"}, {"$1", "n"}, {"$$", "$"}});
    cases += Case(i + 1, Text(context, ": ", cause));
  }
  return absl::StrReplaceAll(
      kHeader, {{"@NAME@", names.function}, {"@PARAMETERS@", absl::StrJoin(parameters, ",")}, {"@CASES@", cases}});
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
  for (const Function& version : versions) {
    LG_ASSIGN_OR_RETURN(LoweredFunction lowered, LowerAndPlan(*version, options));
    LG_RETURN_IF_ERROR(CheckSelfContained(*version, lowered, names));
    attempts.push_back(std::move(lowered.program));
  }
  LG_ASSIGN_OR_RETURN(std::string object, CompileToObject(attempts, options.cpu, names.function));
  return LinkableCode{std::move(object), HeaderFor(*versions.back(), attempts.back(), names)};
}

}  // namespace loopgrad::internal::native
