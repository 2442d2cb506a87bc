// Collectives give one process's values and derivatives.

#include <cmath>
#include <tuple>

#include "tests/replicas/group.h"

namespace loopgrad::testing {
namespace {

class Collectives : public Group {
 protected:
  using Shared = std::function<Tensor(const Replica&, const Tensor&)>;

  // `together` gets a tensor that all share. Its derivative is the mean of those of the replicas.
  void ExpectDerivatives(const TensorFunction& alone, const Shared& together, const Tensor& x,
                         const GradientOptions& options = {}) {
    const Tensor v = Cos(x);
    const auto derive = [&](const TensorFunction& f, const Tensor& at) {
      const auto [value, gradient] = ValueAndGrad(f, options)(at);
      const Tensor by_reverse = Grad([&](const Tensor& y) { return Sum(Grad(f, options)(y) * v); })(at);
      return Stack(
          {value * v, gradient, std::get<1>(Jvp(f)(at, v)) * v, std::get<1>(Jvp(Grad(f, options))(at, v)), by_reverse});
    };
    const Tensor expected = derive(alone, x);
    OnEach([&](const Replica& replica) {
      const TensorFunction f = [&](const Tensor& y) { return together(replica, AllReduce(y, Reduction::kMean)); };
      const auto all = [&](const Tensor& y) { return derive(f, y); };
      EXPECT_TRUE(Succeeds(Compare(all(x), expected, {{1e-7, 1e-7}})));
      for (const Engine engine : kEngines)
        EXPECT_TRUE(Succeeds(Compare(Jit(all, {.engine = engine})(x), expected, {{1e-7, 1e-7}}))) << engine;
    });
  }
};

TEST_P(Collectives, CombineTheReplicasTensors) {
  OnEach([](const Replica& replica) {
    const double n = replica.count;
    const Tensor own = Vector({1, -1}) * (replica.id + 1);
    EXPECT_TRUE(Succeeds(Compare(AllReduce(own), Vector({1, -1}) * n * (n + 1) / 2)));
    EXPECT_TRUE(Succeeds(Compare(AllReduce(own, Reduction::kMean), Vector({1, -1}) * (n + 1) / 2)));
    EXPECT_TRUE(Succeeds(Compare(AllReduce(own, Reduction::kMax), Vector({n, -1}))));
    EXPECT_TRUE(Succeeds(Compare(Broadcast(own, replica.count - 1), Vector({n, -n}))));
    EXPECT_TRUE(std::signbit(*Broadcast(replica.id == 0 ? -0.0 : NAN).Item<double>()));
    EXPECT_TRUE(*Broadcast(replica.id == 0).Item<bool>());
    const Tensors mixed = AllReduce({own, Constant(1), Ones({0, 2}), Ones({2, 2}, kFloat32), Constant(0.5)});
    EXPECT_TRUE(IsScalar(mixed[1], n) && IsScalar(mixed[4], n / 2));
    EXPECT_EQ(mixed[2].shape(), Shape({0, 2}));
    EXPECT_TRUE(Succeeds(Compare(mixed[3], Ones({2, 2}, kFloat32) * n)));
  });
}

TEST_P(Collectives, GatherWhatWasShardedUnevenly) {
  OnEach([](const Replica& replica) {
    for (const int rows : {0, 1, 2, 7}) {
      const Tensor all = Reshape(Range(2 * rows), {rows, 2});
      EXPECT_LE(replica.Shard(all).shape().dims()[0], (rows + replica.count - 1) / replica.count);
      EXPECT_TRUE(Succeeds(Compare(AllGather(replica.Shard(all)), all)));
    }
  });
}

TEST_P(Collectives, AreWrittenAsTensorFlowsAndServeEveryReplica) {
  OnEach([](const Replica& replica) {
    Graph graph;
    {
      const GraphScope scope(graph);
      const Tensor x = Placeholder("x", kFloat64, {1});
      Output("slope", Gradient(Square(AllGather(x)) * Broadcast(x), x));
    }
    EXPECT_NE(ToString(graph).find("CollectiveReduceV2"), std::string::npos);
    const Tensor slope = Session(*Reloaded(graph)).Run({{"x", Vector({2})}}, {"slope"})->front();
    EXPECT_TRUE(Succeeds(Compare(slope, Vector({8.0 + (replica.id == 0 ? 4 * replica.count : 0)}) * replica.count)));
  });
}

// Each subject's loop makes its own number of trips. With four replicas one has no subject.
TEST_P(Collectives, DifferentiateALikelihoodThatIsShardedOverSubjects) {
  const Tensor subjects = Constant<double>({9.0, 0.4, 2.0, 0.9, 30.0, 0.7}, {3, 2});
  const auto misfit = [](const Tensor& p, const Tensor& rows) {
    const auto one = [&](const Tensor& row) {
      const Tensor rest = While([](const Tensor& x) { return x > 1; },
                                [&](const Tensor& x) { return x * p[0] + p[1] * Sin(x); }, row[0]);
      return Square(rest - row[1]);
    };
    return Sum(Vmap(one)(rows));
  };
  ExpectDerivatives(
      [&](const Tensor& p) { return misfit(p, subjects) + Norm(p); },
      [&](const Replica& replica, const Tensor& p) { return AllReduce(misfit(p, replica.Shard(subjects))) + Norm(p); },
      Vector({0.6, 0.1}));
}

// `rows` and `b` are shards. `total` sums over all shards, and `whole` joins them.
Tensor ConjugateGradients(const Tensor& rows, const Tensor& b, const TensorFunction& total,
                          const TensorFunction& whole) {
  const auto dot = [&](const Tensor& u, const Tensor& v) { return total(Sum(u * v)); };
  const auto goes_on = [&](const Tensor&, const Tensor& residual, const Tensor&) {
    return dot(residual, residual) > 1e-4;
  };
  const auto step = [&](const Tensor& x, const Tensor& residual, const Tensor& direction) {
    const Tensor image = MatMul(rows, whole(direction));
    const Tensor squares = dot(residual, residual);
    const Tensor length = squares / dot(direction, image);
    const Tensor next = residual - length * image;
    return std::tuple(x + length * direction, next, next + dot(next, next) / squares * direction);
  };
  const Tensor x = std::get<0>(While(goes_on, step, std::tuple(ZerosLike(b), b, b)));
  return dot(x, x);
}

TEST_P(Collectives, DifferentiateConjugateGradientsOnAShardedVector) {
  constexpr int kSize = 7;
  const auto matrix = [](const Tensor& x) { return Diag(4 + x * x) + ExpandDims(x, 1) * x / 3; };
  const auto same = [](const Tensor& x) { return x; };
  for (const int checkpoints : {0, 2}) {
    ::testing::internal::CaptureStderr();
    ExpectDerivatives([&](const Tensor& x) { return ConjugateGradients(matrix(x), Sin(x), same, same); },
                      [&](const Replica& replica, const Tensor& x) {
                        return ConjugateGradients(
                            replica.Shard(matrix(x)), replica.Shard(Sin(x)),
                            [](const Tensor& y) { return AllReduce(y); },
                            [](const Tensor& y) { return AllGather(y, kSize); });
                      },
                      LinSpace(-1.0, 2.0, kSize), {.checkpoints = checkpoints});
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  }
}

TEST_P(Collectives, DifferentiateMaximaBroadcastsAndLists) {
  ExpectDerivatives([](const Tensor& x) { return Max(Exp(x)) * Sum(x * x) * Sum(Sin(x)); },
                    [](const Replica& replica, const Tensor& x) {
                      const Tensor own = replica.Shard(x);
                      const Tensors sums = AllReduce({Sum(own * own), Sum(Sin(own))});
                      return AllReduce(Max(Exp(own)), Reduction::kMax) * Broadcast(sums[0], replica.count - 1) *
                             sums[1];
                    },
                    Vector({0.3, 1.2, -0.5, 0.9, 0.1}));
}

TEST_P(Collectives, LetASolverFitShardedData) {
  OnEach([](const Replica& replica) {
    const Tensor data = replica.Shard(Vector({1, 2, 6}));
    const auto loss = [&](const Tensor& x) {
      return AllReduce(Sum(Square(Exp(AllReduce(x, Reduction::kMean)) - data)));
    };
    EXPECT_TRUE(
        Succeeds(Compare(Jit([&](const Tensor& x) { return Minimize(loss, x).x; })(0.0), Log(3.0), {{1e-7, 1e-7}})));
  });
}

TEST_P(Collectives, GiveEachReplicaItsOwnTraceOfASharedFunction) {
  const auto joined = Jit([](const Tensor& x) { return AllGather(x); });
  OnEach([&](const Replica& replica) {
    for (const int rows : {5, 6, 9}) EXPECT_TRUE(Succeeds(Compare(joined(replica.Shard(Range(rows))), Range(rows))));
  });
}

INSTANTIATE_TEST_SUITE_P(Replicas, Collectives, GroupSizes());

}  // namespace
}  // namespace loopgrad::testing
