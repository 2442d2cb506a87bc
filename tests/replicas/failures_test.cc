// When a replica fails or disagrees, all hear of it, and none hangs.

#include <stdexcept>
#include <string>

#include "tests/replicas/group.h"

namespace loopgrad::testing {
namespace {

class Failures : public Group {
 protected:
  // The last replica does `odd`, and the others `usual`, which must fail for `cause` as the whole run does.
  void ExpectFailure(const std::function<Tensor()>& odd, const std::function<Tensor()>& usual,
                     const std::string& cause) {
    if (GetParam() == 1) GTEST_SKIP() << "it takes two";
    EXPECT_TRUE(Fails(replicas_.Run([&](const Replica& replica) {
      if (replica.id == replica.count - 1) return odd().status();
      EXPECT_TRUE(Fails(usual(), cause));
      EXPECT_TRUE(Fails(AllReduce(1), cause));
      return absl::OkStatus();
    }),
                      cause));
    OnEach([](const Replica& replica) { EXPECT_TRUE(IsScalar(AllReduce(1), replica.count)); });
  }

  static std::string Last() { return "replica " + std::to_string(GetParam() - 1); }
  static Tensor SumOfPairs() { return AllReduce(Ones({2})); }
};

TEST_P(Failures, OfOneReachAll) {
  ExpectFailure([] { return Tensor(absl::NotFoundError("no data")); }, SumOfPairs, Last() + " failed: no data");
  ExpectFailure([]() -> Tensor { throw std::runtime_error("oops"); }, SumOfPairs,
                Last() + " failed: it threw an exception: oops");
}

TEST_P(Failures, ThatAReplicaIgnoresReachAllToo) {
  const auto careless = [] {
    AllReduce(Ones({2}) + Ones({3}));
    return SumOfPairs();
  };
  ExpectFailure(careless, SumOfPairs, Last() + " failed: AddV2");
}

TEST_P(Failures, InACompiledLoopReachAll) {
  const auto sums_below = [](int limit) {
    const auto step = [&](const Tensor& i, const Tensor& sum) {
      Assert(i < limit, "too far");
      return AllReduce(sum, Reduction::kMean);
    };
    return Jit([&](const Tensor& x) { return For(0, 50, step, x); })(1.0);
  };
  ExpectFailure([&] { return sums_below(7); }, [&] { return sums_below(50); }, Last() + " failed: While");
}

TEST_P(Failures, ToAgreeAreNamed) {
  const std::string but = "but " + Last() + " is at ";
  ExpectFailure([] { return AllReduce(Ones({3})); }, SumOfPairs,
                "replica 0 is at AllReduce of f64[2], " + but + "AllReduce of f64[3]");
  ExpectFailure([] { return AllReduce(Ones({2}, kFloat32)); }, SumOfPairs, but + "AllReduce of f32[2]");
  ExpectFailure([] { return AllReduce(Ones({2}), Reduction::kMean); }, SumOfPairs, but + "the mean");
  ExpectFailure([] { return Broadcast(1, 1); }, [] { return Broadcast(1, 0); }, but + "Broadcast from 1");
  ExpectFailure([] { return AllGather(Ones({1, 3})); }, [] { return AllGather(Ones({2, 2})); },
                but + "AllGather of rows of f64[3]");
  ExpectFailure([] { return AllReduce({Ones({1}), Ones({2})})[0]; },
                [] { return AllReduce({Ones({2}), Ones({1})})[0]; }, but + "AllReduce for");
  ExpectFailure([] { return Constant(0); }, SumOfPairs, but + "the end of its function");
}

TEST_P(Failures, ToMakeABackwardPassAreNamed) {
  const auto forward_twice = [] { return AllReduce(SumOfPairs()); };
  ExpectFailure(
      forward_twice, [] { return Grad([](const Tensor& x) { return AllReduce(x); })(Ones({2})); },
      "replica 0 is at the derivative of AllReduce");
}

TEST_P(Failures, OfUseAreNamed) {
  EXPECT_TRUE(Fails(AllReduce(1), "only inside Replicas::Run"));
  EXPECT_TRUE(
      Fails(replicas_.Run([](const Replica& replica) { return Broadcast(1, replica.count).status(); }), "root is"));
  EXPECT_TRUE(Fails(replicas_.Run([](const Replica&) { return AllGather(1).status(); }), "no rows"));
  EXPECT_TRUE(Fails(replicas_.Run([](const Replica&) { return AllGather(Ones({1}), 9).status(); }), "[9]"));
  EXPECT_TRUE(Fails(replicas_.Run([&](const Replica&) { return replicas_.Run(nullptr); }), "while they run"));
  EXPECT_TRUE(Fails(Replicas(-1).Mirror("w", 1).Read(), "from 1 to 1024"));
}

INSTANTIATE_TEST_SUITE_P(Replicas, Failures, GroupSizes());

}  // namespace
}  // namespace loopgrad::testing
