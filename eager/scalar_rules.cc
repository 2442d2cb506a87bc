#include "loopgrad/eager/scalar_rules.h"

#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {
namespace {

constexpr int kOperands = std::tuple_size_v<ScalarRules::Operands>;

// A constant, or an op on two earlier values. The operands come first among those, and then one for each step.
struct Step {
  const OpDef* op = nullptr;
  NodeId x = kNoNode;
  NodeId y = kNoNode;
  double constant = 0;
};

struct Formula {
  std::vector<Step> steps;
  NodeId result;
};

std::optional<Formula> TraceFormula(const OpDef& op, int input, DType dtype) {
  const std::vector<Type> types(kOperands, Type::Scalar(dtype));
  const auto traced = Trace("", nullptr, types, [&](const Tensors& operands) {
    const Attrs none;
    const OpValues values({operands.data(), op.signature.inputs().size()}, {&operands[2], 1}, none);
    const Tensor gradient = op.partial(values, input, operands[3]);
    return gradient.defined() ? Tensors{gradient} : Tensors{};
  });
  if (!traced.ok() || (*traced)->results().empty()) return std::nullopt;

  const FuncGraph& graph = **traced;
  Formula formula{.result = graph.results()[0].node};
  for (NodeId id = kOperands; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    const Array* constant = graph.ConstantAt({id, 0});
    if (node.outputs.size() != 1 || node.outputs[0] != types[0] || !(constant || node.op->map_floats)) {
      return std::nullopt;
    }
    formula.steps.push_back(constant ? Step{.constant = constant->DoubleAt(0)}
                                     : Step{node.op, node.inputs.front().node, node.inputs.back().node});
  }
  return formula;
}

}  // namespace

std::optional<double> ScalarRules::Gradient(const OpDef& op, int input, DType dtype, const Operands& operands) {
  thread_local absl::flat_hash_map<std::tuple<const OpDef*, int, DType>, std::optional<Formula>> known;
  const auto [found, is_new] = known.try_emplace({&op, input, dtype});
  std::optional<Formula>& formula = found->second;
  if (is_new) formula = TraceFormula(op, input, dtype);
  if (!formula) return std::nullopt;
  values_.assign(operands.begin(), operands.end());
  for (const Step& step : formula->steps) {
    values_.push_back(step.op ? Apply(*step.op, dtype, values_[step.x], values_[step.y]) : step.constant);
  }
  return values_[formula->result];
}

double ScalarRules::Apply(const OpDef& op, DType dtype, double x, double y) {
  if (!arrays_[0].valid() || arrays_[0].dtype() != dtype) {
    for (Array& array : arrays_) array = Array::Scalar(dtype, 0);
  }
  return DispatchFloat(dtype, [&]<typename T> {
    *arrays_[0].data<T>() = static_cast<T>(x);
    *arrays_[1].data<T>() = static_cast<T>(y);
    op.map_floats(arrays_[0], arrays_[1], arrays_[2]);
    return static_cast<double>(*arrays_[2].data<T>());
  });
}

}  // namespace loopgrad::internal
