#include "tests/support/engines.h"

#include "absl/strings/str_format.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/graph_io.h"
#include "tests/support/comparisons.h"

namespace loopgrad {

std::ostream& operator<<(std::ostream& out, Engine engine) {
  return out << (engine == Engine::kAuto ? "auto" : engine == Engine::kNative ? "native" : "interpreter");
}

namespace testing {
namespace {

using internal::WithContext;

absl::StatusOr<Tensors> RunOn(Engine engine, const Graph& graph, const Feeds& feeds, const Names& fetches,
                              const Names& setup) {
  Session session(graph, {.engine = engine});
  if (!setup.empty()) LG_RETURN_IF_ERROR(session.Run(feeds, {}, setup).status());
  return session.Run(feeds, fetches);
}

}  // namespace

absl::StatusOr<Tensors> RunOnEveryEngine(const Graph& graph, const Feeds& feeds, const Names& fetches,
                                         const Names& setup) {
  LG_RETURN_IF_ERROR(graph.status());
  LG_RETURN_IF_ERROR(WithContext(internal::Verify(internal::RootOf(graph)), "the graph is malformed"));
  absl::StatusOr<Tensors> reference = RunOn(kEngines[0], graph, feeds, fetches, setup);
  for (Engine engine : absl::MakeConstSpan(kEngines).subspan(1)) {
    const std::string name = absl::StrFormat("the %s engine", absl::FormatStreamed(engine));
    const absl::StatusOr<Tensors> results = RunOn(engine, graph, feeds, fetches, setup);
    // Neither message quotes the interpreter's error, which a test may be looking for.
    if (results.ok() && !reference.ok()) return absl::InternalError(name + " runs what the interpreter refuses");
    if (!reference.ok()) continue;
    LG_RETURN_IF_ERROR(WithContext(results.status(), name + " alone fails"));
    for (size_t i = 0; i < fetches.size(); ++i) {
      LG_RETURN_IF_ERROR(WithContext(Compare((*results)[i], (*reference)[i]), fetches[i] + " on " + name));
    }
  }
  return reference;
}

Tensor Fetch(const Graph& graph, const Tensor& tensor, const Feeds& feeds, const Names& setup) {
  if (!tensor.ok()) return tensor;
  const absl::StatusOr<Tensors> results = RunOnEveryEngine(graph, feeds, {tensor.name()}, setup);
  return results.ok() ? results->front() : Tensor(results.status());
}

absl::StatusOr<Graph> Reloaded(const Graph& graph) {
  LG_ASSIGN_OR_RETURN(const std::string bytes, ToGraphDef(graph));
  return FromGraphDef(bytes);
}

}  // namespace testing
}  // namespace loopgrad
