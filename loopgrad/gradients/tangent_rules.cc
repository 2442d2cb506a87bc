#include "loopgrad/gradients/tangent_rules.h"

#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/ops/shapes_of.h"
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

  bool has_cotangent(int i) const override { return TypeOf(output(i)).is_differentiable(); }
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

Tensor SumOfTerms(const OpDef& op, const OpValues& values, const Tensors& tangents) {
  Tensor sum;
  for (int i = 0; i < values.input_count(); ++i) {
    if (!tangents[i].defined()) continue;
    Tensors inputs(values.inputs().begin(), values.inputs().end());
    inputs[i] = tangents[i];
    const Tensor term = op.partial ? op.partial(values, i, tangents[i]) : ApplyToTensors(op, inputs, values.attrs())[0];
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
  Tensors inputs = take(values.input_count());
  for (int i = 0; i < values.input_count(); ++i) {
    if (const Array* constant = ConstantOf(values.input(i))) inputs[i] = EagerTensor(*constant);
  }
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
  const Tensors derived = Differentiate(sums, stand_ins, weights);
  auto tangent = derived.begin();
  for (Tensor& result : results) result = TypeOf(result).is_differentiable() ? *tangent++ : result;
  return results;
}

}  // namespace

bool HasOwnTangents(const OpDef& op) { return HasOwnRule(op) || op.has(kLinear | kMultilinear); }

Tensors OwnTangents(const OpDef& op, const OpValues& values, const Tensors& tangents) {
  if (op.partial || op.has(kMultilinear)) return {SumOfTerms(op, values, tangents)};
  return op.has(kLinear) ? LinearTangents(op, values, tangents) : TransposedRule(op.vjp, values, tangents);
}

Tensors TransposedRule(absl::FunctionRef<void(VjpContext&)> rule, const OpValues& values, const Tensors& tangents) {
  Tensors arguments(values.inputs().begin(), values.inputs().end());
  for (int i = 0; i < values.output_count(); ++i) arguments.push_back(values.output(i));
  for (int i = 0; i < values.output_count(); ++i) arguments.push_back(ZeroTangent(values.output(i)));
  for (int i = 0; i < values.input_count(); ++i)
    arguments.push_back(tangents[i].defined() ? tangents[i] : values.input(i));
  if (const absl::Status error = FirstError(arguments); !error.ok())
    return {static_cast<size_t>(values.output_count()), Tensor(error)};
  std::vector<Type> types;
  for (const Tensor& argument : arguments) types.push_back(TypeOf(argument));
  const auto transposed = Trace("transposed", nullptr, types,
                                [&](const Tensors& given) { return Transpose(rule, values, tangents, given); });
  return transposed.ok() ? Inline(**transposed, arguments)
                         : Tensors(values.output_count(), Tensor(transposed.status()));
}

Tensor ZeroTangent(const Tensor& value) {
  return value.dtype() == kVariant ? Op("ZerosLike", {value}) : ZerosOf(value);
}

}  // namespace loopgrad::internal
