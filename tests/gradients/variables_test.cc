// Derivatives follow a value through a variable, in a graph.

#include <gtest/gtest.h>

#include "loopgrad/loopgrad.h"
#include "loopgrad/ops/table.h"
#include "tests/support/comparisons.h"
#include "tests/support/engines.h"
#include "tests/support/trial.h"

namespace loopgrad::testing {
namespace {

Tensor Vector(const std::vector<double>& values) { return Constant(values, {std::ssize(values)}); }

// `f` gets a variable that has no value yet.
void ExpectDerivatives(const std::function<Tensor(const Tensor& x, const Variable& v)>& f) {
  Trial trial([&](const Tensors& x) { return Tensors{f(x[0], Variable("v", Zeros({3})))}; },
              {Vector({0.3, -0.8, 0.5})});
  ASSERT_TRUE(Succeeds(trial.CheckDerivatives()));
  EXPECT_TRUE(Succeeds(trial.CheckSecondOrder(/*reload=*/true)));
  EXPECT_TRUE(Succeeds(trial.CheckWithOptions({.checkpoints = 2})));
  EXPECT_TRUE(Succeeds(trial.CheckWithoutPasses()));
}

TEST(ThroughVariables, EachKindOfWrite) {
  ExpectDerivatives([](const Tensor& x, const Variable& v) {
    v.Assign(Sin(x));
    const Tensor first = v.Read();
    v.AssignAdd(x * first);
    v.AssignSub(Exp(v.Read()));
    return v.Read() * first;
  });
  for (const char* op : {"ResourceScatterAdd", "ResourceScatterSub", "ResourceScatterUpdate", "ResourceScatterMax"}) {
    ExpectDerivatives([&](const Tensor& x, const Variable& v) {
      v.Assign(Sin(x));
      internal::ApplyOp(op, {v.handle(), {2, 0}, Square(Window(x, 0, 2))});
      return Square(internal::Op("ResourceGather", {v.handle(), {0, 1, 2}}, {{"dtype", kFloat64}}));
    });
  }
}

TEST(ThroughVariables, FromTripToTrip) {
  ExpectDerivatives([](const Tensor& x, const Variable& velocity) {
    velocity.Assign(x * x);
    const auto swing = [&](const Tensor&, const Tensor& angle) {
      velocity.AssignSub(0.3 * x[0] * Sin(angle));
      return angle + 0.3 * velocity.Read();
    };
    const Tensor angle = For(0, 5, swing, x);
    return angle * velocity.Read();
  });
}

TEST(ThroughVariables, ThroughNestsThatWriteOrOnlyRead) {
  ExpectDerivatives([](const Tensor& x, const Variable& v) {
    const auto read_only = [&](const Tensor&, const Tensor& h) { return Tanh(h * v.Read() + 0.5); };
    const auto write = [&](const Tensors& in) {
      v.AssignAdd(Sin(in[0]));
      return in;
    };
    const auto step = [&](const Tensor& i, const Tensor& h) {
      If(i == 0, [&] { return v.Assign(Cos(x)), h; }, [&] { return Call("write", write, Tensors{h})[0]; });
      return For(0, i + 1, read_only, h);
    };
    return For(0, 2, read_only, For(0, 3, step, x));
  });
}

TEST(ThroughVariables, IntoAFixedPoint) {
  ExpectDerivatives([](const Tensor& x, const Variable& v) {
    v.Assign(Sin(x));
    return FixedPoint([&](const Tensor& r) { return 0.3 * Tanh(r) + v.Read(); }, x, {.tolerance = 1e-14});
  });
}

TEST(ThroughVariables, ThroughTrainingStepsInALoop) {
  ExpectDerivatives([](const Tensor& x, const Variable& w) {
    w.Assign(x);
    const auto train = [&](const Tensor&, const Tensor& total) {
      const Tensor loss = Sum(Square(Sin(w.Read()) - 0.5));
      w.AssignSub(0.2 * Gradient(loss, w.handle()));
      return total + loss;
    };
    return For(0, 3, train, 0.0);
  });
}

class OneVariable : public ::testing::Test {
 protected:
  double At(const Tensor& tensor) { return Fetch(graph_, tensor, {{"x", 5.0}}, {"v/init"}).Item<double>().value(); }

  Graph graph_;
  const GraphScope scope_{graph_};
  const Tensor x_ = Placeholder("x", kFloat64, {});
  const Variable v_{"v", 2.0};
};

TEST_F(OneVariable, AHandleStandsForTheValueThatTheRunStartsWith) {
  const Tensor before = Square(v_.Read());
  v_.Assign(x_ * v_.Read());
  const Tensor read = v_.Read();
  const Tensor y = before + Square(read);
  EXPECT_EQ(At(Gradient(y, v_.handle())), 4 + 2 * 25 * 2);
  EXPECT_EQ(At(Jvp({y}, {v_.handle()}, {Constant(1.0)})[0]), 104);
  EXPECT_EQ(At(Gradient(y, x_)), 2 * 5 * 4);
  EXPECT_EQ(At(Gradient(y, read)), 20);
  EXPECT_EQ(At(Hessian(y, v_.handle())), 2 + 2 * 25);
}

TEST_F(OneVariable, StopGradientCutsTheWay) {
  v_.Assign(StopGradient(x_ * v_.Read()));
  const Tensor y = v_.Read() * x_;
  EXPECT_EQ(At(Gradient(y, x_)), 10);
  EXPECT_EQ(At(Gradient(y, v_.handle())), 0);
  v_.Assign(x_);
  EXPECT_EQ(At(Gradient(internal::Op("ReadVariableOp", {StopGradient(v_.handle())}, {{"dtype", kFloat64}}), x_)), 0);
}

TEST_F(OneVariable, HandlesOfOneNameAreOneVariable) {
  const Tensor twin =
      internal::Op("VarHandleOp", {}, {{"dtype", kFloat64}, {"shape", Shape({})}, {"shared_name", std::string("v")}});
  const Tensor y = v_.Read() * internal::Op("ReadVariableOp", {twin}, {{"dtype", kFloat64}});
  EXPECT_EQ(At(Gradient(y, v_.handle())), 4);
  EXPECT_EQ(At(Gradient(y, twin)), 4);
}

TEST_F(OneVariable, WhatCannotBeFollowedIsRefused) {
  const Variable other("other", 1.0);
  v_.Assign(x_);
  const Tensor either = If(x_ > 0, [&] { return v_.handle(); }, [&] { return other.handle(); });
  const Tensor y = internal::Op("ReadVariableOp", {either}, {{"dtype", kFloat64}});
  EXPECT_TRUE(Fails(Gradient(y, x_).status(), "which variable it reads depends on the run"));
  const auto slope = [&](const Tensor&, const Tensor& sum) {
    EXPECT_TRUE(Fails(Gradient(v_.Read(), x_).status(), "written to the variable 'v' outside it"));
    return sum;
  };
  For(0, 2, slope, x_);
}

TEST_F(OneVariable, ALoopThatMakesNoTripNeedsNoValue) {
  const Tensor trips = Placeholder("trips", kInt32, {});
  const Tensor y = For(0, trips, [&](const Tensor&, const Tensor& sum) { return sum + x_ * v_.Read(); }, x_);
  for (const Tensor& fetch : {y, Gradient(y, x_), Gradient(y, x_, {.checkpoints = 2})}) {
    EXPECT_TRUE(Succeeds(Fetch(graph_, fetch, {{"x", 5.0}, {"trips", 0}}).status()));
    EXPECT_TRUE(Fails(Fetch(graph_, fetch, {{"x", 5.0}, {"trips", 1}}).status(), "the variable 'v' has no value"));
  }
}

}  // namespace
}  // namespace loopgrad::testing
