// Any bytes are refused, or give a graph that can be listed, and that loads again if it can be saved.

#include "loopgrad/graph/memory.h"
#include "loopgrad/graph/text/to_string.h"
#include "loopgrad/graph_io.h"
#include "tests/fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace lg = loopgrad;
  // A few bytes may describe a constant of gigabytes.
  const lg::internal::MemoryLimit limit(16 << 20);
  const absl::StatusOr<lg::Graph> graph = lg::FromGraphDef(lg::fuzz::AsText(data, size));
  if (!graph.ok()) return 0;
  lg::ToString(*graph);
  const absl::StatusOr<std::string> saved = lg::ToGraphDef(*graph);
  if (!saved.ok()) return 0;
  const absl::Status again = lg::FromGraphDef(*saved).status();
  lg::fuzz::Require(again.ok() || absl::IsResourceExhausted(again), "a saved graph loads", again);
  return 0;
}
