// A point is padded to one vector of four, so a gather or a scatter is one access. Springs go four at a time, to share
// the square root and the division. Stores the positions and the inverse lengths per step.
#include "benchmarks/harness/hand.h"

#include <array>

namespace {

constexpr int N = 289, kEdges = 1056, kGroups = kEdges / 4;
using Four = double __attribute__((vector_size(32)));
using Points = std::array<Four, N>;
using PerSpring = std::array<Four, kGroups>;
using Group = std::array<Four, 4>;

// The dot products of four pairs of points.
Four Dots(const Group& a, const Group& b) {
  auto fold = [](Four p, Four q) {
    return __builtin_shufflevector(p, q, 0, 4, 2, 6) + __builtin_shufflevector(p, q, 1, 5, 3, 7);
  };
  const Four low = fold(a[0] * b[0], a[1] * b[1]);
  const Four high = fold(a[2] * b[2], a[3] * b[3]);
  return __builtin_shufflevector(low, high, 0, 1, 4, 5) + __builtin_shufflevector(low, high, 2, 3, 6, 7);
}

Four Rsqrt(Four x) { return 1 / Four{std::sqrt(x[0]), std::sqrt(x[1]), std::sqrt(x[2]), std::sqrt(x[3])}; }

// From the first end to the second, for the four springs at `ends`.
Group Spans(const Points& x, const int* ends) {
  return {x[ends[1]] - x[ends[0]], x[ends[3]] - x[ends[2]], x[ends[5]] - x[ends[4]], x[ends[7]] - x[ends[6]]};
}

void Pull(Points& force, const int* ends, Four pull) {
  force[ends[0]] += pull;
  force[ends[1]] -= pull;
}

Points ToPoints(const std::vector<double>& rows) {
  Points points;
  for (int i = 0; i < N; ++i) points[i] = Four{rows[3 * i], rows[3 * i + 1], rows[3 * i + 2]};
  return points;
}

PerSpring ToSprings(const std::vector<double>& values) {
  PerSpring springs;
  for (int e = 0; e < kEdges; ++e) springs[e / 4][e % 4] = values[e];
  return springs;
}

struct Step {
  Points x;
  PerSpring inverse;
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const Points x0 = ToPoints(bench.Input<double>("x"));
  const Points v0 = ToPoints(bench.Input<double>("v"));
  const Points target = ToPoints(bench.Input<double>("target"));
  const PerSpring stiffness = ToSprings(bench.Input<double>("stiffness"));
  const PerSpring rest = ToSprings(bench.Input<double>("rest"));
  const auto edges_in = bench.Input<int>("edges");
  const auto free = bench.Input<double>("free");
  const auto gravity_in = bench.Input<double>("gravity");
  const double drag = bench.Input<double>("drag")[0];
  const double dt_in = bench.Input<double>("dt")[0];
  const int steps = bench.Input<int>("steps")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_v = bench.Output<double>("grad_v", {N, 3});
  auto* grad_stiffness = bench.Output<double>("grad_stiffness", {kEdges});
  auto* grad_rest = bench.Output<double>("grad_rest", {kEdges});
  std::vector<Step> tape(steps + 1);

  return bench.Run([&]() __attribute__((flatten)) {
    const int* edges = edges_in.data();
    const Four gravity = {gravity_in[0], gravity_in[1], gravity_in[2]};
    const double dt = dt_in;
    const double keep = 1 - dt * drag;
    Points v = v0;
    Points force = {};
    tape[0].x = x0;
    for (int t = 0; t < steps; ++t) {
      auto& [x, inverse] = tape[t];
      // The lengths have a pass of their own, so that the scatter does not wait for the divider.
      for (int g = 0; g < kGroups; ++g) {
        const Group d = Spans(x, edges + 8 * g);
        inverse[g] = Rsqrt(Dots(d, d));
      }
      for (int g = 0; g < kGroups; ++g) {
        const Group d = Spans(x, edges + 8 * g);
        const Four tension = stiffness[g] * (1 - rest[g] * inverse[g]);
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) Pull(force, edges + 8 * g + 2 * k, tension[k] * d[k]);
      }
      for (int i = 0; i < N; ++i) {
        v[i] = free[i] * (keep * v[i] + dt * (force[i] + gravity));
        tape[t + 1].x[i] = x[i] + dt * v[i];
        force[i] = Four{};
      }
    }
    Points dx;
    Four squares = {};
    for (int i = 0; i < N; ++i) {
      const Four miss = tape[steps].x[i] - target[i];
      squares += miss * miss;
      dx[i] = 2. / (3 * N) * miss;
    }
    *value = (squares[0] + squares[1] + squares[2]) / (3 * N);

    Points dv = {};
    Points dforce;
    // The adjoint of each tension, summed over the steps as it is and over the length.
    PerSpring plain = {};
    PerSpring over_length = {};
    for (int t = steps - 1; t >= 0; --t) {
      const auto& [x, inverse] = tape[t];
      for (int i = 0; i < N; ++i) {
        const Four moved = free[i] * (dv[i] + dt * dx[i]);
        dforce[i] = dt * moved;
        dv[i] = keep * moved;
      }
      for (int g = 0; g < kGroups; ++g) {
        const Group d = Spans(x, edges + 8 * g);
        const Group against = Spans(dforce, edges + 8 * g);  // Minus the adjoint of the pull.
        const Four along = Dots(d, against);
        const Four slack = stiffness[g] * rest[g] * inverse[g];
        const Four tension = stiffness[g] - slack;
        const Four radial = slack * inverse[g] * inverse[g] * along;
        plain[g] -= along;
        over_length[g] -= along * inverse[g];
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) Pull(dx, edges + 8 * g + 2 * k, tension[k] * against[k] + radial[k] * d[k]);
      }
    }
    for (int i = 0; i < 3 * N; ++i) grad_v[i] = dv[i / 3][i % 3];
    for (int g = 0; g < kGroups; ++g)
      for (int k = 0; k < 4; ++k) {
        grad_stiffness[4 * g + k] = plain[g][k] - rest[g][k] * over_length[g][k];
        grad_rest[4 * g + k] = -stiffness[g][k] * over_length[g][k];
      }
  });
}
