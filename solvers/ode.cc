#include "loopgrad/solvers/ode.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>
#include <vector>

#include "loopgrad/solvers/ode_steps.h"
#include "loopgrad/solvers/roots.h"
#include "loopgrad/solvers/support.h"

namespace loopgrad {
namespace {

using namespace internal::solvers;  // NOLINT(google-build-using-namespace)

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Where a solve is.
struct Progress {
  Tensor t;
  Tensor y;
  Tensor slope;
  Tensor next_width;
  // Of the step that ended at `t`.
  Tensor width;
  Tensor y_before;
  std::array<Tensor, 3> bends;
  Tensor event_value;
  Tensor jumps_made;
  Tensor steps;
  Tensor status;

  std::vector<Tensor> ToList() const {
    return {t,        y,        slope,       next_width, width, y_before, bends[0],
            bends[1], bends[2], event_value, jumps_made, steps, status};
  }

  // After an error the list may be short.
  static Progress Of(std::vector<Tensor> list) {
    list.resize(13, Tensor(list[0]));
    return {list[0], list[1],  list[2],  list[3], list[4], list[5], {list[6], list[7], list[8]},
            list[9], list[10], list[11], list[12]};
  }

  // At a time within the last step.
  Tensor StateAt(const Tensor& time) const {
    const Tensor left = (t - time) / width;
    const Tensor done = 1 - left;
    return y + left * (y_before - y + done * (bends[0] + done * (bends[1] + left * bends[2])));
  }
};

class Integrator {
 public:
  Integrator(const OdeFunction& f, const Tensor& start, const Tensor& times, const OdeOptions& options)
      : f_(f), options_(options), shape_(Dimensions(start)), end_(times[-1]), epsilon_(EpsilonOf(start)) {
    if (options.jump_times.defined())
      jump_times_ = Concatenate({Flat(options.jump_times), Full({1}, NumberLike(kInfinity, times))});
  }

  Progress Start(const Tensor& times, const Tensor& y) const {
    Tensor is_in_order = All(IsFinite(times)) && IsAscending(times);
    if (jump_times_.defined()) is_in_order = is_in_order && IsAscending(jump_times_);
    const Tensor jumps_before = jump_times_.defined() ? Sum(Cast(jump_times_ < times[0], kInt32)) : Constant(0);
    Progress progress = Restart(times[0], y, jumps_before, Constant(0));
    progress.status = Where(is_in_order, progress.status, SolverStatus::kBadInput);
    return progress;
  }

  // Goes on until a step has passed `time`, and the jumps up to there are made.
  Progress Reach(const Tensor& time, const Progress& from) const {
    const auto goes_on = [&](const std::vector<Tensor>& list) {
      const Progress p = Progress::Of(list);
      return p.status == SolverStatus::kSolved &&
             (jump_times_.defined() ? p.t < time || NextJump(p) <= time : p.t < time);
    };
    const auto advance = [&](const std::vector<Tensor>& list) {
      const Progress p = Progress::Of(list);
      if (!jump_times_.defined()) return TryStep(p).ToList();
      return If(NextJump(p) <= p.t, [&] { return Jump(p).ToList(); }, [&] { return TryStep(p).ToList(); });
    };
    return Progress::Of(While(goes_on, advance, from.ToList(), {.name = "steps"}));
  }

  // The time in the last step at which the event happened, or else the end of that step.
  Tensor EndTime(const Progress& p) const {
    Tensor reached = Where(p.status == SolverStatus::kSolved, end_, p.t);
    if (!options_.event) return reached;
    const auto locate = [&] {
      const Solution root = FindRoot([&](const Tensor& time) { return EventAt(time, p.StateAt(time)); },
                                     Bracket{p.t - p.width, p.t}, {.returns_status = true});
      return root.x;
    };
    return If(p.status == SolverStatus::kEvent, locate, [&] { return reached; });
  }

  Tensor Shaped(const Tensor& y) const { return Reshape(y, shape_); }

 private:
  static Tensor IsAscending(const Tensor& times) { return All(times[Slice(kOpen, -1)] <= times[Slice(1, kOpen)]); }

  Tensor NextJump(const Progress& p) const { return Take(jump_times_, p.jumps_made); }
  Tensor SlopeAt(const Tensor& t, const Tensor& y) const { return ShapedLike(f_(t, Shaped(y)), y); }
  Tensor EventAt(const Tensor& t, const Tensor& y) const {
    return options_.event ? Reshape(options_.event(t, Shaped(y)), {}) : ZerosLike(t);
  }

  // The root mean square of `change`, in tolerances at the state `size`. No tolerance is below the rounding.
  Tensor InTolerances(const Tensor& change, const Tensor& size) const {
    const double relative = std::max(options_.relative_tolerance, 16 * epsilon_);
    return StopGradient(Sqrt(Mean(Square(Xdivy(change, options_.absolute_tolerance + relative * Abs(size))))));
  }

  // The factor by which a step must change for its `error` to become 1.
  Tensor Growth(const Tensor& error) const {
    return options_.method == OdeMethod::kStiff ? Rsqrt(Sqrt(error)) : Exp(-0.2 * Log(error));
  }

  // Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I", II.4.
  Tensor FirstWidth(const Tensor& t, const Tensor& y, const Tensor& slope) const {
    const Tensor size = InTolerances(y, y);
    const Tensor speed = InTolerances(slope, y);
    const Tensor trial = StopGradient(
        Minimum(Where(size > 1e-5 && speed > 1e-5 && IsFinite(speed), 0.01 * size / speed, 1e-6), end_ - t));
    const Tensor bend = InTolerances(SlopeAt(t + trial, y + trial * slope) - slope, y) / trial;
    const Tensor width = Minimum(100 * trial, Growth(100 * Maximum(speed, bend)));
    return StopGradient(Maximum(Where(width > 0, width, trial), 64 * epsilon_ * Abs(t)));
  }

  // With a last step along the slope, which gives an output at `t` its derivative by its time.
  Progress Restart(const Tensor& t, const Tensor& y, const Tensor& jumps_made, const Tensor& steps) const {
    const Tensor slope = SlopeAt(t, y);
    const Tensor event_value = StopGradient(EventAt(t, y));
    const Tensor is_finite = All(IsFinite(y)) && All(IsFinite(slope)) && !IsNan(event_value);
    const Tensor zeros = ZerosLike(y);
    return {t,
            y,
            slope,
            FirstWidth(t, y, slope),
            OnesLike(t),
            y - slope,
            {zeros, zeros, zeros},
            event_value,
            jumps_made,
            steps,
            Where(is_finite, SolverStatus::kSolved, SolverStatus::kNotFinite)};
  }

  Progress Jump(const Progress& p) const {
    // The two times are equal, but may have different derivatives.
    const Tensor t = NextJump(p);
    const Tensor before = p.y + (t - p.t) * p.slope;
    const Tensor y = options_.jump ? ShapedLike(options_.jump(p.jumps_made, Shaped(before)), before) : before;
    return Restart(t, y, p.jumps_made + 1, p.steps);
  }

  Progress TryStep(const Progress& p) const {
    const Tensor stop = jump_times_.defined() ? Minimum(NextJump(p), end_) : end_;
    const Tensor wanted = Minimum(p.next_width, options_.maximum_step);
    // A step is stretched a little rather than leave a sliver.
    const Tensor is_last = p.t + 1.01 * wanted >= stop;
    const Tensor width = Where(is_last, stop - p.t, wanted);
    const Tensor t = Where(is_last, stop, p.t + width);
    // A slope that changes at a jump is taken from just before it.
    const OdeFunction slope_at = [&](const Tensor& time, const Tensor& y) {
      return SlopeAt(jump_times_.defined() ? Minimum(time, NextAfter(NextJump(p), -kInfinity)) : time, y);
    };
    const OdeStep step =
        (options_.method == OdeMethod::kStiff ? RodasStep : DormandPrinceStep)(slope_at, p.t, p.y, p.slope, width);
    const Tensor error = InTolerances(step.error, Maximum(Abs(p.y), Abs(step.y)));
    const Tensor event_value = StopGradient(EventAt(t, step.y));
    const Tensor is_finite =
        IsFinite(error) && All(IsFinite(step.y)) && All(IsFinite(step.slope)) && !IsNan(event_value);
    const Tensor is_accepted = is_finite && error <= 1;
    const Tensor next_width = StopGradient(width * Where(is_finite, Clip(0.9 * Growth(error), 0.2, 6), 0.2));

    Tensor status = Where(p.steps + 1 >= options_.maximum_steps && !(is_accepted && t >= end_),
                          SolverStatus::kTooManySteps, SolverStatus::kSolved);
    const Tensor has_vanished = !(is_accepted && is_last) && !(next_width > 4 * epsilon_ * Abs(p.t));
    status = Where(has_vanished, Where(is_finite, SolverStatus::kStalled, SolverStatus::kNotFinite), status);
    if (options_.event)
      status = Where(is_accepted && p.event_value != 0 && Sign(event_value) != Sign(p.event_value),
                     SolverStatus::kEvent, status);
    // The loop never ends well on a rejected step, so what describes the last step need not be kept from one.
    const auto kept = [&](const Tensor& next, const Tensor& old) { return Where(is_accepted, next, old); };
    return {kept(t, p.t), kept(step.y, p.y), kept(step.slope, p.slope),        next_width,   width,
            p.y,          step.bends,        kept(event_value, p.event_value), p.jumps_made, p.steps + 1,
            status};
  }

  const OdeFunction& f_;
  const OdeOptions& options_;
  Tensor shape_;
  Tensor end_;
  double epsilon_;
  // With infinity after them. Undefined if there are none.
  Tensor jump_times_;
};

}  // namespace

OdeSolution OdeSolve(const OdeFunction& f, const Operand& start, const Tensor& times, const OdeOptions& options) {
  const Tensor first = Cast(RealFloats(start), times.dtype());
  const Integrator integrator(f, first, times, options);
  const auto observe = [&](const Tensor& time, const std::vector<Tensor>& list) {
    const Progress p = integrator.Reach(time, Progress::Of(list));
    const Tensor state = Where(p.status > SolverStatus::kEvent, std::numeric_limits<double>::quiet_NaN(),
                               p.StateAt(options.event ? Minimum(time, p.t) : time));
    return std::pair(p.ToList(), state);
  };
  auto [list, states] = Scan(observe, times, integrator.Start(times, Flat(first)).ToList(), {.name = "ode"});
  const Progress last = Progress::Of(list);
  const Tensor end_time = integrator.EndTime(last);
  const Tensor end_state = Where(last.status <= SolverStatus::kEvent, last.StateAt(end_time), last.y);
  if (options.event)
    states = Where(last.status == SolverStatus::kEvent && ExpandDims(times, 1) > end_time, end_state, states);
  std::vector<Tensor> results = {Reshape(states, Concatenate({Dimensions(times), Dimensions(first)})), end_time,
                                 integrator.Shaped(end_state)};
  if (!options.returns_status)
    results = Checked(results, last.status, "OdeSolve",
                      "its times must be finite and never fall, and nor may its jump times");
  return {results[0], results[1], results[2], last.status, last.steps};
}

}  // namespace loopgrad
