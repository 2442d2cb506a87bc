// Ordinary differential equations, with steps that adapt.

#ifndef LOOPGRAD_SOLVERS_ODE_H_
#define LOOPGRAD_SOLVERS_ODE_H_

#include <cstdint>
#include <functional>
#include <limits>

#include "loopgrad/solvers/solution.h"

namespace loopgrad {

// The slope of the state `y` at the scalar time `t`, or some other function of the two.
using OdeFunction = std::function<Tensor(const Tensor& t, const Tensor& y)>;

enum class OdeMethod : uint8_t {
  kExplicit,  // Dormand and Prince's, of order 5.
  kStiff,     // The Rosenbrock method RODAS, of order 4, with Jacobians from forward mode.
};

struct OdeOptions {
  OdeMethod method = OdeMethod::kExplicit;
  // The error of a step is kept within `absolute_tolerance + relative_tolerance * |y|`, in the mean square.
  double relative_tolerance = 1e-6;
  double absolute_tolerance = 1e-9;
  // Bound it if the steps could pass over a short pulse, or if the state rests while its derivatives move.
  double maximum_step = std::numeric_limits<double>::infinity();
  // Rejected ones count too.
  int maximum_steps = 100'000;

  // An ascending vector of times at which the steps stop and start again, as the slope may change there. Infinity pads
  // it.
  Tensor jump_times;
  // The state after the jump at `jump_times[i]`, such as a dose, from that before. An output at that time comes after
  // it.
  std::function<Tensor(const Tensor& i, const Tensor& y)> jump;

  // The solve ends where this scalar first changes its sign, other than by a jump. Later outputs keep the state there.
  OdeFunction event;

  // Whether a failure only shows in the status, and in outputs that are NaN from there on. Otherwise it fails the run.
  bool returns_status = false;
};

struct OdeSolution {
  // The state at each of the times.
  Tensor states;
  // Where the solve ended, as at an event. Both have derivatives.
  Tensor end_time;
  Tensor end_state;
  // A SolverStatus.
  Tensor status;
  Tensor steps;
};

// Solves from the state `start` at the first of `times`, a vector that never falls. Outputs between steps are
// interpolated, so they cost no steps. Derivatives are those of the steps that were taken, with their sizes held.
OdeSolution OdeSolve(const OdeFunction& f, const Operand& start, const Tensor& times, const OdeOptions& options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_SOLVERS_ODE_H_
