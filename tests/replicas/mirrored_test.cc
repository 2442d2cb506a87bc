// Mirrored variables stay equal, and tapes watch them by where they are read.

#include <cstdlib>

#include "tests/replicas/group.h"

namespace loopgrad::testing {
namespace {

class Mirrored : public Group {
 protected:
  static bool IsEqualOnAll(const Tensor& x) {
    const Tensor bits = AllGather(ExpandDims(Bitcast(x, kInt64), 0));
    return *All(bits == bits[0]).Item<bool>();
  }

  // A rank has only its own.
  static size_t LocalCopies() { return std::getenv("OMPI_COMM_WORLD_SIZE") ? 1 : GetParam(); }

  const Variable w_ = replicas_.Mirror("w", Vector({1, 2}));
  const Variable frozen_ = replicas_.Mirror("frozen", 3.0, {.trainable = false});
};

TEST_P(Mirrored, StartAsTheFirstReplicas) {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  const Variable start = replicas_.Mirror("start", rank ? 5 + std::atoi(rank) : 5);
  OnEach([&](const Replica&) { EXPECT_TRUE(IsScalar(start.Read(), 5)); });
}

TEST_P(Mirrored, StayEqualBitForBitWhileTheyAreTrained) {
  const Tensor data = RandomNormal({1, 2}, {9, 2});
  OnEach([&](const Replica& replica) {
    const auto step = [&](const Tensor& rows) {
      GradientTape tape;
      Tensor loss = Sum(Square(rows - w_.Read()));
      w_.AssignSub(0.03 * AllReduce(tape.Gradient(loss, w_)));
      return loss;
    };
    const auto compiled = Jit(step);
    for (int i = 0; i < 40; ++i) {
      EXPECT_TRUE((i % 2 == 0 ? step(replica.Shard(data)) : compiled(replica.Shard(data))).ok());
      EXPECT_TRUE(IsEqualOnAll(w_.Read()));
    }
  });
  EXPECT_TRUE(Succeeds(Compare(w_.Read(), Mean(data, {0}))));
}

TEST_P(Mirrored, PassOverRoundingButRefuseOtherDifferences) {
  OnEach([&](const Replica& replica) {
    w_.Assign(Vector({0.1, 7}) * (1 + 3e-16 * replica.id));
    EXPECT_TRUE(IsEqualOnAll(w_.Read()));
  });
  const absl::Status status = replicas_.Run([&](const Replica& replica) {
    w_.AssignAdd(Vector({0, 1e-9}) * replica.id);
    return absl::OkStatus();
  });
  EXPECT_TRUE(GetParam() == 1 ? Succeeds(status)
                              : Fails(status, "write different values to the mirrored variable 'w'"));
  EXPECT_TRUE(Fails(w_.Assign(Vector({0, 0})), "inside Run"));
  OnEach([&](const Replica&) { EXPECT_EQ(ElementsOf(w_.Read()), (std::vector<double>{0.1, 7})); });
}

TEST_P(Mirrored, AreWatchedAsOneVariableInsideAReplica) {
  OnEach([&](const Replica& replica) {
    GradientTape tape;
    const VariableWatcher watcher;
    const Tensor y = Square(w_.Read()) * frozen_.Read() * (replica.id + 1);
    for (const std::vector<Variable>& watched : {tape.WatchedVariables(), watcher.WatchedVariables()})
      ASSERT_EQ(watched.size(), 1);
    const Variable watched = tape.WatchedVariables()[0];
    EXPECT_TRUE(Succeeds(Compare(tape.Gradient(y, w_), Vector({6, 12}) * (replica.id + 1))));
    // No copy could be written.
    EXPECT_TRUE(watched.AssignAdd(Vector({1, 1})).ok() && watcher.WatchedVariables()[0].AssignAdd(Vector({1, 1})).ok());
  });
  EXPECT_TRUE(Succeeds(Compare(w_.Read(), Vector({3, 4}))));
}

TEST_P(Mirrored, HaveEveryLocalCopyWatchedAcrossReplicas) {
  GradientTape tape({.persistent = true});
  const VariableWatcher watcher;
  const Tensor y = Square(w_.Read()) * frozen_.Read();
  EXPECT_EQ(watcher.WatchedVariables().size(), LocalCopies());
  const std::vector<Variable> copies = tape.WatchedVariables();
  ASSERT_EQ(copies.size(), LocalCopies());
  const Tensors gradients = tape.Gradients(y, copies, Unconnected::kZeros);
  EXPECT_TRUE(Succeeds(Compare(Sum(Stack(gradients), {0}), Vector({6, 12}))));
  EXPECT_TRUE(Succeeds(Compare(tape.Gradient(y, w_), Vector({6, 12}))));
  EXPECT_TRUE(Fails(copies.back().Assign(Vector({0, 0})), "is mirrored"));

  tape.Stop();
  OnEach([&](const Replica& replica) {
    GradientTape inner;
    const Tensor z = Square(copies[replica.id % copies.size()].Read());
    EXPECT_TRUE(Succeeds(Compare(inner.Gradient(z, w_), Vector({2, 4}))));
    EXPECT_EQ(inner.WatchedVariables().size(), 1);
  });
}

TEST_P(Mirrored, CannotBeRunUnderATapeThatWouldNotHearOfIt) {
  const GradientTape outer;
  EXPECT_TRUE(Fails(replicas_.Run([](const Replica&) { return absl::OkStatus(); }), "differentiate inside"));
  EXPECT_TRUE(replicas_.Mirror("made", 1.0).Read().ok());
}

INSTANTIATE_TEST_SUITE_P(Replicas, Mirrored, GroupSizes());

}  // namespace
}  // namespace loopgrad::testing
