#include "tests/compiler/compiling.h"

#include <random>

#include "absl/strings/str_split.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/passes.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {

Tensor Noise(const std::vector<int64_t>& sizes, DType dtype) {
  static std::mt19937 generator(7);
  std::vector<double> values(internal::CountElements(sizes).value());
  for (double& value : values) value = std::uniform_real_distribution(-1.0, 1.0)(generator);
  const internal::Context at_once(nullptr);
  return Cast(Constant(values, sizes), dtype);
}

internal::Function Traced(const Program& program, const Tensors& inputs) {
  std::vector<internal::Type> types;
  for (const Tensor& input : inputs) types.push_back(internal::TypeOf(input).WithoutValues());
  return internal::Trace("test", nullptr, types, program).value()->Finish();
}

internal::Function Optimized(const Program& program, const Tensors& inputs) {
  return internal::OptimizeSpeculatively(Traced(program, inputs)).value().function;
}

Names InLoops(const Program& program, const Tensors& inputs, std::string_view word, const char* cpu) {
  const internal::Function function = Optimized(program, inputs);
  const std::string text =
      internal::native::LowerAndPlan(*function, {.cpu = cpu, .threads = 1}).value().program.ToString();
  Names lines;
  bool in_loop = false;
  for (const std::string& line : Names(absl::StrSplit(text, '\n', absl::SkipEmpty()))) {
    if (line[0] != ' ') in_loop = line.starts_with("loop");
    if (in_loop && line.substr(line.find_first_not_of(' ')).starts_with(word)) lines.push_back(line);
  }
  return lines;
}

absl::StatusOr<Tensors> RunNatively(const Program& program, const Tensors& inputs, const std::string& cpu) {
  LG_ASSIGN_OR_RETURN(const internal::Function careful,
                      internal::Optimize(Traced(program, inputs), {.keeps_subnormals = true}));
  LG_ASSIGN_OR_RETURN(const auto executable, internal::native::Compile(careful, {.cpu = cpu}));
  std::vector<internal::Value> arguments;
  for (const Tensor& input : inputs) arguments.push_back(*internal::ValueOf(input));
  internal::SharedState shared;
  internal::RunContext context(shared, {.keeps_subnormals = true});
  LG_ASSIGN_OR_RETURN(const std::vector<internal::Value> values, executable->Run(std::move(arguments), context));
  Tensors results;
  for (const internal::Value& value : values) results.push_back(internal::EagerTensor(value));
  return results;
}

absl::StatusOr<Tensors> RunOn(Engine engine, const Program& program, const Tensors& inputs) {
  size_t count = 0;
  const auto counted = [&](const Tensors& x) {
    Tensors results = program(x);
    count = results.size();
    return results;
  };
  const Graph graph = TraceProgram(counted, inputs);
  return Session(graph, {.engine = engine}).Run(NumberedFeeds("x", inputs), Numbered("y", count));
}

absl::Status AgreesWithKernels(const Program& program, const Tensors& inputs) {
  const Tensors expected = program(inputs);
  for (const char* cpu : kCpus) {
    LG_ASSIGN_OR_RETURN(const Tensors actual, RunNatively(program, inputs, cpu));
    for (size_t i = 0; i < expected.size(); ++i) {
      const double tolerance = expected[i].dtype() == kFloat32 ? 2e-4 : 1e-10;
      const absl::Status same = Compare(actual[i], expected[i], Tolerance{tolerance, tolerance});
      if (!same.ok()) return internal::WithContext(same, internal::Text("result ", i, " for the CPU '", cpu, "'"));
    }
  }
  return absl::OkStatus();
}

}  // namespace loopgrad::testing
