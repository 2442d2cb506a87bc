#include "loopgrad/gradients/tangent_rules.h"

#include <algorithm>

#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/phases.h"
#include "loopgrad/ops/linalg/ties.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Collects what a reverse rule gives for each input that has a tangent.
class CollectingVjp : public VjpContext {
 public:
  CollectingVjp(const Tensors& inputs, const Tensors& outputs, const Attrs& attrs, Tensors cotangents,
                const Tensors& tangents)
      : VjpContext(inputs, outputs, attrs),
        cotangents_(std::move(cotangents)),
        tangents_(tangents),
        sums_(inputs.size()) {}

  const Tensors& sums() const { return sums_; }

  bool has_cotangent(int i) const override { return cotangents_[i].defined() && TypeOf(output(i)).is_differentiable(); }
  Tensor cotangent(int i) override { return has_cotangent(i) ? cotangents_[i] : ZerosOf(output(i)); }
  bool wants(int i) const override { return tangents_[i].defined(); }
  void Add(int i, const Tensor& gradient) override {
    if (wants(i)) sums_[i] = Accumulate(sums_[i], gradient);
  }
  void Update(int i, const std::function<Tensor(const Tensor& sum)>& add_to) override {
    if (wants(i)) sums_[i] = add_to(sums_[i].defined() ? sums_[i] : ZerosOf(input(i)));
  }

 private:
  Tensors cotangents_;
  const Tensors& tangents_;
  Tensors sums_;
};

Tensors LinearTangents(const OpDef& op, const OpValues& values, Tensors tangents) {
  for (int i = 0; i < values.input_count(); ++i) {
    if (tangents[i].defined()) continue;
    tangents[i] = values.type(i).is_differentiable() ? ZeroTangent(values.input(i)) : values.input(i);
  }
  return ApplyToTensors(op, tangents, values.attrs()).all(values.output_count());
}

// Where the result does not move with input i at all, in that input's shape or in one that it broadcasts to.
Tensor IsFlat(const OpDef& op, const OpValues& values, int i) {
  if (op.partial) {
    const Tensor slope = op.partial(values, i, FilledAs(values.output(), 1));
    return slope.defined() ? slope == 0 : Operand(true).tensor();
  }
  // Among magnitudes nothing cancels.
  Tensors inputs(values.inputs().begin(), values.inputs().end());
  for (int k = 0; k < values.input_count(); ++k) {
    if (k != i && values.type(k).is_float()) inputs[k] = Abs(inputs[k]);
  }
  Tensors wanted(inputs.size());
  wanted[i] = inputs[i];
  const Tensors outputs = {values.output()};
  CollectingVjp context(inputs, outputs, values.attrs(), {FilledAs(values.output(), 1)}, wanted);
  op.vjp(context);
  return context.sums()[i] == 0;
}

// A slope of zero comes after the tangent that it meets, so it stops a NaN or an infinity in that one too.
Tensor SumOfTerms(const OpDef& op, const OpValues& values, const Tensors& tangents) {
  const bool has_slopes = HasOwnRule(op) && !op.has(kLinear);
  Tensor sum;
  for (int i = 0; i < values.input_count(); ++i) {
    if (!tangents[i].defined()) continue;
    Tensors inputs(values.inputs().begin(), values.inputs().end());
    inputs[i] = has_slopes ? Masked(tangents[i], [&] { return IsFlat(op, values, i); }) : tangents[i];
    const Tensor term = op.partial ? op.partial(values, i, inputs[i]) : ApplyToTensors(op, inputs, values.attrs())[0];
    if (term.defined()) sum = Accumulate(sum, op.partial ? BroadcastAs(term, values.output()) : term);
  }
  return sum;
}

// The body of TransposedRule. Its arguments are the inputs, the outputs, stand-ins for the outputs' cotangents, and
// the inputs' tangents.
Tensors Transpose(absl::FunctionRef<void(VjpContext&)> rule, const OpValues& values, const Tensors& wanted,
                  const Tensors& arguments) {
  auto next = arguments.begin();
  const auto take = [&](int count) {
    next += count;
    return Tensors(next - count, next);
  };
  const Tensors inputs = take(values.input_count());
  const Tensors outputs = take(values.output_count());
  Tensors results = take(values.output_count());
  const Tensors tangents = take(values.input_count());
  CollectingVjp context(inputs, outputs, values.attrs(), results, wanted);
  rule(context);

  Tensors sums;
  Tensors weights;
  for (int i = 0; i < values.input_count(); ++i) {
    if (!context.sums()[i].defined()) continue;
    sums.push_back(context.sums()[i]);
    weights.push_back(tangents[i]);
  }
  Tensors stand_ins = results;
  std::erase_if(stand_ins, [](const Tensor& x) { return !TypeOf(x).is_differentiable(); });
  const Tensors derived = Differentiate({sums, stand_ins}, weights);
  auto tangent = derived.begin();
  for (Tensor& result : results) result = TypeOf(result).is_differentiable() ? *tangent++ : result;
  return results;
}

// The gradient of a linear function is the same everywhere. That of one which clips its cotangent, or iterates until
// that is small, is not, and would be wrong at the values that stand in for it.
bool ReadsStandIns(const FuncGraph& transposed, const OpValues& values) {
  const Dataflow flow(transposed, Dataflow::Edges::kValues);
  std::vector<Dataflow::Vertex> stand_ins;
  for (int i = 0; i < values.output_count(); ++i) {
    if (!TypeOf(values.output(i)).is_differentiable()) continue;
    stand_ins.push_back(flow.root().Of(transposed.argument(values.input_count() + values.output_count() + i)));
  }
  const Dataflow::Marks marks = flow.Downstream(std::move(stand_ins));
  return std::ranges::any_of(transposed.results(), [&](Port result) { return marks[flow.root().Of(result)]; });
}

// A reverse `rule` is linear in its cotangents, so its own gradient by those is the forward derivative.
Tensors TransposedRule(absl::FunctionRef<void(VjpContext&)> rule, const OpValues& values, const Tensors& tangents,
                       bool is_trusted) {
  Tensors arguments(values.inputs().begin(), values.inputs().end());
  for (int i = 0; i < values.output_count(); ++i) arguments.push_back(values.output(i));
  for (int i = 0; i < values.output_count(); ++i) arguments.push_back(StandInCotangent(values.output(i)));
  for (int i = 0; i < values.input_count(); ++i)
    arguments.push_back(tangents[i].defined() ? tangents[i] : values.input(i));
  const auto failed = [&](const absl::Status& error) { return Tensors(values.output_count(), Tensor(error)); };
  if (const absl::Status error = FirstError(arguments); !error.ok()) return failed(error);
  const auto transposed = Trace("transposed", nullptr, TypesOf(arguments),
                                [&](const Tensors& given) { return Transpose(rule, values, tangents, given); });
  if (!transposed.ok()) return failed(transposed.status());
  if (!is_trusted && ReadsStandIns(**transposed, values)) {
    return failed(InvalidArgument("its custom gradient is not linear in the cotangent, so it has no forward mode"));
  }
  return Inline(**transposed, arguments);
}

}  // namespace

bool HasOwnTangents(const OpDef& op) { return HasOwnRule(op) || op.has(kLinear | kMultilinear); }

Tensors OwnTangents(const OpDef& op, const OpValues& values, const Tensors& tangents) {
  if (op.partial || op.has(kMultilinear)) return {SumOfTerms(op, values, tangents)};
  if (op.has(kLinear)) return LinearTangents(op, values, tangents);
  if (IsSpectral(op) && !values.attrs().Find(kStandInsAttr)) {
    Attrs attrs = values.attrs();
    attrs.Set(kStandInsAttr, true);
    Tensors outputs;
    for (int i = 0; i < values.output_count(); ++i) outputs.push_back(values.output(i));
    return OwnTangents(op, OpValues(values.inputs(), outputs, attrs), tangents);
  }
  return TransposedRule(op.vjp, values, tangents, /*is_trusted=*/true);
}

Tensors CustomTangents(const FuncGraph& function, const OpValues& values, const Tensors& tangents) {
  const auto rule = [&](VjpContext& context) { ApplyCustomGradient(function, context); };
  return TransposedRule(rule, values, tangents, /*is_trusted=*/false);
}

absl::Status CheckCustomTangents(const FuncGraph& graph, const Node& call, const Activity& activity) {
  const std::shared_ptr<GraphBuilder> trial = GraphBuilder::Create("trial");
  const Context context(trial.get());
  Tensors inputs;
  Tensors tangents;
  for (Port input : call.inputs) {
    inputs.push_back(TensorAt(*trial, trial->AddArgument(graph.type(input))));
    tangents.push_back(activity.IsActive(input) ? ZeroTangent(inputs.back()) : Tensor());
  }
  Tensors outputs;
  for (const Type& type : call.outputs) outputs.push_back(TensorAt(*trial, trial->AddArgument(type)));
  Tensors results = CustomTangents(*call.functions()[0], OpValues(inputs, outputs, call.attrs), tangents);
  std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
  return FirstError(results);
}

Tensor StandInCotangent(const Tensor& value) {
  return TypeOf(value).is_inexact() ? FilledAs(value, 1) : ZeroTangent(value);
}

Tensor ZeroTangent(const Tensor& value) {
  return value.dtype() == kVariant ? Op("ZerosLike", {value}) : ZerosOf(value);
}

}  // namespace loopgrad::internal
