// Errors name the user's line, also in a graph that was saved and loaded.

#include <gtest/gtest.h>

#include <source_location>
#include <string>

#include "loopgrad/graph/errors.h"
#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

std::string NextLine(std::source_location here = std::source_location::current()) {
  return internal::Text("debug_info_test.cc:", here.line() + 1, ":");
}

::testing::AssertionResult FailsAt(const Graph& graph, const std::string& fetch, const std::string& line) {
  for (Engine engine : kEngines) {
    const absl::Status status = Session(graph, {.engine = engine}).Run({{"i", 7}}, {fetch}).status();
    if (::testing::AssertionResult result = Fails(status, line); !result) return result;
  }
  return ::testing::AssertionSuccess();
}

TEST(DebugInfo, KeepsTheLinesOfCpp) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor i = Placeholder("i", kInt32, {});
  const std::string top = NextLine();
  Output("top", Take(Range(3), i));
  // The two bodies differ in nothing but their lines.
  const std::string first = NextLine();
  Output("first", Call("f", [](const Tensor& k) { return Take(Range(3), k); }, i));
  const std::string second = NextLine();
  Output("second", Call("f", [](const Tensor& k) { return Take(Range(3), k); }, i));
  const std::string looped = NextLine();
  Output("looped", For(0, i, [](const Tensor& k, const Tensor& sum) { return sum + Take(Range(3), k); }, 0));

  const Graph loaded = Reloaded(Reloaded(graph).value()).value();
  EXPECT_TRUE(FailsAt(loaded, "top", top));
  EXPECT_TRUE(FailsAt(loaded, "first", first));
  EXPECT_TRUE(FailsAt(loaded, "second", second));
  EXPECT_TRUE(FailsAt(loaded, "looped", looped));
}

// "y" is i / 0 in a function, and "z" in a branch of TensorFlow 1.
constexpr char kDivisions[] = R"(
  node { name: 'i' op: 'Placeholder' attr { key: 'dtype' value { type: DT_INT32 } } }
  node { name: 'zero' op: 'Sub' input: 'i' input: 'i' attr { key: 'T' value { type: DT_INT32 } } }
  node { name: 'y' op: 'f' input: 'i' input: 'zero' }
  node { name: 'p' op: 'Less' input: 'zero' input: 'i' }
  node { name: 's' op: 'Switch' input: 'i' input: 'p' attr { key: 'T' value { type: DT_INT32 } } }
  node { name: 'div' op: 'FloorDiv' input: 's:1' input: 'zero' }
  node { name: 'z' op: 'Merge' input: 's' input: 'div' attr { key: 'T' value { type: DT_INT32 } } }
  library { function {
    signature { name: 'f' input_arg { name: 'a' type: DT_INT32 } input_arg { name: 'b' type: DT_INT32 }
                output_arg { name: 'r' type: DT_INT32 } }
    node_def { name: 'div' op: 'FloorDiv' input: 'a' input: 'b' } ret { key: 'r' value: 'div:z:0' } } })";

TEST(DebugInfo, TakesTheInnermostLineOfTheUsersPython) {
  const Graph loaded = FromGraphDef(internal::Text(kDivisions, R"(
    debug_info {
      files: '/lib/python3/site-packages/tensorflow/ops.py' files: 'model\033.py'
      frames_by_id { key: 1 value { file_index: 1 line: 40 } }
      frames_by_id { key: 2 value { file_index: 1 line: 12 } }
      frames_by_id { key: 3 value { file_index: 0 line: 900 } }
      frames_by_id { key: 4 value { file_index: 5 line: 1 } }
      traces_by_id { key: 1 value { frame_id: [1, 2, 3, 4, 99] } }
      name_to_trace_id { key: 'div@f' value: 1 }
      traces { key: 'div' value { file_line_cols { file_index: 1 line: 20 } } }
    })"))
                           .value();
  for (const Graph& graph : {loaded, Reloaded(loaded).value()}) {
    EXPECT_TRUE(FailsAt(graph, "y", "at model\\x1b.py:12:"));
    EXPECT_TRUE(FailsAt(graph, "z", "at model\\x1b.py:20:"));
  }
}

}  // namespace
}  // namespace loopgrad::testing
