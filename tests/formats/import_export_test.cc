// Graphs to GraphDefs and back.

#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_replace.h"
#include "loopgrad/formats/graph_def_file.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/text/listing.h"
#include "loopgrad/graph/verify.h"
#include "loopgrad/graph_io.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/state/variables.h"
#include "loopgrad/ops/table.h"
#include "tests/formats/folder_test.h"
#include "tests/graph/text/cube.h"

namespace loopgrad::internal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Graph Load(const std::string& bytes) {
  const absl::StatusOr<Graph> graph = FromGraphDef(bytes);
  EXPECT_EQ(graph.status(), absl::OkStatus());
  return graph.value_or(Graph());
}

std::string Bytes(const Graph& graph) { return ToGraphDef(graph).value(); }
proto::GraphDef Message(const Graph& graph) { return ParseGraphDef(Bytes(graph)).value(); }
const Node& NodeOf(const Graph& graph, std::string_view name) { return RootOf(graph).node(RootOf(graph).Find(name)); }

proto::NodeDef Written(const Graph& graph, const std::string& name) {
  const proto::GraphDef file = Message(graph);
  return *std::ranges::find(file.node(), name, [](const proto::NodeDef& node) { return node.name(); });
}

// The cube with each `from` replaced by `to`.
std::string CubeWith(const std::string& from, const std::string& to) {
  EXPECT_THAT(kCube, HasSubstr(from));
  return absl::StrReplaceAll(kCube, {{from, to}});
}

// Every kind of body, with captures, a list and a variable.
Graph Everything() {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor xs = Placeholder("xs", kFloat64, {kUnknownDim, 2});
  const Tensor k = Placeholder("k", kInt32, {});
  const Variable total("total", 0.0);
  const auto shrink = [&](const Tensor& v) {
    total.AssignAdd(Sum(v));
    return If(
        Sum(v) > 2.0, [&] { return v * 0.5; }, [&] { return Call("wave", [](const Tensor& t) { return Sin(t); }, v); });
  };
  const auto settle = [&](const Tensor& row) {
    return While([](const Tensor& v) { return Sum(v) > 0.1; }, shrink, row, {.maximum_iterations = k, .name = "inner"});
  };
  const Tensor ys = Map(settle, xs);
  Output("y", Case(k, [&] { return -ys; }, [&] { return ys * total.Read(); }));
  return graph;
}

TEST(RoundTrip, KeepsABuiltGraph) {
  const Graph built = Everything();
  const Graph loaded = Load(Bytes(built));
  EXPECT_EQ(Verify(RootOf(loaded)), absl::OkStatus());
  ASSERT_EQ(RootOf(loaded).size(), RootOf(built).size());
  for (NodeId id = 0; id < RootOf(built).size(); ++id) {
    const Node& before = RootOf(built).node(id);
    const Node& after = NodeOf(loaded, before.name);
    EXPECT_EQ(after.op_name(), before.op_name());
    EXPECT_EQ(after.control_inputs.size(), before.control_inputs.size()) << before.name;
  }
  EXPECT_EQ(loaded.Find("y").shape(), Shape({kUnknownDim, 2}));
  EXPECT_EQ(Bytes(loaded), Bytes(built));
}

TEST(RoundTrip, KeepsALoadedGraph) {
  const Graph cube = Load(kCube);
  EXPECT_EQ(Listing(RootOf(Load(Bytes(cube)))), Listing(RootOf(cube)));
}

using RoundTripTest = FolderTest;

TEST_F(RoundTripTest, GivesOneGraphFromTextAndFromBinary) {
  ASSERT_EQ(WriteGraphDef(Everything(), "g.pbtxt"), absl::OkStatus());
  ASSERT_EQ(WriteGraphDef(Everything(), "g.pb"), absl::OkStatus());
  EXPECT_EQ(Bytes(ReadGraphDef("g.pbtxt").value()), Get("g.pb"));
}

TEST_F(RoundTripTest, WritesNothingForAGraphWithAnError) {
  Graph graph;
  const GraphScope scope(graph);
  Output("y", Placeholder("a", kFloat32, {2}) + Placeholder("b", kFloat32, {3}));
  EXPECT_THAT(WriteGraphDef(graph, "g.pb"), FailsWith("f32[2], f32[3]"));
  EXPECT_THAT(Names(), ElementsAre());
}

TEST(RoundTrip, KeepsCheckpoints) {
  Graph graph;
  const GraphScope scope(graph);
  While([](const Tensor& x) { return x < 9.0; }, [](const Tensor& x) { return x * x; }, Constant(2.0),
        {.checkpoints = 7});
  const Graph loaded = Load(Bytes(graph));
  EXPECT_THAT(NodeOf(loaded, "while").attrs.FindAs<int64_t>(kCheckpointsAttr), testing::Pointee(7));
}

TEST(RoundTrip, KeepsACustomGradient) {
  const std::string file = R"(
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "shape" value { shape { dim { size: 3 } } } } }
    node { name: "y" op: "round" input: "x" }
    library {
      function { signature { name: "round" input_arg { name: "v" type: DT_FLOAT } output_arg { name: "r" type: DT_FLOAT } }
                 node_def { name: "n" op: "Round" input: "v" } ret { key: "r" value: "n:y:0" } }
      function { signature { name: "straight" input_arg { name: "v" type: DT_FLOAT } input_arg { name: "d" type: DT_FLOAT }
                             output_arg { name: "r" type: DT_FLOAT } }
                 ret { key: "r" value: "d" } }
      gradient { function_name: "round" gradient_func: "straight" }
    })";
  const Graph loaded = Load(Bytes(Load(file)));
  const Function& gradient = NodeOf(loaded, "y").attrs.Get<Function>("f")->custom_gradient();
  ASSERT_NE(gradient, nullptr);
  EXPECT_THAT(gradient->results(), ElementsAre(gradient->argument(1)));
}

TEST(RoundTrip, KeepsUnknownOpsWithTheirAttributes) {
  const Graph graph = Load(CubeWith(R"(op: "Identity")", R"(op: "Mystery" attr { key: "why" value { s: "so" } })"));
  EXPECT_THAT(Listing(RootOf(graph)), HasSubstr("y = Mystery(loop:1)  # cannot run"));
  EXPECT_EQ(Written(graph, "y").op(), "Mystery");
  EXPECT_EQ(Written(graph, "y").attr().at("why").s(), "so");
}

TEST(Export, GivesEqualBytesForEqualGraphs) { EXPECT_EQ(Bytes(Everything()), Bytes(Everything())); }

TEST(Export, SaysWhatTensorFlowsGradientNeeds) {
  const Graph graph = Everything();
  const proto::NodeDef loop = Written(graph, "map");
  EXPECT_EQ(loop.op(), "While");
  EXPECT_EQ(loop.attr().at("_num_original_outputs").i(), loop.input_size());
  EXPECT_EQ(loop.attr().at("output_shapes").list().shape_size(), loop.input_size());
  EXPECT_EQ(loop.attr().at("parallel_iterations").i(), 1);
  int handles = 0;
  const proto::GraphDef file = Message(graph);
  for (const proto::FunctionDef& function : file.library().function()) {
    for (const proto::OpDef::ArgDef& argument : function.signature().input_arg()) {
      if (argument.type() != proto::DT_RESOURCE) continue;
      ++handles;
      ASSERT_EQ(argument.handle_data_size(), 1);
      EXPECT_EQ(argument.handle_data(0).dtype(), proto::DT_DOUBLE);
    }
  }
  EXPECT_GT(handles, 0);
}

TEST(Export, DescribesALoopThatGrewAsItIsNow) {
  const Graph graph = Load(CubeWith(R"(op: "StatelessWhile")", R"(op: "StatelessWhile"
      attr { key: "output_shapes" value { list { shape {} shape {} shape {} } } }
      attr { key: "_output_shapes" value { list { shape {} shape {} shape {} } } }
      attr { key: "_num_original_outputs" value { i: 3 } }
      attr { key: "_read_only_resource_inputs" value { list { i: 1 } } }
      experimental_type { type_id: TFT_PRODUCT })"));
  Node loop = NodeOf(graph, "loop");
  const std::shared_ptr<GraphBuilder> cond = GraphBuilder::CopyOf(*internal::WhileOp(loop).cond());
  const std::shared_ptr<GraphBuilder> body = GraphBuilder::CopyOf(*internal::WhileOp(loop).body());
  cond->AddArgument(Type::Any(kFloat64));
  body->AddResult(body->AddArgument(Type::Any(kFloat64)));
  loop.set_functions({cond->Finish(), body->Finish()});
  loop.inputs.push_back(loop.inputs[1]);
  ASSERT_EQ(RootOf(graph).Replace(RootOf(graph).Find("loop"), loop), absl::OkStatus());

  const proto::NodeDef written = Written(graph, "loop");
  std::vector<std::string> names;
  for (const auto& [name, value] : written.attr()) names.push_back(name);
  EXPECT_THAT(names, testing::UnorderedElementsAre("T", "cond", "body", "output_shapes", "_num_original_outputs"));
  EXPECT_EQ(written.attr().at("T").list().type_size(), 4);
  EXPECT_EQ(written.attr().at("_num_original_outputs").i(), 4);
  EXPECT_EQ(written.attr().at("output_shapes").list().shape(3).dim(0).size(), 2);
  EXPECT_FALSE(written.has_experimental_type());
}

TEST(Import, SortsNodes) {
  const Graph graph = Load(R"(node { name: "z" op: "Neg" input: ["y", "^n"] })" + kCube);
  EXPECT_EQ(graph.Find("z").shape(), Shape({2}));
}

TEST(Import, GivesAVariableWithoutANameThatOfItsNode) {
  std::string file;
  for (const auto& [node, shared] : {std::pair("a", ""), {"b", "cd2c89b7-88b7-44c8-ad83-06c2a9158347"}, {"c", "w"}}) {
    file += Text(R"(node { op: "VarHandleOp" name: ")", node, R"(" attr { key: "shared_name" value { s: ")", shared,
                 R"(" } } attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "shape" value { shape {} } } })");
  }
  const Graph graph = Load(file);
  EXPECT_EQ(NodeOf(graph, "a").outputs[0].variable(), "a");
  EXPECT_EQ(NodeOf(graph, "b").outputs[0].variable(), "b");
  EXPECT_EQ(NodeOf(graph, "c").outputs[0].variable(), "w");
}

TEST(Import, KeepsOnlyGradientNamesThatAUserChose) {
  const auto rewritten = [](const std::string& name) {
    const std::string attr = Text(R"(op: "Identity" attr { key: "_gradient_op_type" value { s: ")", name, "\" } }");
    return Bytes(Load(CubeWith(R"(op: "Identity")", attr)));
  };
  EXPECT_THAT(rewritten("CustomGradient-7"), HasSubstr("CustomGradient-7"));
  EXPECT_THAT(rewritten("PartitionedCall-7"), Not(HasSubstr("_gradient_op_type")));
}

TEST(Import, RefusesAMisspeltAttribute) {
  const auto with = [](const std::string& key) {
    return FromGraphDef(
               CubeWith("library {", Text("node { name: 's' op: 'Cast' input: 'x' attr { key: '", key,
                                          "' value { b: true } } attr { key: 'DstT' value { type: DT_FLOAT } } "
                                          "} library {")))
        .status();
  };
  EXPECT_THAT(with("truncated"), FailsWith("no attribute 'truncated'; did you mean 'Truncate'?"));
  EXPECT_EQ(with("future"), absl::OkStatus());
}

TEST(Export, MakesTensorFlowRunTheChecksOfABody) {
  Graph graph;
  const GraphScope scope(graph);
  const auto checked = [](const Tensor& x) {
    CheckNumerics(x, "x");
    return x;
  };
  Call("outer", [&](const Tensor& x) { return Call("inner", checked, x); }, Placeholder("x", kFloat64, {}));
  EXPECT_EQ(Written(graph, "outer").op(), "StatefulPartitionedCall");
  const proto::GraphDef file = Message(graph);
  ASSERT_EQ(file.library().function_size(), 2);
  for (const proto::FunctionDef& function : file.library().function()) {
    EXPECT_TRUE(function.signature().is_stateful());
    EXPECT_EQ(function.control_ret_size(), 1);
  }
}

TEST(Export, WritesNoIntegerRoundAndNoNegativePermutation) {
  Graph graph;
  const GraphScope scope(graph);
  const Tensor x = Placeholder("x", kInt32, {2, 3});
  EXPECT_EQ(Written(graph, Round(x).name()).op(), "Identity");
  for (const Operand& axes : {Operand({-1, 0}), Operand(Constant({1, -2}))}) {
    const Tensor y = Transpose(x, axes);
    EXPECT_EQ(y.shape(), (Shape{3, 2}));
    EXPECT_EQ(RootOf(graph).type(NodeOf(graph, y.name()).inputs[1]).known_values(), (Sizes{1, 0}));
  }
}

TEST(Import, InstantiatesAGenericFunctionForEachDType) {
  const Graph graph = Load(CubeWith("library {", R"(
    node { name: "a" op: "Twice" input: "x" }
    node { name: "b" op: "Twice" input: "n" attr { key: "T" value { type: DT_INT64 } } }
    library {
      function { signature { name: "Twice" input_arg { name: "v" type_attr: "T" } output_arg { name: "r" type_attr: "T" }
                             attr { name: "T" type: "type" } }
                 node_def { name: "sum" op: "AddV2" input: ["v", "v"] attr { key: "T" value { placeholder: "T" } } }
                 ret { key: "r" value: "sum:z:0" } })"));
  EXPECT_EQ(graph.Find("a").dtype(), kFloat64);
  EXPECT_EQ(graph.Find("b").dtype(), kInt64);
}

TEST(Import, NamesTheFaultOfAMalformedGraph) {
  const std::vector<std::tuple<std::string, std::string, std::string>> faults = {
      {R"(name: "y")", R"(name: "x")", "two nodes are called 'x'"},
      {R"(name: "y")", R"(name: "y y")", "a node's name must be"},
      {"loop:1", "gone", "no node called 'gone'"},
      {"loop:1", "loop:3", "has no output 3"},
      {"loop:1", "loop:-1", "is not the name of a tensor"},
      {R"(["n", "x", "x"])", R"(["n", "x", "y"])", "cycle"},
      {R"(["n", "x", "x"])", R"(["n", "x"])", "attribute 'T'"},
      {R"(func { name: "step" })", R"(func { name: "gone" })", "no function called 'gone'"},
      {R"(func { name: "step" })", R"(func { name: "more" })", "takes 3 and returns 1"},
      {R"(func { name: "more" })", R"(func { name: "step" })", "must return one tensor"},
      {R"(func { name: "step" })", "i: 1", "must be of kind func"},
      {R"(["v", "k"])", R"(["v", "i"])", "function 'step': Mul 'product': mixes float64 and int64"},
      {R"(op: "Mul" input: ["v", "k"])", R"(op: "step" input: ["i", "v", "k"])", "recursion is not supported"},
      {"product:z:0", "product:w:0", "has no output called 'w'"},
      {"product:z:0", "next:z:0", "is declared as float64"},
      {R"(ret { key: "k_out" value: "k" })", "", "returns nothing for its result 'k_out'"},
      {"dim { size: 2 }", "dim { size: -2 }", "Placeholder 'x'"},
  };
  for (const auto& [from, to, words] : faults) {
    EXPECT_THAT(FromGraphDef(CubeWith(from, to)).status(), FailsWith(words.c_str())) << to;
  }
}

// A chain of `depth` functions, each of which calls the next.
std::string NestedCalls(int depth) {
  std::string file = R"(node { name: "y" op: "f0" } library {)";
  for (int i = 0; i < depth; ++i) {
    file += Text("function { signature { name: 'f", i, "' } node_def { name: 'n' op: '",
                 i + 1 < depth ? Text("f", i + 1) : "NoOp", "' } }");
  }
  return file + "}";
}

TEST(Import, LimitsNesting) {
  EXPECT_EQ(FromGraphDef(NestedCalls(kMaxNesting)).status(), absl::OkStatus());
  EXPECT_THAT(FromGraphDef(NestedCalls(kMaxNesting + 1)).status(), FailsWith("nest more than 100 deep"));
}

}  // namespace
}  // namespace loopgrad::internal
