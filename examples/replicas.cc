// Fits a line to rows that are shared out among replicas. The same program runs as threads, and as ranks:
//
//     replicas [THREADS]
//     mpirun -n 4 replicas

#include <cstdio>
#include <cstdlib>

#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

constexpr int kRows = 1001;
constexpr int kSteps = 200;

absl::Status Train(lg::Replicas& replicas) {
  const lg::Tensor x = lg::RandomNormal({1, 0}, {kRows});
  const lg::Tensor y = 2 * x - 1 + 0.01 * lg::RandomNormal({2, 0}, {kRows});
  const lg::Variable slope = replicas.Mirror("slope", 0.0);
  const lg::Variable offset = replicas.Mirror("offset", 0.0);

  // Each replica's loss is its share of the whole, so the sums of the losses and of the gradients are one process's.
  const auto step = lg::Jit([&](const lg::Tensor& own_x, const lg::Tensor& own_y) {
    lg::GradientTape tape;
    const lg::Tensor loss = lg::Sum(lg::Square(slope.Read() * own_x + offset.Read() - own_y)) / kRows;
    const std::vector<lg::Tensor> gradients = tape.Gradients(loss, {slope, offset});
    const std::vector<lg::Tensor> sums = lg::AllReduce({gradients[0], gradients[1], loss});
    slope.AssignSub(0.1 * sums[0]);
    offset.AssignSub(0.1 * sums[1]);
    return sums[2];
  });

  return replicas.Run([&](const lg::Replica& replica) {
    const lg::Tensor own_x = replica.Shard(x);
    const lg::Tensor own_y = replica.Shard(y);
    lg::Tensor loss = step(own_x, own_y);
    for (int i = 1; i < kSteps && loss.ok(); ++i) loss = step(own_x, own_y);
    if (loss.ok() && replica.id == 0)
      std::printf("slope %.2f, offset %.2f, loss %.6f\n", *slope.Read().Item<double>(), *offset.Read().Item<double>(),
                  *loss.Item<double>());
    return loss.status();
  });
}

}  // namespace

int main(int argc, char** argv) {
  lg::Replicas replicas(argc > 1 ? std::atoi(argv[1]) : 0);
  const absl::Status status = Train(replicas);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
