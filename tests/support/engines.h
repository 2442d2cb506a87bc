// Running a test's graph on every engine.

#ifndef LOOPGRAD_TESTS_SUPPORT_ENGINES_H_
#define LOOPGRAD_TESTS_SUPPORT_ENGINES_H_

#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/session.h"

namespace loopgrad {

// The engine's name, as GoogleTest and messages show it.
std::ostream& operator<<(std::ostream& out, Engine engine);

namespace testing {

using Tensors = std::vector<Tensor>;
using Names = std::vector<std::string>;

// The interpreter comes first.
inline constexpr Engine kEngines[] = {Engine::kInterpreter, Engine::kNative};

// Verifies `graph`, and runs `setup` and then `fetches` in a new session of each engine. Gives the interpreter's
// results or its error, unless another engine disagrees with it.
absl::StatusOr<Tensors> RunOnEveryEngine(const Graph& graph, const Feeds& feeds, const Names& fetches,
                                         const Names& setup = {});

// The same for one tensor of `graph`. The result carries any error.
Tensor Fetch(const Graph& graph, const Tensor& tensor, const Feeds& feeds = {}, const Names& setup = {});

// `graph` after it was saved and loaded.
absl::StatusOr<Graph> Reloaded(const Graph& graph);

}  // namespace testing
}  // namespace loopgrad

#endif  // LOOPGRAD_TESTS_SUPPORT_ENGINES_H_
