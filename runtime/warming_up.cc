#include "loopgrad/runtime/warming_up.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {
namespace {

// Estimates in nanoseconds, for a core of about 3 GHz.
constexpr double kToStartCompiling = 1e7;
constexpr double kToCompileNode = 3e5;
constexpr double kToInterpretNode = 200;
constexpr double kPerElement = 1;
constexpr double kPerTranscendental = 8;
constexpr double kPerMultiplyAndAdd = 0.2;

double ElementsOf(const Type& type) {
  return type.element_count().is_fixed() ? static_cast<double>(type.element_count().typical()) : 0;
}

struct Estimate {
  double compiling = kToStartCompiling;
  double interpreting = kToInterpretNode;

  void Add(const FuncGraph& graph) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      for (const Function& branch : node.functions()) Add(*branch);
      if (node.op->role != Role::kOrdinary) continue;
      compiling += kToCompileNode;
      interpreting += kToInterpretNode + TimeOfElements(graph, node);
    }
  }

  static double TimeOfElements(const FuncGraph& graph, const Node& node) {
    if (node.outputs.empty() || node.inputs.empty()) return 0;
    const Type& result = node.outputs[0];
    const double made = ElementsOf(result);
    const double read = ElementsOf(graph.type(node.inputs[0]));
    if (node.op->cost == Cost::kTranscendental) return made * kPerTranscendental;
    if (node.op->cost == Cost::kReduction) return read * kPerElement;
    if (!node.op->has(kMultilinear) || node.op->has(kElementwise) || made == 0 || result.rank() == 0) {
      return made * kPerElement;
    }
    return read * static_cast<double>(result.dims().back().typical()) * kPerMultiplyAndAdd;
  }
};

class WarmingUp : public Executable {
 public:
  WarmingUp(int64_t runs, std::unique_ptr<Executable> interpreted, CompileLater compile)
      : runs_left_(runs), interpreted_(std::move(interpreted)), compile_(std::move(compile)) {}

  // One run compiles, and those of other threads go on meanwhile. If that fails, all go on as they were.
  absl::StatusOr<std::vector<Value>> Run(std::vector<Value> arguments, RunContext& context) const override {
    if (runs_left_-- == 0) {
      absl::Status status = compiled_.Get([&] { return compile_(context); }, &context).status();
      if (absl::IsCancelled(status)) return status;
    }
    return Current().Run(std::move(arguments), context);
  }

  bool is_native() const override { return Current().is_native(); }
  std::vector<KernelCall> fallbacks() const override { return Current().fallbacks(); }

 private:
  const Executable& Current() const {
    const Executable* compiled = compiled_.Peek().get();
    return compiled ? *compiled : *interpreted_;
  }

  mutable std::atomic<int64_t> runs_left_;
  std::unique_ptr<Executable> interpreted_;
  CompileLater compile_;
  mutable CompiledOnce<Executable> compiled_;
};

}  // namespace

int64_t RunsBeforeCompiling(const FuncGraph& function) {
  Estimate estimate;
  estimate.Add(function);
  return static_cast<int64_t>(estimate.compiling / estimate.interpreting);
}

std::unique_ptr<Executable> CompiledAfter(int64_t runs, std::unique_ptr<Executable> interpreted, CompileLater compile) {
  return std::make_unique<WarmingUp>(runs, std::move(interpreted), std::move(compile));
}

}  // namespace loopgrad::internal
