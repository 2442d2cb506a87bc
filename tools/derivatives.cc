// `loopgrad grad`, `jvp` and `explain`.

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/explanation.h"
#include "loopgrad/gradients/gradients.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/graph_io.h"
#include "loopgrad/ops/sources.h"
#include "tools/commands.h"
#include "tools/names.h"
#include "tools/unknown_ops.h"

namespace loopgrad::internal::cli {
namespace {

// The tensors that the flags name.
struct Request {
  Tensor of;
  Tensors wrt;
  Tensors tangents;
  Tensor cotangent;  // Undefined for ones.
};

absl::StatusOr<Tensor> FindFloats(const Graph& graph, std::string_view flag, const std::string& name) {
  Tensor tensor = graph.Find(name);
  if (!tensor.ok()) return WithContext(tensor.status(), flag);
  // A tensor of no known dtype comes from an unknown op, which is the better thing to report.
  if (const Type type = TypeOf(tensor); !type.is_differentiable()) {
    if (type.dtype() == kNoDType) LG_RETURN_IF_ERROR(RefuseUnknownOps(RootOf(graph), {PortOf(tensor).node}));
    return InvalidArgument(flag, ": ", Quoted(name), " is ", type, ", but only floats have derivatives");
  }
  return tensor;
}

absl::StatusOr<Request> FindRequest(const Graph& graph, const Options& options) {
  Request request;
  LG_ASSIGN_OR_RETURN(request.of, FindFloats(graph, "--of", options.of));
  LG_RETURN_IF_ERROR(RefuseUnknownOps(RootOf(graph), {PortOf(request.of).node}));
  for (const std::string& name : options.wrt) {
    LG_ASSIGN_OR_RETURN(request.wrt.emplace_back(), FindFloats(graph, "--wrt", name));
  }
  for (const std::string& name : options.tangents) {
    LG_ASSIGN_OR_RETURN(request.tangents.emplace_back(), FindFloats(graph, "--tangent", name));
  }
  if (options.cotangent) {
    LG_ASSIGN_OR_RETURN(request.cotangent, FindFloats(graph, "--cotangent", *options.cotangent));
  }
  return request;
}

// The names of the nodes that will hold the derivatives called after `subjects`.
absl::StatusOr<std::vector<std::string>> ResultNames(const Graph& graph, const std::string& prefix,
                                                     absl::Span<const std::string> subjects) {
  std::vector<std::string> names;
  std::set<std::string> distinct;
  for (const std::string& subject : subjects) {
    const std::string& name = names.emplace_back(prefix + FlatName(subject));
    if (RootOf(graph).Find(name) != kNoNode) {
      return InvalidArgument("the name ", Quoted(name), " is taken; choose another --prefix");
    }
    if (!distinct.insert(name).second) return InvalidArgument("two results would be called ", Quoted(name));
  }
  return names;
}

absl::Status NameResults(const Graph& graph, absl::Span<const std::string> names, const Tensors& results) {
  LG_RETURN_IF_ERROR(FirstError(results));
  for (size_t i = 0; i < names.size(); ++i) LG_RETURN_IF_ERROR(Output(names[i], results[i]).status());
  return WithContext(Verify(RootOf(graph)), "a fault in loopgrad made a malformed graph");
}

absl::Status AddGradients(Graph& graph, const Options& options, Explanation& explanation) {
  LG_ASSIGN_OR_RETURN(const Request request, FindRequest(graph, options));
  LG_ASSIGN_OR_RETURN(const auto names, ResultNames(graph, options.prefix.value_or("grad_"), options.wrt));
  const GraphScope scope(graph);
  return NameResults(graph, names,
                     Differentiate({{request.of}, request.wrt, options.gradient}, {request.cotangent}, &explanation));
}

absl::Status AddJvp(Graph& graph, const Options& options) {
  LG_ASSIGN_OR_RETURN(const Request request, FindRequest(graph, options));
  LG_ASSIGN_OR_RETURN(const auto names, ResultNames(graph, options.prefix.value_or("jvp_"), {options.of}));
  const GraphScope scope(graph);
  return NameResults(graph, names, Jvp({request.of}, request.wrt, request.tangents, options.gradient));
}

absl::StatusOr<Explanation> ExplainGradients(const Graph& graph, const Options& options) {
  LG_ASSIGN_OR_RETURN(const Request request, FindRequest(graph, options));
  return Explain(request.of, request.wrt, options.gradient);
}

absl::Status WriteGradients(const Options& options, Outcome& outcome) {
  LG_ASSIGN_OR_RETURN(Graph graph, ReadGraphDef(options.graph_path, options.signature));
  Explanation explanation;
  LG_RETURN_IF_ERROR(WithContext(AddGradients(outcome.Keep(graph), options, explanation), options.graph_path));
  LG_RETURN_IF_ERROR(WriteGraphDef(graph, options.output));
  for (const std::string& warning : explanation.warnings) outcome.Say("warning: " + warning);
  return absl::OkStatus();
}

absl::Status WriteJvp(const Options& options, Outcome& outcome) {
  LG_ASSIGN_OR_RETURN(Graph graph, ReadGraphDef(options.graph_path, options.signature));
  LG_RETURN_IF_ERROR(WithContext(AddJvp(outcome.Keep(graph), options), options.graph_path));
  return WriteGraphDef(graph, options.output);
}

absl::Status PrintExplanation(const Options& options, Outcome& outcome) {
  LG_ASSIGN_OR_RETURN(const Graph graph, ReadGraphDef(options.graph_path, options.signature));
  const absl::StatusOr<Explanation> explanation = ExplainGradients(outcome.Keep(graph), options);
  if (!explanation.ok()) return WithContext(explanation.status(), options.graph_path);
  outcome.out = options.json ? explanation->ToJson() : explanation->ToString();
  return absl::OkStatus();
}

absl::Status CheckPairs(const Options& options) {
  if (options.wrt.size() == options.tangents.size()) return absl::OkStatus();
  return InvalidArgument("jvp needs one --tangent for each --wrt, but was given ", options.tangents.size(), " for ",
                         options.wrt.size());
}

}  // namespace

Command GradCommand() {
  return {"grad", "Write the graph with the gradients of the sum of a tensor added.", GradFlags(), WriteGradients};
}

Command JvpCommand() {
  return {"jvp", "Write the graph with a forward-mode derivative added.", JvpFlags(), WriteJvp, CheckPairs};
}

Command ExplainCommand() {
  return {"explain", "Say what each backward loop needs from its forward loop, and how it gets it.", ExplainFlags(),
          PrintExplanation};
}

}  // namespace loopgrad::internal::cli
