// Stores the depth and the flow per step, and recomputes the waves. A step is three passes each way, which only gather.
#include "benchmarks/harness/hand.h"

#include "benchmarks/harness/lane_math.h"
#include "benchmarks/harness/lanes.h"

namespace {

// Cells 1 to N hold water, and 0 and N + 1 are the walls. Face i lies between cells i and i + 1.
constexpr int N = 500, kPadded = (N + 2 + kLanes - 1) / kLanes * kLanes;

class Line {
 public:
  double* at(int i) { return &values_[kLanes + i]; }
  Lanes operator[](int i) const { return Load(&values_[kLanes + i]); }
  Lanes Rise(int i) const { return (*this)[i + 1] - (*this)[i]; }
  Lanes Both(int i) const { return (*this)[i + 1] + (*this)[i]; }

  // The padding repeats the wall, so that it is never the fastest.
  void Mirror(double sign) {
    *at(0) = sign * *at(1);
    std::fill(at(N + 1), at(kPadded), sign * *at(N));
  }

  // The adjoint of Mirror.
  void Fold(double sign) {
    *at(1) += sign * *at(0);
    *at(N) += sign * *at(N + 1);
    *at(0) = 0;
    std::fill(at(N + 1), at(kPadded), 0);
  }

 private:
  alignas(Lanes) double values_[kPadded + 2 * kLanes] = {};
};

struct Step {
  Line h, q;
  double dt, top;  // `top` is the speed in cell `fastest`.
  int fastest;
};

struct Waves {
  Line inverse, celerity, speed, push;  // 1 / h, sqrt(g h), |u| + sqrt(g h), and the flux of momentum.

  Lanes Fill(const Step& s, double gravity, int i) {
    const Lanes over_h = 1 / s.h[i];
    const Lanes u = s.q[i] * over_h;
    const Lanes c = Sqrt(gravity * s.h[i]);
    Store(inverse.at(i), over_h);
    Store(celerity.at(i), c);
    Store(push.at(i), s.q[i] * u + 0.5 * gravity * s.h[i] * s.h[i]);
    Store(speed.at(i), Max(u, -u) + c);
    return speed[i];
  }
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto h0 = bench.Input<double>("h");
  const auto q0 = bench.Input<double>("q");
  const auto target = bench.Input<double>("target");
  const double gravity = bench.Input<double>("gravity")[0];
  const double width = bench.Input<double>("dx")[0];
  const double cfl = bench.Input<double>("cfl")[0];
  const double end = bench.Input<double>("end")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_h = bench.Output<double>("grad_h", {N});
  auto* grad_q = bench.Output<double>("grad_q", {N});
  std::vector<Step> tape(1);

  return bench.Run([&]() __attribute__((flatten)) {
    const double g = gravity;
    Waves waves;
    Line mass;  // Twice the fluxes through the faces.
    Line momentum;
    Lanes lane;
    for (int i = 0; i < kLanes; ++i) lane[i] = i;
    std::ranges::copy(h0, tape[0].h.at(1));
    std::ranges::copy(q0, tape[0].q.at(1));
    size_t n = 0;
    for (double t = 0; t < end; t += tape[n++].dt) {
      if (n + 1 == tape.size()) tape.emplace_back();
      Step& s = tape[n];
      Step& next = tape[n + 1];
      s.h.Mirror(1);
      s.q.Mirror(-1);
      Lanes top = {};
      Lanes where = {};
      Lanes cell = lane;
      for (int i = 0; i < kPadded; i += kLanes, cell += kLanes) {
        const Lanes speed = waves.Fill(s, g, i);
        where = speed > top ? cell : where;
        top = Max(speed, top);
      }
      int best = 0;
      for (int i = 1; i < kLanes; ++i) best = top[i] > top[best] ? i : best;
      s.top = top[best];
      s.fastest = std::clamp(static_cast<int>(where[best]), 1, N);
      s.dt = std::min(cfl * width / s.top, end - t);
      for (int i = 0; i < kPadded; i += kLanes) {
        const Lanes a = Max(waves.speed[i], waves.speed[i + 1]);
        Store(mass.at(i), s.q.Both(i) - a * s.h.Rise(i));
        Store(momentum.at(i), waves.push.Both(i) - a * s.q.Rise(i));
      }
      const double rate = 0.5 * s.dt / width;
      for (int i = 0; i < kPadded; i += kLanes) {
        Store(next.h.at(i), s.h[i] - rate * mass.Rise(i - 1));
        Store(next.q.at(i), s.q[i] - rate * momentum.Rise(i - 1));
      }
    }
    Line dh;
    Line dq;
    double total = 0;
    for (int i = 0; i < N; ++i) {
      const double miss = *tape[n].h.at(i + 1) - target[i];
      total += miss * miss;
      *dh.at(i + 1) = 2. / N * miss;
    }
    *value = total / N;

    Line dmass;
    Line dmomentum;
    Line face_speed;
    Line to_left;  // The adjoint of a face's speed, for the cell that set it.
    Line to_right;
    double dtime = 0;
    while (n-- > 0) {
      const Step& s = tape[n];
      const double rate = 0.5 * s.dt / width;
      for (int i = 0; i < kPadded; i += kLanes) waves.Fill(s, g, i);
      Lanes drate = {};
      for (int i = 0; i < kPadded; i += kLanes) {
        const auto left = waves.speed[i] >= waves.speed[i + 1];
        const Lanes a = left ? waves.speed[i] : waves.speed[i + 1];
        const Lanes gh = dh.Rise(i);
        const Lanes gq = dq.Rise(i);
        const Lanes jump = gh * s.h.Rise(i) + gq * s.q.Rise(i);
        drate += gh * s.q.Both(i) + gq * waves.push.Both(i) - a * jump;
        Store(dmass.at(i), rate * gh);
        Store(dmomentum.at(i), rate * gq);
        Store(face_speed.at(i), a);
        Store(to_left.at(i), left ? -rate * jump : 0);
        Store(to_right.at(i), left ? 0 : -rate * jump);
      }
      const double ddt = dtime + 0.5 * Sum(drate) / width;
      if (s.dt < cfl * width / s.top)
        dtime -= ddt;
      else
        *to_left.at(s.fastest) -= ddt * s.dt / s.top;
      for (int i = 0; i < kPadded; i += kLanes) {
        const Lanes over_h = waves.inverse[i];
        const Lanes u = s.q[i] * over_h;
        const Lanes dspeed = to_left[i] + to_right[i - 1];
        const Lanes dpush = dmomentum.Both(i - 1);
        const Lanes du = (u < 0 ? -dspeed : dspeed) + dpush * s.q[i];
        const Lanes spread_h = face_speed[i] * dmass[i] - face_speed[i - 1] * dmass[i - 1];
        const Lanes spread_q = face_speed[i] * dmomentum[i] - face_speed[i - 1] * dmomentum[i - 1];
        AddTo(dh.at(i), spread_h + g * dpush * s.h[i] + (0.5 * dspeed * waves.celerity[i] - du * u) * over_h);
        AddTo(dq.at(i), spread_q + dmass.Both(i - 1) + dpush * u + du * over_h);
      }
      dh.Fold(1);
      dq.Fold(-1);
    }
    std::copy_n(dh.at(1), N, grad_h);
    std::copy_n(dq.at(1), N, grad_q);
  });
}
