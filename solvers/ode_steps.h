// One step of each method, on a state that is a vector.

#ifndef LOOPGRAD_SOLVERS_ODE_STEPS_H_
#define LOOPGRAD_SOLVERS_ODE_STEPS_H_

#include <array>

#include "loopgrad/solvers/ode.h"

namespace loopgrad::internal::solvers {

struct OdeStep {
  Tensor y;
  Tensor slope;
  // An estimate, of one order less than the method.
  Tensor error;
  // At the share s of the step the state is (1 - s) y0 + s y + s (1 - s) (bends[0] + s (bends[1] + (1 - s) bends[2])).
  std::array<Tensor, 3> bends;
};

// From `y` at `t`, where `f` is `slope`, over `h`.
OdeStep DormandPrinceStep(const OdeFunction& f, const Tensor& t, const Tensor& y, const Tensor& slope, const Tensor& h);
OdeStep RodasStep(const OdeFunction& f, const Tensor& t, const Tensor& y, const Tensor& slope, const Tensor& h);

}  // namespace loopgrad::internal::solvers

#endif  // LOOPGRAD_SOLVERS_ODE_STEPS_H_
