// Runs the examples that differentiate numerical solvers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <string>

namespace {

using testing::HasSubstr;

std::string OutputOf(const char* program) {
  std::FILE* pipe = popen(program, "r");
  if (pipe == nullptr) return "";
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  EXPECT_EQ(pclose(pipe), 0);
  return output;
}

TEST(OdeFit, RecoversTheParametersOfTheExactSolution) {
  EXPECT_THAT(OutputOf("examples/ode_fit"), HasSubstr("stiffness 4.00000, damping 0.30000\n"));
}

// The figures are those of R's nls with SSfol.
TEST(Theophylline, AgreesWithRForTheFirstSubject) {
  const std::string plot = testing::TempDir() + "/plot.svg";
  EXPECT_THAT(OutputOf(("examples/theophylline " + plot).c_str()),
              HasSubstr("1  -2.9196 (0.1709)   0.5752 (0.1728)  -3.9159 (0.1273)"));
  EXPECT_THAT(OutputOf(("cat " + plot).c_str()), HasSubstr("subject 12"));
}

// The figures are from Sinkhorn's scaling of the matrix in NumPy, and from central differences of that.
TEST(Sinkhorn, GivesOneGradientInBothWays) {
  const std::string figures = "cost 0.1534606, gradient -0.1838184 -0.1637134 -0.1691349";
  const std::string output = OutputOf("examples/sinkhorn");
  EXPECT_THAT(output, HasSubstr("through its steps: " + figures));
  EXPECT_THAT(output, HasSubstr("as a fixed point: " + figures + ", 0 bytes"));
}

}  // namespace
