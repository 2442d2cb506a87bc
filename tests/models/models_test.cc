// SavedModels and checkpoints, as write_models.py has TensorFlow write them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>

#include "loopgrad/loopgrad.h"
#include "tests/formats/folder_test.h"
#include "tests/ops/eager_checks.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

using ::testing::UnorderedElementsAre;

// Works on a copy of the models.
class Models : public internal::FolderTest {
 protected:
  void SetUp() override {
    const std::filesystem::path models = std::filesystem::absolute("tests/models");
    FolderTest::SetUp();
    for (const auto& entry : std::filesystem::recursive_directory_iterator(models)) {
      const std::filesystem::path name = entry.path().lexically_relative(models);
      if (entry.is_directory()) {
        std::filesystem::create_directory(name);
      } else if (name.has_parent_path()) {  // The test's own large program lies beside the folders.
        Put(name, Get(entry.path()));
      }
    }
  }
};

TEST_F(Models, OfKerasRunAndHaveGradientsByTheirVariablesNames) {
  for (const char* path : {"keras", "keras/saved_model.pb"}) {
    const absl::StatusOr<Graph> graph = ReadGraphDef(path);
    ASSERT_TRUE(Succeeds(graph.status()));
    Output("slope", Gradient(graph->Find("output_0"), graph->Find("head/kernel")));
    const Feeds feeds = {{"series", Constant<float>({1, -2, 3}, {1, 3, 1})}};
    const absl::StatusOr<Tensors> results = RunOnEveryEngine(*Reloaded(*graph), feeds, {"output_0", "slope"});
    ASSERT_TRUE(Succeeds(results.status()));
    EXPECT_TRUE(Succeeds(Compare((*results)[0], Constant<float>({0.03750959F}, {1, 1}))));
    EXPECT_TRUE(Succeeds(Compare((*results)[1], Constant<float>({0.07001086F, -0.02972437F}, {2, 1}))));
  }
}

TEST_F(Models, UseCustomGradientsThatReadForwardValuesAndVariables) {
  const absl::StatusOr<Graph> graph = ReadGraphDef("rules", "solve");
  ASSERT_TRUE(Succeeds(graph.status()));
  const Tensor x = Vector({0.6, -1.1});
  const Tensor gain = Vector({0.5, -1.5});
  const auto rest = [&](const Tensor& rounded) { return Exp(gain * Exp(gain * rounded)); };
  const Tensor slope = Output("slope", Gradient(graph->Find("y"), graph->Find("x")));
  EXPECT_TRUE(
      Succeeds(Compare(Fetch(*Reloaded(*graph), slope, {{"x", x}}), Grad(rest)(Vector({0.5, -1})) * 0.25 * Cos(x))));
  EXPECT_TRUE(Succeeds(Compare(Fetch(*graph, graph->Find("x_output"), {{"x", x}}), x + 1)));
}

TEST_F(Models, HaveVariablesThatOnlyARuleReads) {
  const absl::StatusOr<Graph> graph = ReadGraphDef("rules", "reverse");
  ASSERT_TRUE(Succeeds(graph.status()));
  const Tensor slope = Output("slope", Gradient(graph->Find("y"), graph->Find("x")));
  EXPECT_TRUE(IsScalar(Fetch(*Reloaded(*graph), slope, {{"x", 1.0}}), -2 * 8 * -1));
  EXPECT_TRUE(IsScalar(Fetch(*graph, slope, {{"x", 1.0}, {"reversal", 3.0}}), 3 * 8 * 64));
}

TEST_F(Models, NeedASignatureThatTheyHave) {
  EXPECT_TRUE(Fails(ReadGraphDef("rules").status(), "choose one; there are 'count', 'reverse', 'solve'"));
  EXPECT_TRUE(Fails(ReadGraphDef("rules", "solv").status(), "did you mean 'solve'?"));
}

TEST_F(Models, HaveVariablesThatASessionListsReadsSetsAndFeeds) {
  EXPECT_THAT(Session(*ReadGraphDef("rules", "solve")).VariableNames(), UnorderedElementsAre("gain", "leak"));
  Session session(*ReadGraphDef("rules", "count"));
  EXPECT_TRUE(IsScalar(session.Run({}, {"count"})->front(), 4));
  EXPECT_TRUE(IsScalar(session.Run({{"calls", 10}}, {"count"})->front(), 11));
  EXPECT_TRUE(IsScalar(*session.ReadVariable("calls"), 4));
  EXPECT_TRUE(Succeeds(session.SetVariable("calls", 7)));
  EXPECT_TRUE(IsScalar(session.Run({}, {"calls", "count"})->front(), 8));
  EXPECT_TRUE(Fails(session.SetVariable("calls", Integers({1, 2})), "is i32[], but is fed i32[2]"));
  EXPECT_TRUE(Fails(session.ReadVariable("call").status(), "did you mean 'calls'?"));
}

TEST_F(Models, OfTensorFlow1RunWithoutTheirTrainingPart) {
  for (const char* path : {"training/model.ckpt.meta", "training/model.ckpt", "training/model.ckpt.index"}) {
    const absl::StatusOr<Graph> graph = ReadGraphDef(path);
    ASSERT_TRUE(Succeeds(graph.status()));
    EXPECT_TRUE(IsScalar(Fetch(*graph, Gradient(graph->Find("loss"), graph->Find("cell/w")), {{"x", 2.0}}), 54));
    Session session(*graph);
    EXPECT_TRUE(IsScalar(session.Run({}, {"grow"})->front(), 4));
    EXPECT_TRUE(IsScalar(session.Run({{"x", 1.0}}, {"loss"})->front(), 64));
    EXPECT_TRUE(Fails(session.Run({{"x", 1.0}}, {}, {"train"}).status(), "needs StackPopV2"));
  }
}

TEST_F(Models, WithoutACheckpointNeedTheirInitializers) {
  std::filesystem::copy("training/model.ckpt.meta", "alone.meta");
  const Graph graph = *ReadGraphDef("alone.meta");
  EXPECT_TRUE(Fails(Fetch(graph, graph.Find("loss"), {{"x", 1.0}}), "has no value"));
  EXPECT_TRUE(IsScalar(Fetch(graph, graph.Find("loss"), {{"x", 1.0}}, {"init"}), 8));
}

TEST_F(Models, NoticeAnyByteThatIsChangedOrMissing) {
  for (const std::string path : {"training/model.ckpt.index", "training/model.ckpt.data-00000-of-00001"}) {
    const std::string whole = Get(path);
    for (size_t i = 0; i < whole.size(); i += 3) {
      std::string changed = whole;
      changed[i] = static_cast<char>(changed[i] ^ 0x90);
      for (const std::string& damaged : {changed, whole.substr(0, i)}) {
        Put(path, damaged);
        const absl::StatusOr<Graph> graph = ReadGraphDef("training/model.ckpt.meta");
        // The index has padding, and a block that nothing reads.
        EXPECT_TRUE(graph.ok() ? IsScalar(*Session(*graph).ReadVariable("cell/w"), 3)
                               : Fails(graph.status(), "is damaged"))
            << i;
      }
    }
    std::filesystem::remove(path);
    EXPECT_TRUE(Fails(ReadGraphDef("training/model.ckpt.meta").status(), path));
    Put(path, whole);
  }
}

TEST_F(Models, RefuseTheCheckpointOfAnother) {
  Put("rules/variables/variables.index", Get("keras/variables/variables.index"));
  EXPECT_TRUE(Fails(ReadGraphDef("rules", "count").status(), "partial or of another model"));
  EXPECT_TRUE(Fails(ReadGraphDef("training").status(), "without a saved_model.pb"));
}

}  // namespace
}  // namespace loopgrad::testing
