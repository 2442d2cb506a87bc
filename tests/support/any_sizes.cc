#include "tests/support/any_sizes.h"

#include <set>

#include "loopgrad/engines.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/transforms/extract.h"
#include "loopgrad/transforms/run_time_sizes.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

using internal::Dim;
using internal::Type;

absl::Status Check(const Graph& graph, const Tensors& inputs, const Tensors& expected, const std::set<int64_t>& sizes) {
  const internal::FuncGraph& root = internal::RootOf(graph);
  const auto formula = [&](Dim size) {
    const auto found = sizes.find(size.value());
    if (found == sizes.end()) return size;
    const auto index = static_cast<int>(std::distance(sizes.begin(), found));
    return Dim(internal::Polynomial({.index = index, .least = 1, .typical = 20 + index, .most = 1024}));
  };
  std::vector<Type> types;
  std::vector<internal::Value> arguments;
  for (const Tensor& input : inputs) {
    types.push_back(internal::TypeOf(input).WithoutValues().MapDims(formula));
    arguments.push_back(*internal::ValueOf(input));
  }
  std::vector<internal::Port> fetches;
  for (const std::string& name : Numbered("y", expected.size())) fetches.push_back(*root.FindTensor(name));
  const auto typed_for = [&](absl::Span<const Type> given) {
    std::vector<internal::FedTensor> feeds;
    for (const Type& type : given) feeds.push_back({*root.FindTensor(internal::Text("x", feeds.size())), type});
    return internal::Extract(root, feeds, fetches, {});
  };
  const auto general = internal::Generalize(typed_for, types);
  if (!general.ok()) return absl::OkStatus();
  for (const auto& [size, argument, axis] : internal::SizeSourcesOf(**general)) {
    if (arguments[argument].array().dim(axis) < size.least) return absl::OkStatus();
  }
  LG_ASSIGN_OR_RETURN(
      const internal::Compiled compiled,
      internal::CompileFor(
          {.engine = Engine::kNative}, *general, std::make_shared<internal::ScratchPool>(), [](int64_t) {}, nullptr));
  internal::SharedState shared;
  internal::RunContext context(shared, {});
  LG_ASSIGN_OR_RETURN(const auto results, compiled.executable->Run(std::move(arguments), context));
  for (size_t i = 0; i < results.size(); ++i) {
    const double tolerance = expected[i].dtype() == kFloat32 ? 2e-4 : 1e-8;
    LG_RETURN_IF_ERROR(
        internal::WithContext(Compare(internal::EagerTensor(results[i]), expected[i], Tolerance{tolerance, tolerance}),
                              internal::Text("result ", i)));
  }
  return absl::OkStatus();
}

}  // namespace

Program WithGradients(Program program) {
  return [program = std::move(program)](const Tensors& inputs) {
    Tensors results = program(inputs);
    Tensor loss = Constant(0.0);
    for (const Tensor& result : results) loss = result.dtype() == kFloat64 ? loss + Sum(Sin(result)) : loss;
    for (const Tensor& input : inputs) {
      if (input.dtype() == kFloat64) results.push_back(Gradient(loss, input));
    }
    return results;
  };
}

absl::Status CheckRunTimeSizes(const Program& program, const Tensors& inputs) {
  size_t count = 0;
  const auto counted = [&](const Tensors& x) {
    Tensors results = program(x);
    count = results.size();
    return results;
  };
  const Graph graph = TraceProgram(counted, inputs, Declared::kRanks);
  LG_ASSIGN_OR_RETURN(
      const Tensors expected,
      Session(graph, {.engine = Engine::kInterpreter}).Run(NumberedFeeds("x", inputs), Numbered("y", count)));
  std::set<int64_t> all;
  for (const Tensor& input : inputs) {
    for (const int64_t size : internal::TypeOf(input).sizes()) {
      if (size > 1) all.insert(size);
    }
  }
  if (all.size() > 1) LG_RETURN_IF_ERROR(internal::WithContext(Check(graph, inputs, expected, all), "with all sizes"));
  for (const int64_t size : all) {
    LG_RETURN_IF_ERROR(
        internal::WithContext(Check(graph, inputs, expected, {size}), internal::Text("with the size ", size)));
  }
  return absl::OkStatus();
}

}  // namespace loopgrad::testing
