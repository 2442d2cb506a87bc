// SUNDIALS' CVODES with forward sensitivities and Jacobians by hand, on the problems of sweep.h.

#if __has_include(<cvodes/cvodes.h>)

#include <cvodes/cvodes.h>
#include <nvector/nvector_serial.h>
#include <sunlinsol/sunlinsol_dense.h>
#include <sunnonlinsol/sunnonlinsol_fixedpoint.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "benchmarks/odes/sweep.h"

namespace loopgrad::benchmarks {
namespace {

struct PreyModel {
  static constexpr int kStates = 2;
  static constexpr int kParameters = 4;

  static std::array<double, 2> Slope(const double* p, const double* y) {
    return {p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]};
  }
  // Each holds the columns of a Jacobian.
  static std::array<double, 4> ByState(const double* p, const double* y) {
    return {p[0] - p[1] * y[1], p[3] * y[1], -p[1] * y[0], p[3] * y[0] - p[2]};
  }
  static std::array<double, 8> ByParameter(const double* y) {
    return {y[0], 0, -y[0] * y[1], 0, 0, -y[1], 0, y[0] * y[1]};
  }
};

struct RobertsonModel {
  static constexpr int kStates = 3;
  static constexpr int kParameters = 3;

  static std::array<double, 3> Slope(const double* p, const double* y) {
    const double first = p[2] * y[1] * y[2] - p[0] * y[0];
    const double last = p[1] * y[1] * y[1];
    return {first, -first - last, last};
  }
  static std::array<double, 9> ByState(const double* p, const double* y) {
    return {-p[0], p[0], 0, p[2] * y[2], -p[2] * y[2] - 2 * p[1] * y[1], 2 * p[1] * y[1], p[2] * y[1], -p[2] * y[1], 0};
  }
  static std::array<double, 9> ByParameter(const double* y) {
    return {-y[0], y[0], 0, 0, -y[1] * y[1], y[1] * y[1], y[1] * y[2], -y[1] * y[2], 0};
  }
};

struct Variant {
  const char* name;
  int method;
  int corrector;
  bool uses_newton;
  // Whether the steps follow the error of the sensitivities too.
  bool controls_sensitivities;
};

// Set up once, and started again for each solve. It lives until the process ends.
template <typename Model>
class Cvodes {
 public:
  Cvodes(const Problem& problem, const Variant& variant, double tolerance) : problem_(problem), variant_(variant) {
    SUNContext context = nullptr;
    SUNContext_Create(nullptr, &context);
    y_ = N_VNew_Serial(Model::kStates, context);
    sensitivities_ = N_VCloneVectorArray(Model::kParameters, y_);
    Rewind();
    memory_ = CVodeCreate(variant.method, context);
    CVodeInit(memory_, Slope, 0, y_);
    CVodeSetErrFile(memory_, nullptr);
    CVodeSetUserData(memory_, problem_.parameters.data());
    CVodeSStolerances(memory_, tolerance, tolerance * problem.smallest_state);
    CVodeSetMaxNumSteps(memory_, 100'000);
    if (variant.uses_newton) {
      SUNMatrix matrix = SUNDenseMatrix(Model::kStates, Model::kStates, context);
      CVodeSetLinearSolver(memory_, SUNLinSol_Dense(y_, matrix, context), matrix);
      CVodeSetJacFn(memory_, Jacobian);
    } else {
      CVodeSetNonlinearSolver(memory_, SUNNonlinSol_FixedPoint(y_, 0, context));
    }
    CVodeSensInit(memory_, Model::kParameters, variant.corrector, SensitivitySlopes, sensitivities_);
    if (!variant.uses_newton)
      CVodeSetNonlinearSolverSensStg(memory_, SUNNonlinSol_FixedPointSens(Model::kParameters, y_, 0, context));
    CVodeSetSensParams(memory_, nullptr, problem_.parameters.data(), nullptr);
    CVodeSensEEtolerances(memory_);
    CVodeSetSensErrCon(memory_, variant.controls_sensitivities);
  }

  std::vector<double> Solve() {
    Rewind();
    CVodeReInit(memory_, 0, y_);
    CVodeSensReInit(memory_, variant_.corrector, sensitivities_);
    std::vector<double> results(1 + Model::kParameters);
    for (double time : problem_.times) {
      if (time > 0 &&
          (CVode(memory_, time, y_, &time, CV_NORMAL) < 0 || CVodeGetSens(memory_, &time, sensitivities_) < 0))
        return {NAN};
      for (int i = 0; i < Model::kStates; ++i) {
        const double weighted = problem_.weights[i] * problem_.weights[i] * NV_Ith_S(y_, i);
        results[0] += weighted * NV_Ith_S(y_, i);
        for (int k = 0; k < Model::kParameters; ++k) results[1 + k] += 2 * weighted * NV_Ith_S(sensitivities_[k], i);
      }
    }
    return results;
  }

 private:
  void Rewind() {
    std::ranges::copy(problem_.start, NV_DATA_S(y_));
    for (int k = 0; k < Model::kParameters; ++k) N_VConst(0, sensitivities_[k]);
  }

  static int Slope(double /*t*/, N_Vector y, N_Vector slope, void* p) {
    std::ranges::copy(Model::Slope(static_cast<double*>(p), NV_DATA_S(y)), NV_DATA_S(slope));
    return 0;
  }

  static int Jacobian(double /*t*/, N_Vector y, N_Vector /*slope*/, SUNMatrix matrix, void* p, N_Vector /*spare*/,
                      N_Vector /*second_spare*/, N_Vector /*third_spare*/) {
    std::ranges::copy(Model::ByState(static_cast<double*>(p), NV_DATA_S(y)), SM_DATA_D(matrix));
    return 0;
  }

  static int SensitivitySlopes(int /*count*/, double /*t*/, N_Vector y, N_Vector /*slope*/, N_Vector* sensitivities,
                               N_Vector* slopes, void* p, N_Vector /*spare*/, N_Vector /*second_spare*/) {
    const auto by_state = Model::ByState(static_cast<double*>(p), NV_DATA_S(y));
    const auto by_parameter = Model::ByParameter(NV_DATA_S(y));
    for (int k = 0; k < Model::kParameters; ++k) {
      for (int i = 0; i < Model::kStates; ++i) {
        double sum = by_parameter[k * Model::kStates + i];
        for (int j = 0; j < Model::kStates; ++j)
          sum += by_state[j * Model::kStates + i] * NV_Ith_S(sensitivities[k], j);
        NV_Ith_S(slopes[k], i) = sum;
      }
    }
    return 0;
  }

  Problem problem_;
  Variant variant_;
  N_Vector y_;
  N_Vector* sensitivities_;
  void* memory_;
};

template <typename Model>
void SweepCvodes(const Problem& problem, const std::vector<Variant>& variants) {
  for (const Variant& variant : variants) {
    Sweep(problem, variant.name, [&](double tolerance) -> Solver {
      return [solver = std::make_shared<Cvodes<Model>>(problem, variant, tolerance)] { return solver->Solve(); };
    });
  }
}

}  // namespace
}  // namespace loopgrad::benchmarks

int main() {
  namespace benchmarks = loopgrad::benchmarks;
  benchmarks::SweepCvodes<benchmarks::PreyModel>(benchmarks::PredatorsAndPrey(),
                                                 {{"adams+controlled", CV_ADAMS, CV_STAGGERED, false, true},
                                                  {"adams", CV_ADAMS, CV_STAGGERED, false, false},
                                                  {"adams+newton", CV_ADAMS, CV_SIMULTANEOUS, true, true}});
  benchmarks::SweepCvodes<benchmarks::RobertsonModel>(benchmarks::Robertson(),
                                                      {{"bdf+controlled", CV_BDF, CV_STAGGERED, true, true},
                                                       {"bdf", CV_BDF, CV_STAGGERED, true, false},
                                                       {"bdf+simultaneous", CV_BDF, CV_SIMULTANEOUS, true, true}});
}

#endif  // __has_include(<cvodes/cvodes.h>)
