// One ray per lane, in the order of the picture. The tape has each shape's term of the smooth minimum.
#include "benchmarks/harness/hand.h"

#include "benchmarks/harness/batch.h"

namespace {

using L = Pack<float, 1>;
constexpr int kSpheres = 5;

// Where each result starts among the sums.
constexpr int kValue = 0;
constexpr int kBlend = 1;
constexpr int kEye = 2;
constexpr int kRadii = kEye + 3;
constexpr int kCentres = kRadii + kSpheres;
constexpr int kSums = kCentres + 3 * kSpheres;

struct Step {
  L::Mask live;
  L t, d, sum, weighted_gaps, ground, term[kSpheres], per_length[kSpheres];
};

}  // namespace

int main(int argc, char** argv) {
  Bench bench(argc, argv);
  const auto directions = bench.Input<float>("directions");
  const auto eye = bench.Input<float>("eye");
  const auto centres = bench.Input<float>("centres");
  const auto radii = bench.Input<float>("radii");
  const float blend = bench.Input<float>("blend")[0];
  const float far = bench.Input<float>("far")[0];
  const float tolerance = bench.Input<float>("tolerance")[0];
  const int count = directions.size() / 3;
  auto* value = bench.Output<float>("value");
  auto* grad_directions = bench.Output<float>("grad_directions", {count, 3});
  auto* grad_eye = bench.Output<float>("grad_eye", {3});
  auto* grad_centres = bench.Output<float>("grad_centres", {kSpheres, 3});
  auto* grad_radii = bench.Output<float>("grad_radii", {kSpheres});
  auto* grad_blend = bench.Output<float>("grad_blend");
  Team team;

  auto trace = [&](Block<L> block, L* sums) {
    const L direction[3] = {block.Load(directions.data(), 3), block.Load(&directions[1], 3),
                            block.Load(&directions[2], 3)};
    const float sharpness = -1 / blend;
    L t = 0;
    L occlusion = 0;
    Tape<Step> tape;
    for (L::Mask live = t < far; tape.size() < 100 && Any(live);) {
      Step& step = tape.Push();
      const L point[3] = {eye[0] + t * direction[0], eye[1] + t * direction[1], eye[2] + t * direction[2]};
      step.ground = Exp(sharpness * point[1]);
      L sum = step.ground;
      L weighted_gaps = sum * point[1];
      UNROLL for (int s = 0; s < kSpheres; ++s) {
        const L x = point[0] - centres[3 * s];
        const L y = point[1] - centres[3 * s + 1];
        const L z = point[2] - centres[3 * s + 2];
        const L squared = x * x + y * y + z * z;
        const L per_length = Rsqrt(squared);
        const L gap = squared * per_length - radii[s];
        const L term = Exp(sharpness * gap);
        sum += term;
        weighted_gaps += term * gap;
        step.term[s] = term;
        step.per_length[s] = per_length;
      }
      const L d = Where(live, -blend * Log(sum), 0);
      step.live = live;
      step.t = t;
      step.d = d;
      step.sum = sum;
      step.weighted_gaps = weighted_gaps;
      t += d;
      occlusion += d * d / (d * d + 1e-6f);
      live = (d > tolerance) & (t < far);
    }

    const L near = Max(1 - t * (1 / far), 0);
    const L light = Exp(-0.3f * occlusion);
    const L docclusion = -0.3f * near * near * light;
    L dt = -2 / far * near * light;
    L ddirection[3] = {};
    L parts[kSums] = {near * near * light};
    for (int n = tape.size() - 1; n >= 0; --n) {
      const Step& step = tape[n];
      const L soft = step.d * step.d + 1e-6f;
      const L dd = Where(step.live, dt + docclusion * 2e-6f * step.d / (soft * soft), 0);
      const L share = dd / step.sum;
      L point[3];
      L dpoint[3] = {0, share * step.ground, 0};
      UNROLL for (int i = 0; i < 3; ++i) point[i] = eye[i] + step.t * direction[i];
      UNROLL for (int s = 0; s < kSpheres; ++s) {
        const L dgap = share * step.term[s];
        const L scale = dgap * step.per_length[s];
        parts[kRadii + s] -= dgap;
        UNROLL for (int i = 0; i < 3; ++i) {
          const L offset = point[i] - centres[3 * s + i];
          dpoint[i] += scale * offset;
          parts[kCentres + 3 * s + i] -= scale * offset;
        }
      }
      parts[kBlend] += sharpness * (share * step.weighted_gaps - dd * step.d);
      UNROLL for (int i = 0; i < 3; ++i) {
        parts[kEye + i] += dpoint[i];
        ddirection[i] += step.t * dpoint[i];
        dt += direction[i] * dpoint[i];
      }
    }
    UNROLL for (int i = 0; i < 3; ++i) block.Store(ddirection[i], grad_directions + i, 3);
    UNROLL for (int k = 0; k < kSums; ++k) block.Add(parts[k], sums[k]);
  };

  return bench.Run([&] {
    const auto totals = team.Sum<L, kSums>(count, trace);
    *value = totals[kValue];
    *grad_blend = totals[kBlend];
    std::copy_n(&totals[kEye], 3, grad_eye);
    std::copy_n(&totals[kRadii], kSpheres, grad_radii);
    std::copy_n(&totals[kCentres], 3 * kSpheres, grad_centres);
  });
}
