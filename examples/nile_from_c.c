// Fits the model of nile.cc from plain C. The gradient that nile.cc saves is compiled ahead of time, so this program
// links neither LLVM, nor Protocol Buffers, nor Abseil.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "examples/nile_gradient.h"

enum { kYears = 100, kSteps = 2000 };

static bool ReadFlow(const char* path, double* flow) {
  FILE* file = fopen(path, "r");
  if (file == NULL) return false;
  char line[64];
  int years = -1;  // The first line holds the columns' names.
  for (; years < kYears && fgets(line, sizeof line, file) != NULL; ++years) {
    if (years >= 0) flow[years] = strtod(line + sizeof "1871", NULL);
  }
  return fclose(file) == 0 && years == kYears;
}

int main(void) {
  double flow[kYears];
  if (!ReadFlow("examples/nile.csv", flow)) {
    fputs("cannot read examples/nile.csv; run this from the root of the project\n", stderr);
    return 1;
  }
  double log_variances[2] = {9, 9};
  for (int step = 0; step < kSteps; ++step) {
    double loss = 0;
    double gradient[2];
    const int status = nile_gradient(flow, log_variances, &loss, gradient);
    if (status != 0) {
      fprintf(stderr, "%s\n", nile_gradient_error(status));
      return 1;
    }
    for (int i = 0; i < 2; ++i) log_variances[i] -= 0.02 * gradient[i];
  }
  printf("variance of the observations: %.0f\n", exp(log_variances[0]));
  printf("variance of the level: %.0f\n", exp(log_variances[1]));
  return 0;
}
