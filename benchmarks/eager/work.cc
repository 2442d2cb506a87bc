// usage: work NAME COUNT
// One case of the eager benchmark, in a process of its own so that its peak memory can be told.

#include <cmath>
#include <cstdlib>
#include <map>
#include <string_view>

#include "benchmarks/eager/report.h"
#include "loopgrad/loopgrad.h"

namespace lg = loopgrad;

namespace {

double Number(const lg::Tensor& tensor) { return tensor.Item<double>().value_or(NAN); }

double Tensors(int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += Number(lg::Constant(1.0));
  return sum;
}

double Variables(int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += Number(lg::Variable("v", 1.0).Read());
  return sum;
}

double Additions(int count) {
  const lg::Tensor one = lg::Constant(1.0);
  lg::Tensor sum = one;
  for (int i = 0; i < count; ++i) sum += one;
  return Number(sum);
}

double Gradients(int count) {
  const lg::Tensor x = lg::Constant(3.0);
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    lg::GradientTape tape;
    tape.Watch(x);
    sum += Number(tape.Gradient(x * x, x));
  }
  return sum;
}

double DroppedSteps(int count) {
  const lg::Tensor x = lg::Constant(3.0);
  lg::GradientTape tape;
  tape.Watch(x);
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += Number(lg::Exp(x * x));
  return sum;
}

double Functions(int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    const lg::Tensor scale = lg::Constant(1.0 * i);
    sum += Number(lg::Jit([&](const lg::Tensor& x) { return scale * x + 1; })(2.0));
  }
  return sum;
}

const auto& TinyFunction() {
  static const auto kFunction = lg::Jit(lg::ValueAndGrad([](const lg::Tensor& x) { return x * x * x; }));
  return kFunction;
}

double JitCalls(int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += Number(std::get<1>(TinyFunction()(1.0 * i)));
  return sum;
}

double BufferCalls(int count) {
  const absl::StatusOr<lg::CompiledFunction> compiled = TinyFunction().Compile(0.0);
  if (!compiled.ok()) return NAN;
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    double value = 0;
    double slope = 0;
    sum += compiled->Run({1.0 * i}, {value, slope}).ok() ? slope : NAN;
  }
  return sum;
}

lg::Tensor Iterate(const lg::Tensor& w, int count) {
  const lg::Tensor c = lg::Constant(0.1);
  lg::Tensor y = lg::Constant(0.5);
  for (int i = 0; i < count; ++i) y = lg::Sin(y * w + c);
  return y;
}

double Chain(int count) { return Number(Iterate(lg::Constant(0.9), count)); }

double ChainGradient(int count) {
  const lg::Tensor w = lg::Constant(0.9);
  lg::GradientTape tape;
  tape.Watch(w);
  return Number(tape.Gradient(Iterate(w, count), w));
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, double (*)(int)> cases = {{"tensors", Tensors},
                                                             {"variables", Variables},
                                                             {"additions", Additions},
                                                             {"gradients", Gradients},
                                                             {"dropped_steps", DroppedSteps},
                                                             {"functions", Functions},
                                                             {"jit_calls", JitCalls},
                                                             {"buffer_calls", BufferCalls},
                                                             {"chain", Chain},
                                                             {"chain_gradient", ChainGradient}};
  const auto found = argc == 3 ? cases.find(argv[1]) : cases.end();
  if (found == cases.end()) return EXIT_FAILURE;
  found->second(1);  // Tables are built, and code is compiled, before the clock starts.
  loopgrad::benchmarks::Report([&] { return found->second(std::atoi(argv[2])); });
}
