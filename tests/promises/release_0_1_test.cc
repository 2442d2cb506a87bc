// A program that uses the whole API of release 0.1, as a user would. Every later release must build it and pass it
// unchanged, so it includes nothing but the public headers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numbers>

#include "loopgrad/eigen.h"
#include "loopgrad/loopgrad.h"

namespace {

namespace lg = loopgrad;
using lg::Tensor;
using Numbers = std::vector<double>;
using Tensors = std::vector<Tensor>;

void Expect(const Tensor& x, const Numbers& expected, std::source_location at = std::source_location::current()) {
  const testing::ScopedTrace trace(at.file_name(), static_cast<int>(at.line()), "");
  const Tensor floats = lg::Cast(x, lg::kFloat64);
  const absl::StatusOr<absl::Span<const double>> data = floats.Data<double>();
  ASSERT_TRUE(data.ok()) << data.status();
  EXPECT_THAT(Numbers(data->begin(), data->end()), testing::Pointwise(testing::DoubleNear(1e-7), expected));
}

Tensor Vector(const Numbers& values) { return lg::Constant(values, {std::ssize(values)}); }
Tensor Matrix() { return lg::Constant<double>({1, 2, 3, 4}, {2, 2}); }
Tensor Cube(const Tensor& x) { return x * x * x; }

// y is x to the power n, for a vector x.
lg::Graph PowerGraph() {
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const Tensor x = lg::Placeholder("x", lg::kFloat64, {2});
  const Tensor n = lg::Placeholder("n", lg::kInt32, {});
  const auto multiply = [&](const Tensor& /*i*/, const Tensor& y) { return y * x; };
  lg::Output("y", lg::For(0, n, multiply, lg::OnesLike(x), {.name = "power"}));
  return graph;
}

Tensor AtCube(const lg::Graph& graph, const Tensor& tensor) {
  const absl::StatusOr<Tensors> results = lg::Session(graph).Run({{"x", Vector({1, 2})}, {"n", 3}}, {tensor.name()});
  return results.ok() ? (*results)[0] : Tensor(results.status());
}

TEST(Release01, Tensors) {
  static_assert(lg::Element<float> && lg::kDTypeOf<int64_t> == lg::kInt64 && lg::kBool == lg::DType::kBool);
  const Tensor x = lg::Constant(2, lg::kFloat32);
  EXPECT_TRUE(x.defined() && x.ok() && x.status().ok() && x.name().empty() && !x.ToString().empty());
  EXPECT_EQ(x.dtype(), lg::kFloat32);
  EXPECT_EQ(*x.Item<float>(), 2);
  EXPECT_FALSE(Tensor().defined());
  EXPECT_TRUE(absl::IsAborted((Tensor(absl::AbortedError("no")) + 1).status()));
  Expect(lg::Operand({1, 2}).tensor(), {1, 2});

  const Numbers memory = {5, 6};
  EXPECT_EQ(lg::Borrow(absl::MakeConstSpan(memory), {2}).Data<double>()->data(), memory.data());
  Expect(lg::Constant(absl::MakeConstSpan(memory), {2}), memory);
  EXPECT_EQ(*lg::ToEigen<Eigen::Vector2d>(2 * lg::FromEigen(Eigen::Vector2d(1, 2))), Eigen::Vector2d(2, 4));

  const lg::Shape rows = {lg::kUnknownDim, 3};
  EXPECT_TRUE(rows.has_rank() && !rows.is_static() && rows.rank() == 2 && rows.dims()[1] == 3);
  EXPECT_EQ(lg::Shape::UnknownRank().ToString(), "[*]");
  EXPECT_EQ(x.shape(), lg::Shape());
}

TEST(Release01, Operators) {
  Tensor x = lg::Constant(7);
  Expect(lg::Stack({x + 2, x - 2, x * 2, x / 2, x % 2, -x}), {9, 5, 14, 3, 1, -7});
  Expect(lg::Stack({(x < 7), x <= 7, (x > 7), x >= 7, x == 7, x != 7}), {0, 1, 0, 1, 1, 0});
  Expect(lg::Stack({x > 0 && x > 9, x > 0 || x > 9, !(x > 0)}), {0, 1, 0});
  x += 3;
  x -= 1;
  x *= 2;
  x /= 3;
  Expect(x, {6});
}

TEST(Release01, FunctionsOfOneNumber) {
  const double x = 0.3;
  const std::vector<std::pair<Tensor, double>> results = {{lg::Abs(-x), x},
                                                          {lg::Sign(-x), -1},
                                                          {lg::Floor(x), 0},
                                                          {lg::Ceil(x), 1},
                                                          {lg::Round(2.5), 2},
                                                          {lg::Square(x), x * x},
                                                          {lg::Reciprocal(x), 1 / x},
                                                          {lg::Sqrt(x), std::sqrt(x)},
                                                          {lg::Rsqrt(0.25), 2},
                                                          {lg::Exp(x), std::exp(x)},
                                                          {lg::Expm1(x), std::expm1(x)},
                                                          {lg::Log(x), std::log(x)},
                                                          {lg::Log1p(x), std::log1p(x)},
                                                          {lg::Sigmoid(0.0), 0.5},
                                                          {lg::Softplus(0.0), std::numbers::ln2},
                                                          {lg::Softsign(3.0), 0.75},
                                                          {lg::Sin(x), std::sin(x)},
                                                          {lg::Cos(x), std::cos(x)},
                                                          {lg::Tan(x), std::tan(x)},
                                                          {lg::Asin(x), std::asin(x)},
                                                          {lg::Acos(x), std::acos(x)},
                                                          {lg::Atan(x), std::atan(x)},
                                                          {lg::Sinh(x), std::sinh(x)},
                                                          {lg::Cosh(x), std::cosh(x)},
                                                          {lg::Tanh(x), std::tanh(x)},
                                                          {lg::Asinh(x), std::asinh(x)},
                                                          {lg::Acosh(2.0), std::acosh(2)},
                                                          {lg::Atanh(x), std::atanh(x)},
                                                          {lg::Erf(x), std::erf(x)},
                                                          {lg::Erfc(x), std::erfc(x)},
                                                          {lg::Erfinv(std::erf(x)), x},
                                                          {lg::Ndtri(0.5), 0},
                                                          {lg::Lgamma(3.0), std::numbers::ln2},
                                                          {lg::Digamma(1.0), -std::numbers::egamma},
                                                          {lg::IsNan(NAN), 1},
                                                          {lg::IsInf(x), 0},
                                                          {lg::IsFinite(x), 1},
                                                          {lg::ZerosLike(x), 0},
                                                          {lg::CheckNumerics(x, "x"), x},
                                                          {lg::Relu(-x), 0},
                                                          {lg::Relu6(9.0), 6},
                                                          {lg::LeakyRelu(-2.0, 0.5F), -1},
                                                          {lg::Elu(-x), std::expm1(-x)},
                                                          {lg::Selu(1.0), 1.05070098},
                                                          {lg::Identity(x), x}};
  for (const auto& [result, expected] : results) Expect(result, {expected});
}

TEST(Release01, FunctionsOfSeveralNumbers) {
  const std::vector<std::pair<Tensor, double>> results = {
      {lg::Maximum(1, 2), 2},
      {lg::Minimum(1, 2), 1},
      {lg::FloorDiv(-7, 2), -4},
      {lg::TruncateDiv(-7, 2), -3},
      {lg::TruncateMod(-7, 2), -1},
      {lg::SquaredDifference(1.0, 4), 9},
      {lg::Pow(2.0, 3), 8},
      {lg::Atan2(1.0, 0), std::numbers::pi / 2},
      {lg::Polygamma(1.0, 1.0), std::numbers::pi * std::numbers::pi / 6},
      {lg::DivNoNan(1.0, 0), 0},
      {lg::MulNoNan(INFINITY, 0), 0},
      {lg::Xdivy(0.0, 0), 0},
      {lg::Xlogy(0.0, 0), 0},
      {lg::Xlog1py(1.0, 1), std::numbers::ln2},
      {lg::Where(false, 1, 2), 2},
      {lg::Clip(5, 0, 3), 3}};
  for (const auto& [result, expected] : results) Expect(result, {expected});
}

TEST(Release01, MakingAndReshaping) {
  Expect(lg::Concatenate({lg::Zeros({1}), lg::Ones({1}, lg::kFloat64), lg::Full({1}, 7.0)}, 0), {0, 1, 7});
  Expect(lg::Concatenate(Tensors{lg::Range(2), lg::Range(5, 9, 2)}), {0, 1, 5, 7});
  Expect(lg::LinSpace(0.0, 1.0, 3), {0, 0.5, 1});
  Expect(lg::OneHot(1, 3, lg::kInt32), {0, 1, 0});
  Expect(lg::BroadcastTo(1, {2}), {1, 1});
  Expect(lg::Tile(Vector({1, 2}), {2}), {1, 2, 1, 2});
  const Tensor row = lg::ExpandDims(lg::Reshape(Matrix(), {-1}), 0);
  Expect(lg::Dimensions(lg::EnsureShape(row, {1, 4})), {1, 4});
  Expect(lg::Stack(Tensors{lg::Size(row), lg::Size(row, 0), lg::Rank(lg::Squeeze(row)), lg::Rank(lg::Squeeze(row, 0))}),
         {4, 1, 1, 1});
  Expect(lg::Unstack(Matrix(), 2, 1)[1], {2, 4});
  Expect(lg::Split(row, 2, 1)[1], {3, 4});
  Expect(lg::SplitInto(row, {1, -1}, 1)[1], {2, 3, 4});
  Expect(lg::Transpose(Matrix()) + lg::Transpose(Matrix(), {1, 0}), {2, 6, 4, 8});
  Expect(lg::Flip(row, 1), {4, 3, 2, 1});
  Expect(lg::Roll(row, 1, 1), {4, 1, 2, 3});
  Expect(lg::Pad(Vector({1}), {lg::Margin{.before = 1, .after = 2}}, 9), {9, 1, 9, 9});
  Expect(lg::PadReflect(Vector({1, 2}), {{1, 1}}), {2, 1, 2, 1});
  Expect(lg::PadSymmetric(Vector({1, 2}), {{1, 1}}), {1, 1, 2, 2});
}

TEST(Release01, Indexing) {
  const Tensor m = Matrix();
  const lg::AxisMark all = lg::kAll;
  Expect(m[lg::Subscript(-1)], {3, 4});
  Expect(m(all, lg::kNewAxis, lg::Constant(0)), {1, 3});
  Expect(m(lg::kEllipsis, lg::Slice(lg::kOpen, lg::kOpen, -1)), {2, 1, 4, 3});
  Expect(lg::Window(m, 1, 1, 1), {2, 4});
  Expect(lg::Take(m, {1, 1}, 1), {2, 2, 4, 4});
  const Tensor large = lg::ArgWhere(m > 2);
  Expect(lg::Gather(m, large), {3, 4});
  Expect(lg::ScatterSet(m, large, Vector({8, 9})), {1, 2, 8, 9});
  Expect(lg::ScatterAdd(m, large, Vector({1, 1})), {1, 2, 4, 5});
  Expect(lg::AddToRow(lg::SetRow(m, 0, 0), 1, 10), {0, 0, 13, 14});
  const lg::ValuesAndIndices top = lg::TopK(Vector({1, 5, 3}), 2);
  Expect(top.values, {5, 3});
  Expect(top.indices, {1, 2});
}

TEST(Release01, Reductions) {
  const Tensor m = Matrix();
  Expect(lg::Stack({lg::Sum(m), lg::Prod(m), lg::Mean(m), lg::Max(m), lg::Min(m), lg::Norm(m), lg::Variance(m)}),
         {10, 24, 2.5, 4, 1, std::sqrt(30), 1.25});
  Expect(lg::Stack({lg::Prod(m, 0), lg::Mean(m, 0), lg::Max(m, 0), lg::Min(m, 0), lg::Variance(m, 0)}),
         {3, 8, 2, 3, 3, 4, 1, 2, 1, 1});
  EXPECT_EQ(lg::Sum(m, {0, 1}, lg::ReduceOptions{.keep_dims = true}).shape(), lg::Shape({1, 1}));
  Expect(lg::Norm(m, 1)[1], {5});
  Expect(lg::LogSumExp(lg::Zeros({2})) + lg::LogSumExp(lg::Zeros({2}), 0), {std::log(4)});
  Expect(lg::Stack({lg::All(m > 1), lg::Any(m > 1), lg::All(m > 1, 1)[1], lg::Any(m > 3, 1)[0]}), {0, 1, 1, 0});
  Expect(lg::Stack({lg::ArgMax(m), lg::ArgMin(m), lg::ArgMax(m, 0)[0], lg::ArgMin(m, 0)[0]}), {3, 0, 1, 0});
  const Tensor v = Vector({2, 3, 4});
  Expect(lg::Cumsum(v, 0, lg::CumulativeOptions{.exclusive = true, .reverse = true}), {7, 4, 0});
  Expect(lg::Cumprod(v), {2, 6, 24});
  Expect(lg::Stack({lg::SegmentSum(v, {0, 1, 0}, 2), lg::SegmentMax(v, {0, 1, 0}, 2), lg::SegmentMin(v, {0, 1, 0}, 2)}),
         {6, 3, 4, 3, 2, 3});
}

TEST(Release01, LinearAlgebra) {
  const Tensor m = Matrix();
  Expect(lg::MatMul(m, lg::Eye(2), lg::MatMulOptions{.transpose_a = true, .transpose_b = false}), {1, 3, 2, 4});
  Expect(lg::Einsum("ij,j", m, Vector({1, 1})) + lg::Einsum("ii->i", m), {4, 11});
  Expect(lg::Diag(lg::Diagonal(m, 1), -1), {0, 0, 2, 0});
  Expect(lg::SetDiagonal(m, Vector({0, 0})) + lg::Trace(m), {5, 7, 8, 5});
  Expect(lg::Tril(m) - lg::Triu(lg::MatrixTranspose(m), 1), {1, -3, 3, 4});
  Expect(lg::Solve(m, Vector({3, 7})), {1, 1});
  Expect(lg::Inverse(m), {-2, 1, 1.5, -0.5});
  Expect(lg::SolveTriangular(m, Vector({1, 6}), lg::TriangularOptions{.lower = false, .transpose = true}), {1, 1});
  Expect(lg::CholeskySolve(lg::Cholesky(4 * lg::Eye(2)), Vector({4, 8})), {1, 2});
  Expect(lg::Stack({lg::Det(m), lg::LogAbsDet(m)}), {-2, std::numbers::ln2});
}

TEST(Release01, Networks) {
  const Tensor even = lg::Zeros({1, 2});
  Expect(lg::Softmax(even) + lg::Exp(lg::LogSoftmax(even)), {1, 1});
  Expect(lg::SoftmaxCrossEntropy(even, even + 0.5) + lg::SparseSoftmaxCrossEntropy(even, {1}), {std::log(4)});
  const Tensor image = lg::Reshape(Matrix(), {1, 2, 2, 1});
  const Tensor filter = lg::Ones({2, 2, 1, 1});
  Expect(lg::Conv2D(image, filter, lg::ConvOptions{.strides = {1, 1}, .dilations = {1, 1}, .same_size = true}),
         {10, 6, 7, 4});
  Expect(lg::DepthwiseConv2D(image, filter), {10});
  Expect(lg::MaxPool(image, lg::PoolOptions{.window = {1, 2}, .strides = {{1, 1}}, .same_size = false}), {2, 4});
  Expect(lg::AvgPool(image), {2.5});
}

// The values are TensorFlow's.
TEST(Release01, RandomNumbers) {
  Expect(lg::RandomUniform({7, 0}, {2}), {0.9766302624, 0.4622368992});
  Expect(lg::RandomNormal({7, 0}, {2}, lg::kFloat64), {0.05111744622, -0.2113794865});
  Expect(lg::RandomInt({7, 0}, {2}, 0, 100), {83, 72});
}

TEST(Release01, Lists) {
  const auto [rest, last] = lg::PopBack(lg::PushBack(lg::UnstackList(Vector({1, 2})), 3.0));
  Expect(lg::Stack({last, lg::GetItem(rest, 0)}), {3, 1});
  Expect(lg::StackList(lg::SetItem(lg::ReserveList(2, lg::kFloat64, {}), 1, 5.0)), {0, 5});
  Expect(lg::ListLength(lg::EmptyList(lg::kFloat64)), {0});
}

TEST(Release01, ControlFlow) {
  const auto check = [](const Numbers& expected, const std::function<Tensor(const Tensor&)>& function) {
    Expect(function(Vector({1, 2})), expected);
    Expect(lg::Jit(function)(Vector({1, 2})), expected);
  };
  check({1, 2, 1, 2}, [](const Tensor& x) {
    const lg::WhileOptions options = {.maximum_iterations = 1, .shapes = {{lg::kUnknownDim}}, .checkpoints = 2};
    return lg::While([](const Tensor& v) { return lg::Size(v) < 9; },
                     [](const Tensor& v) { return lg::Concatenate({v, v}); }, x, options);
  });
  check({4, 8}, [](const Tensor& x) {
    return std::get<1>(lg::While([](const Tensor& i, const Tensor&) { return i < 2; },
                                 [](const Tensor& i, const Tensor& v) { return std::tuple(i + 1, 2 * v); },
                                 std::tuple(0, x)));
  });
  check({1, 3}, [](const Tensor& x) {
    return lg::Scan([](const Tensor& item, const Tensor& sum) { return std::pair(sum + item, sum + item); }, x, 0.0)
        .second;
  });
  check({1, 8}, [](const Tensor& x) { return lg::Map(Cube, x); });
  check({-1, -2}, [](const Tensor& x) { return lg::If(x[0] > 5, [&] { return x; }, [&] { return -x; }); });
  check({2, 4}, [](const Tensor& x) { return lg::Case(1, [&] { return x; }, [&] { return x + x; }); });
  check({1, 4}, [](const Tensor& x) {
    return lg::Call("product", [](const Tensors& v) { return v[0] * v[1]; }, Tensors{x, x});
  });
}

TEST(Release01, GraphsAndVariables) {
  lg::Graph graph;
  Tensor initializer;
  {
    const lg::GraphScope scope(graph);
    const lg::NameScope name("model");
    const lg::Variable w("w", 1.0, lg::VariableOptions{.trainable = false});
    initializer = w.initializer();
    const Tensor check = lg::Assert(w.Read() < 2, "w is large");
    const lg::ControlDependencies after({check, w.Assign(5.0), w.AssignAdd(3.0), w.AssignSub(1.0)});
    lg::Output("now", w.Read());
  }
  EXPECT_TRUE(graph.status().ok());
  EXPECT_THAT(lg::ToString(graph), testing::HasSubstr("model/now"));

  lg::Session session(graph);
  ASSERT_TRUE(session.Run({}, {}, {initializer.name()}).ok());
  Expect(session.Run({}, {"model/now"}).value()[0], {7});
  EXPECT_THAT(std::string(session.Run({}, {"model/now"}).status().message()), testing::HasSubstr("w is large"));
}

TEST(Release01, Sessions) {
  const lg::Feeds feeds = {{"x", Vector({1, 2})}, {"n", 3}};
  for (const lg::Engine engine : {lg::Engine::kAuto, lg::Engine::kNative, lg::Engine::kInterpreter}) {
    const lg::SessionOptions options = {
        .engine = engine, .threads = 1, .timeout = absl::Hours(1), .memory_limit = 1 << 30, .check_numerics = false};
    lg::Session session(PowerGraph(), options);
    const lg::RunPlan plan = session.Prepare(feeds, {"y"}).value();
    EXPECT_EQ(plan.engine == lg::Engine::kInterpreter, engine == lg::Engine::kInterpreter);
    for (const lg::RunPlan::Fallback& each : plan.fallbacks) ADD_FAILURE() << each.node << each.op << each.in_loop;
    session.Cancel();
    Expect(session.Run(feeds, {"y"}).value()[0], {1, 8});

    const lg::CompiledFunction power = session.Compile(feeds, {"y"}).value();
    const Numbers x = {2, 3};
    std::array<double, 2> y = {};
    EXPECT_TRUE(power.Run({lg::InputBuffer(x), 2}, {lg::OutputBuffer(y)}).ok());
    EXPECT_THAT(y, testing::ElementsAre(4, 9));
  }
}

TEST(Release01, Files) {
  const std::string folder = testing::TempDir();
  ASSERT_TRUE(lg::WriteGraphDef(PowerGraph(), folder + "/power.pbtxt").ok());
  const lg::Graph graph = lg::FromGraphDef(*lg::ToGraphDef(*lg::ReadGraphDef(folder + "/power.pbtxt"))).value();
  ASSERT_TRUE(lg::WriteNpy(AtCube(graph, graph.Find("y")), folder + "/y.npy").ok());
  Expect(*lg::ReadNpy(folder + "/y.npy"), {1, 8});
}

TEST(Release01, DerivativesOfGraphs) {
  lg::Graph graph = PowerGraph();
  const Tensor x = graph.Find("x");
  const Tensor y = graph.Find("y");
  const Tensor v = Vector({10, 1});
  const lg::GradientOptions lean = {.checkpoints = 2, .tape = lg::TapePolicy::kSmallest};
  Expect(AtCube(graph, lg::Gradient(y, x, lean) + lg::Gradients(y + lg::StopGradient(y), {x})[0]), {6, 24});
  Expect(AtCube(graph, lg::Vjp({y}, {x}, {v})[0] + lg::Jvp({y}, {x}, {v})[0]), {60, 24});
  Expect(AtCube(graph, lg::Hvp(y, x, v) + lg::Hvps(y, {x}, {v})[0]), {120, 24});
  Expect(AtCube(graph, lg::Jacobian(y, x)), {3, 0, 0, 12});
  Expect(AtCube(graph, lg::Hessian(y, x)), {6, 0, 0, 12});
}

TEST(Release01, Explanations) {
  const lg::Graph graph = PowerGraph();
  const lg::Explanation explanation =
      lg::Explain(graph.Find("y"), {graph.Find("x")}, {.tape = lg::TapePolicy::kFastest}).value();
  const lg::Explanation::Loop& loop = explanation.loops.at(0);
  EXPECT_EQ(loop.name, "power");
  EXPECT_TRUE(loop.accumulators <= 1 && loop.bytes_per_iteration <= 16 && loop.checkpoints == 0);
  const lg::Explanation::Value& value = loop.values.at(0);
  EXPECT_FALSE(value.tensor.empty() || value.how.empty() || value.why.empty());
  EXPECT_TRUE(explanation.warnings.empty());
  for (const std::string& text : {explanation.ToString(), explanation.ToJson()}) {
    EXPECT_THAT(text, testing::HasSubstr("power"));
  }
}

TEST(Release01, DerivativesOfFunctions) {
  const auto steep = [](const Tensor& x) {
    return lg::CustomGradient(Cube, [](const Tensor&, const Tensor& y, const Tensor& dy) { return dy * y; }, x);
  };
  Expect(lg::Grad(steep)(2.0), {8});
  const auto root = [](const Tensor& a) {
    const lg::FixedPointOptions options = {.tolerance = 1e-12, .maximum_iterations = 50, .name = "root"};
    return lg::FixedPoint([&](const Tensor& x) { return (x + a / x) / 2; }, 1.0, options);
  };
  const lg::JitFunction both = lg::Jit(lg::ValueAndGrad(root, {}), {.threads = 1});
  Expect(std::get<1>(both(4.0)), {0.25});
  Expect(lg::Session(both.ToGraph(0.0).value()).Run({{"input_0", 9.0}}, {"output_0"}).value()[0], {3});
  double value = 0;
  double slope = 0;
  EXPECT_TRUE(both.Compile(0.0)->Run({25.0}, {value, slope}).ok());
  Expect(Vector({value, slope}), {5, 0.1});
}

TEST(Release01, Tapes) {
  const Tensor x = lg::Constant(2.0);
  const lg::Variable w("w", 3.0);
  const lg::VariableWatcher watcher;
  lg::GradientTape tape(lg::TapeOptions{.persistent = true, .watch_accessed_variables = false});
  tape.Watch(x);
  tape.Watch(w);
  EXPECT_TRUE(lg::IsEager() && lg::IsRecording() && lg::WouldRecord({x}));
  const Tensor y = w.Read() * x;
  tape.Stop();
  EXPECT_EQ(tape.WatchedVariables().size() + watcher.WatchedVariables().size(), 2);
  Expect(lg::Stack({tape.Gradient(y, x), tape.Gradient(y, w)}), {3, 2});
  Expect(lg::Stack({tape.Gradients(y, {x, w.handle()})[1], tape.Gradients(y, std::vector{w})[0]}), {2, 2});
  Expect(tape.Vjp({y}, {x}, {lg::Constant(10.0)})[0], {30});
  EXPECT_TRUE(tape.Start().ok());
  {
    const lg::StopRecording all;
    const lg::StopRecording one(tape);
    EXPECT_FALSE(lg::IsRecording());
  }
  tape.Reset();
  EXPECT_FALSE(tape.Gradient(y, x, lg::Unconnected::kUndefined).defined());
  Expect(tape.Gradient(y, x, lg::Unconnected::kZeros), {0});
}

TEST(Release01, ForwardAccumulatorsAndOwnOperations) {
  const Tensor x = lg::Constant(2.0);
  const lg::ForwardAccumulator one(x, lg::Constant(1.0));
  const lg::ForwardAccumulator many(Tensors{x}, Tensors{lg::Constant(10.0)});
  Expect(many.Jvp(Cube(x)), {120});
  const lg::BackwardFunction backward = [](const Tensors& dys, const std::vector<bool>&) {
    return Tensors{5 * dys[0]};
  };
  for (const lg::RecordOn on : {lg::RecordOn::kAll, lg::RecordOn::kTapes, lg::RecordOn::kAccumulators}) {
    const Tensor y = lg::RecordOperation("five_times", {x}, {lg::Constant(10.0)}, backward, on)[0];
    Expect(one.Jvp(y, lg::Unconnected::kZeros), {on == lg::RecordOn::kTapes ? 0.0 : 5.0});
  }
}

}  // namespace
