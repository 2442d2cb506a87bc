// Runs the cases in this folder, which README.md describes.

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"

namespace loopgrad::testing {
namespace {

using internal::Text;
using internal::WithContext;
using Json = google::protobuf::Value;

const std::filesystem::path kFolder = "tests/cases";

bool Has(const Json& object, const std::string& key) { return object.struct_value().fields().contains(key); }

// A field that is missing reads as empty.
const Json& At(const Json& object, const std::string& key) {
  return Has(object, key) ? object.struct_value().fields().at(key) : Json::default_instance();
}

Names NamesIn(const Json& list) {
  Names names;
  for (const Json& name : list.list_value().values()) names.push_back(name.string_value());
  return names;
}

std::string FlatName(const std::string& name) { return absl::StrReplaceAll(name, {{"/", "_"}, {":", "_"}}); }

Tensor TensorIn(const Json& json) {
  static const std::map<std::string, DType> kDTypes = {
      {"float32", kFloat32}, {"float64", kFloat64}, {"int32", kInt32}, {"int64", kInt64}, {"bool", kBool}};
  std::vector<int64_t> sizes;
  for (const Json& size : At(json, "shape").list_value().values()) sizes.push_back(std::lround(size.number_value()));
  std::vector<double> elements;
  for (const Json& value : At(json, "values").list_value().values()) {
    elements.push_back(value.has_string_value() ? std::stod(value.string_value())
                       : value.bool_value()     ? 1
                                                : value.number_value());
  }
  return Cast(Constant(elements, sizes), kDTypes.at(At(json, "dtype").string_value()));
}

Tensors FindAll(const Graph& graph, const Json& names) {
  Tensors tensors;
  for (const std::string& name : NamesIn(names)) tensors.push_back(graph.Find(name));
  return tensors;
}

// Adds the gradients that `request` asks for, and their names to `fetches`.
void AddGradients(Graph& graph, const Json& request, const std::string& prefix, const GradientOptions& options,
                  Names& fetches) {
  const GraphScope scope(graph);
  const Tensor of = graph.Find(At(request, "of").string_value());
  const Tensors wrt = FindAll(graph, At(request, "wrt"));
  const Tensors gradients = Has(request, "cotangent")
                                ? Vjp({of}, wrt, {graph.Find(At(request, "cotangent").string_value())}, options)
                                : Gradients(of, wrt, options);
  const Names names = NamesIn(At(request, "wrt"));
  for (size_t i = 0; i < names.size(); ++i) Output(fetches.emplace_back(prefix + FlatName(names[i])), gradients[i]);
}

// Its parameter is "GROUP/NAME".
class Conformance : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    std::stringstream text;
    text << std::ifstream(kFolder / GetParam() / "case.json").rdbuf();
    ASSERT_TRUE(google::protobuf::util::JsonStringToMessage(text.str(), &spec_).ok());
    ASSERT_GT(At(spec_, "runs").list_value().values_size(), 0);
  }

  absl::Status CheckForward() const {
    LG_ASSIGN_OR_RETURN(const Graph graph, Load());
    return CheckRuns(graph, NamesIn(At(spec_, "fetch")));
  }

  bool NeedsFlag() const { return Has(spec_, "needs_flag"); }

  absl::Status CheckRefusal() const {
    LG_ASSIGN_OR_RETURN(const Graph graph, Load());
    const Tensors gradients = Gradients(graph.Find(At(spec_, "of").string_value()), FindAll(graph, At(spec_, "wrt")));
    const bool is_refused = Fails(gradients[0].status(), At(spec_, "needs_flag").string_value());
    return is_refused ? absl::OkStatus() : absl::InternalError("it must be refused without its flag");
  }

  absl::Status CheckGradients(GradientOptions options) const {
    options.ignore_custom_gradients = NeedsFlag();
    LG_ASSIGN_OR_RETURN(Graph graph, Load());
    Names fetches = NamesIn(At(spec_, "fetch"));
    for (const auto& [prefix, request] : {std::pair("grad_", &spec_), std::pair("grad2_", &At(spec_, "second"))}) {
      if (NamesIn(At(*request, "wrt")).empty()) break;
      AddGradients(graph, *request, prefix, options, fetches);
      LG_ASSIGN_OR_RETURN(graph, Reloaded(graph));
      LG_RETURN_IF_ERROR(WithContext(CheckRuns(graph, fetches), Text("the graph with ", prefix)));
    }
    return absl::OkStatus();
  }

  absl::Status CheckForwardMode() const {
    if (!Has(spec_, "jvp")) return absl::OkStatus();
    const Json& request = At(spec_, "jvp");
    const std::string& of = At(request, "of").string_value();
    LG_ASSIGN_OR_RETURN(Graph graph, Load());
    Names fetches = NamesIn(At(spec_, "fetch"));
    Output(fetches.emplace_back("jvp_" + FlatName(of)),
           Jvp({graph.Find(of)}, FindAll(graph, At(request, "wrt")), FindAll(graph, At(request, "tangent")),
               {.ignore_custom_gradients = NeedsFlag()})[0]);
    LG_ASSIGN_OR_RETURN(graph, Reloaded(graph));
    return CheckRuns(graph, fetches);
  }

  absl::Status CheckAccumulators() const {
    if (!Has(spec_, "max_accumulators")) return absl::OkStatus();
    LG_ASSIGN_OR_RETURN(const Graph graph, Load());
    LG_ASSIGN_OR_RETURN(const Explanation explanation,
                        Explain(graph.Find(At(spec_, "of").string_value()), FindAll(graph, At(spec_, "wrt"))));
    int count = 0;
    for (const Explanation::Loop& loop : explanation.loops) count += loop.accumulators;
    const double most = At(spec_, "max_accumulators").number_value();
    if (!explanation.loops.empty() && count <= most) return absl::OkStatus();
    return absl::InternalError(Text("expected a loop and at most ", most, " accumulators, but ", explanation));
  }

 private:
  static absl::StatusOr<Graph> Load() {
    const std::filesystem::path text = kFolder / GetParam() / "graph.pbtxt";
    return ReadGraphDef(std::filesystem::exists(text) ? text : kFolder / GetParam() / "graph.pb");
  }

  absl::Status CheckRuns(const Graph& graph, const Names& fetches) const {
    const auto& runs = At(spec_, "runs").list_value().values();
    for (Engine engine : kEngines) {
      Session session(graph, {.engine = engine});
      for (int i = 0; i < runs.size(); ++i) {
        LG_RETURN_IF_ERROR(WithContext(CheckRun(session, runs[i], fetches),
                                       Text("run ", i, " on the ", ::testing::PrintToString(engine), " engine")));
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckRun(Session& session, const Json& run, const Names& fetches) const {
    Feeds feeds;
    for (const auto& [name, value] : At(run, "feeds").struct_value().fields())
      feeds.emplace_back(name, TensorIn(value));
    // In one order, the session compiles only once for each set of shapes.
    std::ranges::sort(feeds, {}, &Feeds::value_type::first);
    if (Has(spec_, "init")) LG_RETURN_IF_ERROR(session.Run(feeds, {}, NamesIn(At(spec_, "init"))).status());
    const absl::StatusOr<Tensors> results = session.Run(feeds, fetches);
    if (At(run, "error").bool_value()) return results.ok() ? absl::InternalError("it must fail") : absl::OkStatus();
    LG_RETURN_IF_ERROR(results.status());
    const Tolerance tolerance = {At(spec_, "rtol").number_value(), At(spec_, "atol").number_value()};
    for (size_t i = 0; i < fetches.size(); ++i) {
      const Tensor expected = TensorIn(At(At(run, "expected"), fetches[i]));
      LG_RETURN_IF_ERROR(WithContext(Compare((*results)[i], expected, tolerance), fetches[i]));
    }
    return absl::OkStatus();
  }

  Json spec_;
};

TEST_P(Conformance, GivesTheExpectedValues) {
  EXPECT_TRUE(Succeeds(CheckForward()));
  EXPECT_TRUE(Succeeds(NeedsFlag() ? CheckRefusal() : absl::OkStatus()));
  EXPECT_TRUE(Succeeds(CheckGradients({})));
  EXPECT_TRUE(Succeeds(CheckGradients({.checkpoints = 3})));
  EXPECT_TRUE(Succeeds(CheckForwardMode()));
  EXPECT_TRUE(Succeeds(CheckAccumulators()));
}

Names AllCases() {
  Names cases;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(kFolder)) {
    if (entry.path().filename() == "case.json") cases.push_back(entry.path().parent_path().lexically_relative(kFolder));
  }
  std::ranges::sort(cases);
  return cases;
}

INSTANTIATE_TEST_SUITE_P(, Conformance, ::testing::ValuesIn(AllCases()),
                         [](const auto& test) { return FlatName(test.param); });

}  // namespace
}  // namespace loopgrad::testing
