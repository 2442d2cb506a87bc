#include "loopgrad/solvers/ode_steps.h"

#include <limits>
#include <vector>

#include "loopgrad/solvers/support.h"

namespace loopgrad::internal::solvers {
namespace {

using Weights = std::vector<double>;

// The sum of the first of `stages`, each times its weight.
Tensor Combined(const Weights& weights, const std::vector<Tensor>& stages) {
  Tensor sum;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] != 0) sum = sum.defined() ? sum + weights[i] * stages[i] : weights[i] * stages[i];
  }
  return sum;
}

// A slope such as a square root's has no derivative at zero. Without that term, short steps get past the place.
Tensor FiniteOrZero(const Tensor& x) { return Where(IsFinite(x), x, 0); }

}  // namespace

// Dormand and Prince (1980), with the dense output in Hairer, Norsett and Wanner, "Solving Ordinary Differential
// Equations I", II.6. The last stage is the slope at the end.
OdeStep DormandPrinceStep(const OdeFunction& f, const Tensor& t, const Tensor& y, const Tensor& slope,
                          const Tensor& h) {
  const Weights times = {1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1};
  const Weights states[] = {{1.0 / 5},
                            {3.0 / 40, 9.0 / 40},
                            {44.0 / 45, -56.0 / 15, 32.0 / 9},
                            {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
                            {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
                            {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84}};
  const Weights error = {71.0 / 57600, 0, -71.0 / 16695, 71.0 / 1920, -17253.0 / 339200, 22.0 / 525, -1.0 / 40};
  const Weights bend = {-12715105075.0 / 11282082432,  0,
                        87487479700.0 / 32700410799,   -10690763975.0 / 1880347072,
                        701980252875.0 / 199316789632, -1453857185.0 / 822651844,
                        69997945.0 / 29380423};
  std::vector<Tensor> slopes = {slope};
  Tensor next;
  for (size_t i = 0; i < times.size(); ++i) {
    next = y + h * Combined(states[i], slopes);
    slopes.push_back(f(t + times[i] * h, next));
  }
  const Tensor first_bend = h * slope - (next - y);
  return {next,
          slopes.back(),
          h * Combined(error, slopes),
          {first_bend, next - y - h * slopes.back() - first_bend, h * Combined(bend, slopes)}};
}

// Hairer and Wanner, "Solving Ordinary Differential Equations II", IV.7. Each stage solves a system of one matrix, and
// the last is the error of the state before it.
OdeStep RodasStep(const OdeFunction& f, const Tensor& t, const Tensor& y, const Tensor& slope, const Tensor& h) {
  constexpr double kGamma = 0.25;
  const Weights times = {0.386, 0.21, 0.63, 1, 1};
  const Weights drifts = {-0.1043, 0.1035, -0.0362, 0, 0};
  const Weights states[] = {{1.544},
                            {0.9466785280815826, 0.2557011698983284},
                            {3.314825187068521, 2.896124015972201, 0.9986419139977817},
                            {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950},
                            {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1}};
  const Weights couplings[] = {
      {-5.6688},
      {-2.430093356833875, -0.2063599157091915},
      {-0.1073529058151375, -9.594562251023355, -20.47028614809616},
      {7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160},
      {8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054}};
  const Weights first_bend = {10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823,
                              1.025137723295662};
  const Weights second_bend = {-0.6762803392801253, 6.087714651678606, 16.43084320892478, 24.76722511418386,
                               -6.594389125716872};

  const Tensor rate = 1 / h;
  const Tensor drift =
      h * FiniteOrZero(std::get<1>(Jvp([&](const Tensor& time) { return f(time, y); })(t, OnesLike(t))));
  const Tensor jacobian = FiniteOrZero(JacobianAt([&](const Tensor& state) { return f(t, state); }, y));
  const Tensor inverse = InverseOrNan(rate / kGamma * Eye(Size(y), y.dtype()) - jacobian);
  std::vector<Tensor> stages = {MatMul(inverse, slope + kGamma * drift)};
  Tensor state;
  for (size_t i = 0; i < times.size(); ++i) {
    state = y + Combined(states[i], stages);
    const Tensor side = f(t + times[i] * h, state) + rate * Combined(couplings[i], stages);
    stages.push_back(MatMul(inverse, drifts[i] == 0 ? side : side + drifts[i] * drift));
  }
  const Tensor next = state + stages.back();
  // Near such a place the Jacobian holds only for states of the same size, and would damp the error estimate too.
  const Tensor has_outgrown = y != 0 && Abs(next) > 1000 * Abs(y) && Abs(Diagonal(jacobian)) > rate;
  return {next,
          f(t + h, next),
          Where(has_outgrown, std::numeric_limits<double>::infinity(), stages.back()),
          {Combined(first_bend, stages), Combined(second_bend, stages), ZerosLike(y)}};
}

}  // namespace loopgrad::internal::solvers
