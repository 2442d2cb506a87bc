// Fits the course of a drug in the blood of twelve people, all at once. Each swallowed one dose, which passes from the
// gut to the blood at the rate ka, and leaves that at the rate ke.
//
// theophylline.csv is R's data set Theoph, from a study by Robert Upton, as published by Boeckmann, Sheiner and Beal,
// "NONMEM Users Guide: Part V" (1994). Doses are in mg/kg, times in hours, and concentrations in mg/L.
//
// usage: theophylline [WHERE_TO_PLOT.svg]

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/str_format.h"
#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

constexpr int kSubjects = 12;
constexpr int kSamples = 11;
constexpr int kCurvePoints = 101;
constexpr double kHours = 25;

// `logs` has the logarithms of ke, ka and the clearance. The state is the amount in the gut and that in the blood.
lg::Tensor Concentrations(const lg::Tensor& logs, const lg::Tensor& dose, const lg::Tensor& times) {
  const lg::Tensor ke = lg::Exp(logs[0]);
  const lg::Tensor ka = lg::Exp(logs[1]);
  const auto flows = [&](const lg::Tensor& /*t*/, const lg::Tensor& y) {
    return lg::Stack({-ka * y[0], ka * y[0] - ke * y[1]});
  };
  const lg::Tensor amounts = lg::OdeSolve(flows, lg::Stack({dose, 0.0}), times, {.relative_tolerance = 1e-9}).states;
  return amounts(lg::kAll, 1) * ke / lg::Exp(logs[2]);
}

// For one subject's rows of dose, time and concentration: the estimates, their standard errors, and the curve.
auto FitSubject(const lg::Tensor& rows) {
  const auto misfit = [&](const lg::Tensor& logs) {
    return Concentrations(logs, rows(0, 0), rows(lg::kAll, 1)) - rows(lg::kAll, 2);
  };
  const lg::Tensor best = lg::LeastSquares(misfit, lg::Constant<double>({-2.5, 0.5, -3}, {3}), {.tolerance = 1e-7}).x;
  const lg::Tensor jacobian = lg::Jacobian(misfit)(best);
  const lg::Tensor noise = lg::Sum(lg::Square(misfit(best))) / (kSamples - 3);
  const lg::Tensor covariance = noise * lg::Inverse(lg::MatMul(jacobian, jacobian, {.transpose_a = true}));
  return std::tuple(best, lg::Sqrt(lg::Diagonal(covariance)),
                    Concentrations(best, rows(0, 0), lg::LinSpace(0.0, kHours, kCurvePoints)));
}

double At(const lg::Tensor& matrix, int row, int column) { return *matrix(row, column).Item<double>(); }

// One panel for each subject, four to a row, with 7 pixels to an hour and 10 to a mg/L.
std::string Plot(const lg::Tensor& data, const lg::Tensor& curves) {
  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="900" height="520" font-family="sans-serif" font-size="11">)"
      R"(<rect width="900" height="520" fill="white"/><text x="30" y="18">Theophylline in mg/L against hours</text>)";
  for (int subject = 0; subject < kSubjects; ++subject) {
    absl::StrAppendFormat(
        &svg,
        R"svg(<g transform="translate(%d,%d)"><path d="M0,-120V0H175" fill="none" stroke="gray"/>)svg"
        R"(<text x="110" y="-110">subject %d</text><text x="-16" y="-116">12</text><text x="-10" y="12">0</text>)"
        R"(<text x="168" y="12">25</text><polyline fill="none" stroke="steelblue" points=")",
        30 + 215 * (subject % 4), 160 + 165 * (subject / 4), subject + 1);
    for (int i = 0; i < kCurvePoints; ++i)
      absl::StrAppendFormat(&svg, "%.1f,%.1f ", 7 * kHours * i / (kCurvePoints - 1), -10 * At(curves, subject, i));
    svg += "\"/>";
    for (int i = 0; i < kSamples; ++i)
      absl::StrAppendFormat(&svg, R"(<circle cx="%.1f" cy="%.1f" r="2"/>)", 7 * At(data[subject], i, 1),
                            -10 * At(data[subject], i, 2));
    svg += "</g>\n";
  }
  return svg + "</svg>\n";
}

absl::Status Fit(const std::string& plot_path) {
  const absl::StatusOr<lg::Tensor> table = lg::ReadCsv("examples/theophylline.csv", {"Dose", "Time", "conc"});
  if (!table.ok()) return table.status();
  const lg::Tensor data = lg::Reshape(*table, {kSubjects, kSamples, 3});
  const auto [estimates, errors, curves] = lg::Jit(lg::Vmap(FitSubject))(data);
  if (!estimates.ok()) return estimates.status();

  std::printf("subject  log ke (s.e.)     log ka (s.e.)    log clearance (s.e.)\n");
  for (int subject = 0; subject < kSubjects; ++subject) {
    std::printf("%7d", subject + 1);
    for (int i = 0; i < 3; ++i) std::printf("  %7.4f (%.4f)", At(estimates, subject, i), At(errors, subject, i));
    std::printf("\n");
  }
  if (!(std::ofstream(plot_path) << Plot(data, curves) << std::flush))
    return absl::UnavailableError("cannot write " + plot_path);
  std::printf("wrote %s\n", plot_path.c_str());
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  std::error_code no_temporary_folder;  // Then the file goes in the current one.
  const std::string fallback = std::filesystem::temp_directory_path(no_temporary_folder) / "theophylline.svg";
  const absl::Status status = Fit(argc > 1 ? argv[1] : fallback);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
