// Stores the moments at each step and midpoint, and recomputes the fields. A step is two fused passes each way.
#include "benchmarks/harness/hand.h"

#include "benchmarks/harness/lane_math.h"
#include "benchmarks/harness/lanes.h"

namespace {

constexpr int N = 200;
static_assert(N % kLanes == 0);

struct Vec {
  Lanes x, y, z;
};

Vec operator+(const Vec& a, const Vec& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
Vec operator-(const Vec& a, const Vec& b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
template <class Scale>
Vec operator*(Scale s, const Vec& a) {
  return {s * a.x, s * a.y, s * a.z};
}
Lanes Dot(const Vec& a, const Vec& b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
Vec Cross(const Vec& a, const Vec& b) { return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; }

// One row per coordinate, with room on either side for a copy of the other end.
class Ring {
 public:
  Ring() = default;
  explicit Ring(const std::vector<double>& rows) {
    for (int i = 0; i < 3 * N; ++i) rows_[i % 3][kLanes + i / 3] = rows[i];
    Close();
  }

  double at(int site, int axis) const { return rows_[axis][kLanes + site]; }
  Vec operator[](int i) const {
    return {Load(&rows_[0][kLanes + i]), Load(&rows_[1][kLanes + i]), Load(&rows_[2][kLanes + i])};
  }
  Vec Neighbours(int i) const { return (*this)[i - 1] + (*this)[i + 1]; }

  void Set(int i, const Vec& v) {
    Store(&rows_[0][kLanes + i], v.x);
    Store(&rows_[1][kLanes + i], v.y);
    Store(&rows_[2][kLanes + i], v.z);
  }

  void Close() {
    Set(-kLanes, (*this)[N - kLanes]);
    Set(N, (*this)[0]);
  }

 private:
  alignas(Lanes) double rows_[3][N + 2 * kLanes] = {};
};

struct Magnet {
  Ring easy;
  Vec applied;
  double damping, exchange;

  Vec Field(const Ring& m, int i) const { return applied + exchange * m.Neighbours(i) + Dot(m[i], easy[i]) * easy[i]; }

  // Minus the torque.
  Vec Drag(const Ring& m, int i) const {
    const Vec precession = Cross(m[i], Field(m, i));
    return precession + damping * Cross(m[i], precession);
  }
};

struct Step {
  Ring m, middle;
  Lanes inverse_length[N / kLanes];
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto m0 = bench.Input<double>("m");
  const auto easy = bench.Input<double>("easy");
  const auto applied = bench.Input<double>("applied");
  const Ring target(bench.Input<double>("target"));
  const double damping = bench.Input<double>("damping")[0];
  const double exchange = bench.Input<double>("exchange")[0];
  const double dt = bench.Input<double>("dt")[0];
  const int steps = bench.Input<int>("steps")[0];
  auto* value = bench.Output<double>("value");
  auto* grad_easy = bench.Output<double>("grad_easy", {N, 3});
  auto* grad_applied = bench.Output<double>("grad_applied", {3});
  auto* grad_damping = bench.Output<double>("grad_damping");
  std::vector<Step> tape(steps + 1);

  return bench.Run([&, dt]() __attribute__((flatten)) {
    const Magnet magnet = {
        Ring(easy), {applied[0] - Lanes{}, applied[1] - Lanes{}, applied[2] - Lanes{}}, damping, exchange};
    tape[0].m = Ring(m0);
    for (int t = 0; t < steps; ++t) {
      Step& now = tape[t];
      Ring& next = tape[t + 1].m;
      for (int i = 0; i < N; i += kLanes) now.middle.Set(i, now.m[i] - dt / 2 * magnet.Drag(now.m, i));
      now.middle.Close();
      for (int i = 0; i < N; i += kLanes) {
        const Vec moved = now.m[i] - dt * magnet.Drag(now.middle, i);
        const Lanes inverse = now.inverse_length[i / kLanes] = 1 / Sqrt(Dot(moved, moved));
        next.Set(i, inverse * moved);
      }
      next.Close();
    }
    Ring dm;
    Lanes total = {};
    for (int i = 0; i < N; i += kLanes) {
      const Vec miss = tape[steps].m[i] - target[i];
      total += Dot(miss, miss);
      dm.Set(i, 2. / (3 * N) * miss);
    }
    *value = Sum(total) / (3 * N);

    Ring deasy;
    Vec dapplied = {};
    Lanes ddamping = {};
    // Returns the adjoint of the moments at i, bar the part from their neighbours, which the next pass takes from dh.
    auto back = [&](const Ring& ring, int i, const Vec& ddrag, Ring& dh) {
      const Vec m = ring[i];
      const Vec axis = magnet.easy[i];
      const Vec field = magnet.Field(ring, i);
      const Vec precession = Cross(m, field);
      const Vec turned = Cross(ddrag, m);
      const Vec dprecession = ddrag + magnet.damping * turned;
      const Vec dfield = Cross(dprecession, m);
      const Lanes along = Dot(axis, dfield);
      ddamping += Dot(turned, precession);
      dapplied = dapplied + dfield;
      deasy.Set(i, deasy[i] + Dot(m, axis) * dfield + along * m);
      dh.Set(i, dfield);
      return Cross(field, dprecession) + magnet.damping * Cross(precession, ddrag) + along * axis;
    };
    Ring dmiddle;
    Ring dfield;
    Ring dfield_middle;
    for (int t = steps - 1; t >= 0; --t) {
      const Step& now = tape[t];
      const Ring& next = tape[t + 1].m;
      for (int i = 0; i < N; i += kLanes) {
        const Vec dnext = dm[i] + magnet.exchange * dfield.Neighbours(i);
        const Vec dmoved = now.inverse_length[i / kLanes] * (dnext - Dot(dnext, next[i]) * next[i]);
        dm.Set(i, dmoved);
        dmiddle.Set(i, back(now.middle, i, -dt * dmoved, dfield_middle));
      }
      dfield_middle.Close();
      for (int i = 0; i < N; i += kLanes) {
        const Vec whole = dmiddle[i] + magnet.exchange * dfield_middle.Neighbours(i);
        dm.Set(i, dm[i] + whole + back(now.m, i, -dt / 2 * whole, dfield));
      }
      dfield.Close();
    }
    for (int i = 0; i < 3 * N; ++i) grad_easy[i] = deasy.at(i / 3, i % 3);
    grad_applied[0] = Sum(dapplied.x);
    grad_applied[1] = Sum(dapplied.y);
    grad_applied[2] = Sum(dapplied.z);
    *grad_damping = Sum(ddamping);
  });
}
