// All of loopgrad's public API, but for the opt-in loopgrad/eigen.h and loopgrad/mpi.h. Include only these, as the
// headers below may move. Nothing in loopgrad::internal is public.

#ifndef LOOPGRAD_LOOPGRAD_H_
#define LOOPGRAD_LOOPGRAD_H_

// IWYU pragma: begin_exports
#include "loopgrad/core.h"
#include "loopgrad/replicas/replicas.h"
#include "loopgrad/solvers/adam.h"
#include "loopgrad/solvers/interpolate.h"
#include "loopgrad/solvers/linear.h"
#include "loopgrad/solvers/minimize.h"
#include "loopgrad/solvers/ode.h"
#include "loopgrad/solvers/roots.h"
#include "loopgrad/solvers/solution.h"
// IWYU pragma: end_exports

#endif  // LOOPGRAD_LOOPGRAD_H_
