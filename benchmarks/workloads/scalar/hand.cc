// Stores x alone. The way back recomputes sin and cos, which are off its critical path.
#include "benchmarks/harness/hand.h"

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const double x0 = bench.Input<double>("x")[0];
  const double down = bench.Input<double>("down")[0];
  const double up = bench.Input<double>("up")[0];
  const double damping = bench.Input<double>("damping")[0];
  const int steps = bench.Input<int>("steps")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_x = bench.Output<double>("grad_x");
  auto* grad_down = bench.Output<double>("grad_down");
  auto* grad_up = bench.Output<double>("grad_up");
  auto* grad_damping = bench.Output<double>("grad_damping");
  std::vector<double> tape(steps + 1);

  return bench.Run([&] {
    double x = tape[0] = x0;
    double total = 0;
    for (int t = 0; t < steps; ++t) {
      x = x > 0 ? x - down - damping * std::sin(x) : x + up - damping * x / (1 + x * x);
      tape[t + 1] = x;
      total += x * x;
    }
    double dx = 0;
    double ddown = 0;
    double dup = 0;
    double ddamping = 0;
    for (int t = steps - 1; t >= 0; --t) {
      dx += 2 * tape[t + 1];
      x = tape[t];
      if (x > 0) {
        ddown -= dx;
        ddamping -= dx * std::sin(x);
        dx *= 1 - damping * std::cos(x);
      } else {
        const double q = 1 / (1 + x * x);
        dup += dx;
        ddamping -= dx * x * q;
        dx *= 1 - damping * (1 - x * x) * q * q;
      }
    }
    *value = total;
    *grad_x = dx;
    *grad_down = ddown;
    *grad_up = dup;
    *grad_damping = ddamping;
  });
}
