// A program that uses what release 0.2 adds to the API, as a user would. Every later release must build it and pass it
// unchanged, so it includes nothing but the public headers.

#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <fstream>
#include <numbers>

#include "loopgrad/loopgrad.h"

namespace {

namespace lg = loopgrad;
using lg::Tensor;

Tensor Vector(const std::vector<double>& values) {
  return lg::Constant<double>(values, {static_cast<int64_t>(values.size())});
}

double Total(const Tensor& x) { return lg::Sum(lg::Cast(x, lg::kFloat64)).Item<double>().value_or(NAN); }

TEST(Release02, IgnoresACustomGradientThatTheFileLacks) {
  const std::string path = testing::TempDir() + "/overridden.pbtxt";
  std::ofstream(path) << R"(
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_DOUBLE } } }
    node { name: "y" op: "Square" input: "x" attr { key: "T" value { type: DT_DOUBLE } }
           attr { key: "_gradient_op_type" value { s: "Clipped" } } })";
  const absl::StatusOr<lg::Graph> graph = lg::ReadGraphDef(path);
  ASSERT_TRUE(graph.ok()) << graph.status();
  const Tensor x = graph->Find("x");
  const Tensor y = graph->Find("y");
  EXPECT_FALSE(lg::Gradient(y, x).ok());

  const lg::GradientOptions options = {.ignore_custom_gradients = true};
  lg::Output("sum", lg::Gradient(y, x, options) + lg::Jvp({y}, {x}, {x}, options)[0]);
  const auto results = lg::Session(*graph).Run({{"x", 3.0}}, {"sum"});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_EQ(*results->front().Item<double>(), 6 + 18);
}

TEST(Release02, LoopsTakeAndReturnNests) {
  using Pair = std::pair<Tensor, Tensor>;
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& count, const Pair& sums) {
    return std::pair(std::tuple(count + 1, Pair(sums.first + a, sums.second + b)), std::tuple(a * b, a + b));
  };
  const Tensor xs = lg::Ones({3});
  const auto [state, ys] = lg::Scan(step, std::tuple(xs, xs * 2), std::tuple(0, std::pair(0.0, 0.0)));
  EXPECT_EQ(*std::get<1>(state).second.Item<double>(), 6);
  EXPECT_EQ(*lg::Sum(lg::Map([](const Tensor& a, const Tensor& b) { return a + b; }, ys)).Item<double>(), 15);
}

TEST(Release02, MapsAFunctionOverProblems) {
  const auto power = [](const Tensor& x, const Tensor& n) { return lg::Pow(x, n); };
  const Tensor slopes =
      lg::Jit(lg::Vmap(lg::Grad(power), {lg::kShared, 0}))(2.0, lg::Constant<double>({1.0, 2.0, 3.0}, {3}));
  EXPECT_NEAR(*lg::Sum(slopes).Item<double>(), 1 + 4 + 12, 1e-12);
  const Tensor columns = lg::Vmap([](const Tensor& x) { return lg::Cumsum(x); }, 1, 1)(lg::Ones({2, 3}));
  EXPECT_EQ(*lg::Sum(columns[1]).Item<double>(), 6);
}

TEST(Release02, DifferentiatesFunctionsInEitherMode) {
  const auto cube = [](const Tensor& x) { return x * x * x; };
  const Tensor x = lg::Constant<double>({1.0, 2.0}, {2});
  const auto [value, change] = lg::Jvp(cube)(x, lg::Ones({2}));
  EXPECT_EQ(*lg::Sum(value).Item<double>(), 9);
  EXPECT_EQ(*lg::Sum(change).Item<double>(), 15);
  for (const auto mode : {lg::JacobianMode::kAuto, lg::JacobianMode::kForward, lg::JacobianMode::kReverse}) {
    EXPECT_EQ(*lg::Trace(lg::Jacobian(cube, {.jacobian = mode})(x)).Item<double>(), 15);
    EXPECT_EQ(*lg::Trace(lg::Hessian(cube, {.jacobian = mode})(x)).Item<double>(), 18);
  }
}

TEST(Release02, KeepsSubnormalsIfAsked) {
  const auto tiny = [](const Tensor& x) { return x * 1e-300; };
  EXPECT_EQ(*lg::Jit(tiny)(1e-10).Item<double>(), 0);
  EXPECT_GT(*lg::Jit(tiny, {.keep_subnormals = true})(1e-10).Item<double>(), 0);
}

TEST(Release02, SaysHowEachLoopRuns) {
  const lg::Feeds feeds = {{"xs", lg::Ones({5000})}};
  lg::Graph graph;
  const lg::GraphScope scope(graph);
  const Tensor xs = lg::Placeholder("xs", lg::kFloat64, {5000});
  const auto add = [&](const Tensor& i, const Tensor& sum) { return sum + lg::Exp(xs[i]); };
  const Tensor sum = lg::Output("sum", lg::For(0, 5000, add, 0.0, {.name = "terms"}));
  EXPECT_TRUE(lg::Explain(sum, {xs}).value().loops.at(0).is_independent);
  const absl::StatusOr<lg::RunPlan> plan = lg::Session(graph, {.threads = 1}).Prepare(feeds, {"sum"});
  ASSERT_TRUE(plan.ok()) << plan.status();
  ASSERT_EQ(plan->loops.size(), 1);
  const lg::RunPlan::Loop& loop = plan->loops.front();
  EXPECT_EQ(loop.node, "terms");
  EXPECT_GT(loop.lanes, 1);
  EXPECT_FALSE(loop.shares_cores);
  EXPECT_EQ(loop.reason, "");
  EXPECT_FALSE(plan->is_general);
}

TEST(Release02, ReadsTablesAndArchives) {
  const std::string table = testing::TempDir() + "/flow.csv";
  std::ofstream(table) << "year,flow\n1871,1120\n1872,1160\n";
  EXPECT_EQ(Total(*lg::ReadCsv(table, {"flow"})), 2280);
  const std::string archive = testing::TempDir() + "/weights.npz";
  ASSERT_TRUE(lg::WriteNpz({{"years", *lg::ReadCsv(table, {"year"}, lg::kInt16)}}, archive).ok());
  EXPECT_EQ(Total(lg::ReadNpz(archive)->at("years")), 3743);
}

TEST(Release02, ListsReadsAndSetsVariables) {
  lg::Graph graph;
  {
    const lg::GraphScope scope(graph);
    lg::Output("twice", 2 * lg::Variable("w", 1.0).Read());
  }
  lg::Session session(graph);
  EXPECT_EQ(session.VariableNames(), std::vector<std::string>{"w"});
  ASSERT_TRUE(session.SetVariable("w", 3.0).ok());
  EXPECT_EQ(Total(*session.ReadVariable("w")), 3);
  EXPECT_EQ(Total(session.Run({{"w", 4.0}}, {"twice"})->front()), 8);
}

TEST(Release02, HasSmallIntegersAndTheirBits) {
  for (const lg::DType dtype : {lg::kInt8, lg::kInt16, lg::kUInt8, lg::kUInt16, lg::kUInt32, lg::kUInt64}) {
    const Tensor six = lg::Cast(6, dtype);
    EXPECT_EQ(Total(lg::BitwiseXor(lg::BitwiseOr(six, 1), lg::BitwiseAnd(lg::BitwiseNot(six), 9))), 14);
    EXPECT_EQ(Total(lg::PopulationCount(six)), 2);
    EXPECT_EQ(Total(lg::RightShift(lg::LeftShift(six, 2), 3)), 3);
  }
  EXPECT_EQ(Total(lg::Bitcast(lg::NextAfter(1.0F, 2.0F), lg::kInt32)), 0x3f800001);
}

TEST(Release02, HasComplexNumbersAndFourierTransforms) {
  const Tensor z = lg::Complex(Vector({3, 0}), Vector({4, 1}));
  EXPECT_EQ(z.dtype(), lg::kComplex128);
  EXPECT_EQ(*lg::Cast(lg::Conj(z)[0], lg::kComplex64).Item<std::complex<float>>(), std::complex<float>(3, -4));
  EXPECT_NEAR(Total(lg::Angle(z[1])), std::numbers::pi / 2, 1e-12);
  EXPECT_NEAR(Total(lg::Real(lg::Fft(z))), 6, 1e-12);
  EXPECT_NEAR(Total(lg::Imag(lg::InverseFft(z))), 4, 1e-12);
  EXPECT_NEAR(Total(lg::InverseRealFft(lg::RealFft(Vector({1, 2, 4})), {3})), 7, 1e-12);
}

TEST(Release02, SortsSearchesAndGroups) {
  const Tensor x = Vector({3, 1, 3, 2});
  EXPECT_EQ(Total(lg::Sort(x)[0] + lg::Take(x, lg::ArgSort(x))[1]), 3);
  EXPECT_EQ(
      Total(lg::SearchSorted(lg::Sort(x), 3.0, lg::Side::kRight) - lg::SearchSorted(lg::Sort(x), 3.0, lg::Side::kLeft)),
      2);
  EXPECT_EQ(Total(lg::Unique(x).values), 6);
  EXPECT_EQ(Total(lg::SetDifference(x, Vector({3})).indices), 4);
  EXPECT_EQ(Total(lg::SegmentProd(x, {0, 0, 1, 1}, 2)), 9);
  EXPECT_EQ(Total(lg::SparseSegmentSum(x, {0, 1}, {0, 0}, 1) + lg::SparseSegmentMean(x, {0, 1}, {0, 0}, 1)), 6);
  EXPECT_EQ(Total(lg::SparseSegmentSqrtN(x, {0, 1, 2, 3}, {0, 0, 0, 0}, 1)), Total(x) / 2);
  EXPECT_NEAR(Total(lg::CumulativeLogSumExp(x)[-1]), Total(lg::LogSumExp(x)), 1e-12);
  EXPECT_EQ(Total(lg::BatchToSpace(lg::SpaceToBatch(lg::Reshape(x, {1, 4}), {2}), {2}) * x), 23);
}

TEST(Release02, FactorsAndSolvesMatrices) {
  const Tensor a = lg::Constant<double>({2.0, 1.0, 1.0, 2.0}, {2, 2});
  const lg::QrFactors qr = lg::Qr(a);
  EXPECT_NEAR(Total(lg::MatMul(qr.q, qr.r)), 6, 1e-12);
  const lg::SvdFactors svd = lg::Svd(a);
  EXPECT_NEAR(Total(lg::MatMul(svd.u * svd.s, lg::MatrixTranspose(svd.v))), 6, 1e-12);
  const lg::Eigenpairs pairs = lg::Eigh(a);
  EXPECT_NEAR(Total(lg::Square(pairs.vectors) * pairs.values), 4, 1e-12);
  EXPECT_NEAR(Total(lg::MatrixExp(a)), 2 * std::exp(3), 1e-10);
  const lg::Tridiagonal bands = {.lower = Vector({0, 1}), .main = Vector({2, 2}), .upper = Vector({1, 0})};
  EXPECT_NEAR(Total(lg::TridiagonalSolve(bands, lg::TridiagonalMatMul(bands, Vector({1, 2})))), 3, 1e-12);
  EXPECT_EQ(Total(lg::SparseMatMul(lg::Constant<int64_t>({0, 1}, {1, 2}), Vector({5}), 2, Vector({1, 2}))), 10);
  EXPECT_EQ(Total(lg::Cross(Vector({1, 0, 0}), Vector({0, 2, 0}))), 2);
}

TEST(Release02, HasRecurrentCells) {
  const Tensor one = lg::Ones({1, 1});
  const lg::LstmState state = lg::LstmCell(one, {.c = one, .h = one}, lg::Zeros({2, 4}), lg::Zeros({4}));
  EXPECT_NEAR(Total(state.h), std::tanh(0.5) / 2, 1e-12);
  EXPECT_NEAR(Total(lg::GruCell(one, one, lg::Zeros({2, 2}), lg::Zeros({2}), lg::Zeros({2, 1}), lg::Zeros({1}))), 0.5,
              1e-12);
}

TEST(Release02, CallsTheUsersCodeAndPrints) {
  const auto cube_root = [](absl::Span<const double> x, absl::Span<double> y) {
    y[0] = std::cbrt(x[0]);
    return absl::OkStatus();
  };
  const lg::HostFunctionOptions options = {.is_pure = true, .is_thread_safe = true};
  const lg::HostFunction root("CubeRoot", cube_root, {lg::Shape({})}, options);
  const auto shrink = [&](const Tensor& x) {
    lg::Print("x={}", x);
    return root.Call({x})[0];
  };
  const auto settle = [&](const Tensor& x) {
    return lg::While([](const Tensor& y) { return y > 3; }, shrink, x,
                     {.maximum_iterations = 2, .fails_at_maximum = true});
  };
  testing::internal::CaptureStderr();
  EXPECT_NEAR(Total(lg::Jit(settle)(8.0)), 2, 1e-12);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "x=8\n");
  EXPECT_FALSE(lg::Jit(settle)(1e30).ok());
}

TEST(Release02, SolvesDifferentialEquations) {
  const lg::OdeFunction decay = [](const Tensor& /*t*/, const Tensor& y) { return -y; };
  for (const lg::OdeMethod method : {lg::OdeMethod::kExplicit, lg::OdeMethod::kStiff}) {
    const lg::OdeOptions options = {.method = method,
                                    .relative_tolerance = 1e-8,
                                    .absolute_tolerance = 1e-10,
                                    .maximum_step = 1,
                                    .maximum_steps = 1000,
                                    .jump_times = Vector({1}),
                                    .jump = [](const Tensor& /*i*/, const Tensor& y) { return y * std::numbers::e; },
                                    .event = [](const Tensor& /*t*/, const Tensor& y) { return y - 0.25; },
                                    .returns_status = true};
    const lg::OdeSolution solution = lg::OdeSolve(decay, 1.0, Vector({0, 2, 9}), options);
    EXPECT_NEAR(Total(solution.states[1]), std::exp(-1), 1e-6);
    EXPECT_NEAR(Total(solution.end_time), 1 + std::log(4), 1e-6);
    EXPECT_NEAR(Total(solution.end_state), 0.25, 1e-6);
    EXPECT_EQ(Total(solution.status), lg::SolverStatus::kEvent);
    EXPECT_GT(Total(solution.steps), 2);
  }
}

TEST(Release02, SolvesEquations) {
  const lg::TensorFunction f = [](const Tensor& x) { return x * x - 4; };
  const lg::Solution root = lg::FindRoot(f, 1.0);
  EXPECT_NEAR(Total(root.x), 2, 1e-9);
  EXPECT_EQ(Total(root.status), lg::SolverStatus::kSolved);
  EXPECT_NEAR(Total(lg::FindRoot(f, lg::Bracket{.low = -3.0, .high = 0.0}).x), -2, 1e-9);
  for (const lg::LinearMethod method : {lg::LinearMethod::kGmres, lg::LinearMethod::kConjugateGradients}) {
    EXPECT_NEAR(Total(lg::SolveLinear([](const Tensor& x) { return x * Vector({2, 4}); }, Vector({1, 1}), method).x),
                0.75, 1e-9);
  }
  const auto cube_root = [](const Tensor& a) {
    return lg::Implicit([&](const Tensor& x) { return x * x * x - a; }, lg::StopGradient(lg::Pow(a, 1 / 3.0)),
                        [](const Tensor& x, const Tensor& dx) { return dx / (3 * x * x); });
  };
  EXPECT_NEAR(Total(lg::Grad(cube_root)(8.0)), 1 / 12.0, 1e-12);
}

TEST(Release02, SaysWhyASolverStopped) {
  const lg::SolverOptions options = {
      .tolerance = 1e-9,
      .maximum_iterations = 5,
      .returns_status = true,
      .progress = [](const Tensor& /*iterations*/, const Tensor& /*x*/, const Tensor& /*merit*/) {}};
  const lg::Solution endless = lg::FindRoot([](const Tensor& x) { return lg::Exp(x); }, 0.0, options);
  EXPECT_EQ(Total(endless.status), lg::SolverStatus::kTooManySteps);
  EXPECT_EQ(Total(endless.iterations), 5);
  EXPECT_EQ(Total(lg::FindRoot(lg::Log, -1.0, options).status), lg::SolverStatus::kNotFinite);
  EXPECT_EQ(Total(lg::FindRoot(lg::Exp, lg::Bracket{0.0, 1.0}, options).status), lg::SolverStatus::kBadInput);
  const auto blow_up = [](const Tensor& /*t*/, const Tensor& y) { return y * y; };
  EXPECT_EQ(Total(lg::OdeSolve(blow_up, 1.0, Vector({0, 2}), {.returns_status = true}).status),
            lg::SolverStatus::kStalled);
}

TEST(Release02, FitsAndInterpolates) {
  const auto residuals = [](const Tensor& x) { return lg::Exp(x) - Vector({1, 3}); };
  const auto loss = [&](const Tensor& x) { return lg::Sum(lg::Square(residuals(x))); };
  EXPECT_NEAR(Total(lg::Minimize(loss, 0.0).x), std::log(2), 1e-7);
  EXPECT_NEAR(Total(lg::LeastSquares(residuals, 0.0).x), std::log(2), 1e-7);
  const Tensor start = lg::Constant(0.0);
  const lg::AdamMoments<Tensor> moments = lg::AdamStart(start);
  const lg::AdamOptions options = {.learning_rate = 0.1, .beta1 = 0.8, .beta2 = 0.9, .epsilon = 0};
  EXPECT_NEAR(Total(std::get<0>(lg::AdamStep(start, lg::Grad(loss)(start), moments, options))), 0.1, 1e-12);
  EXPECT_EQ(Total(lg::Interpolate(0.5, Vector({0, 2}), Vector({4, 8}))), 5);
}

TEST(Release02, RunsReplicas) {
  lg::Replicas replicas(2);
  const lg::Variable w = replicas.Mirror("w", 1.0);
  const absl::Status status = replicas.Run([&](const lg::Replica& replica) {
    const Tensor own = replica.Shard(Vector({1, 2, 3}));
    EXPECT_EQ(Total(lg::AllGather(own)), Total(lg::AllReduce(lg::Sum(own), lg::Reduction::kSum)));
    EXPECT_EQ(Total(lg::AllReduce(replica.id, lg::Reduction::kMax) + lg::Broadcast(replica.count, 1)), 3);
    return w.AssignAdd(lg::AllReduce(lg::Sum(own), lg::Reduction::kMean)).status();
  });
  EXPECT_TRUE(status.ok()) << status;
  EXPECT_EQ(Total(w.Read()), 2 + replicas.count());
}

}  // namespace
