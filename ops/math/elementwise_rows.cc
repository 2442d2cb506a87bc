#include "loopgrad/ops/math/elementwise_rows.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

std::string UsualSignature(int arity, Domain domain, bool is_predicate) {
  const char* input = domain == Domain::kBools ? "bool" : "T";
  const char* output = is_predicate ? "bool" : input;
  std::string text =
      arity == 1 ? Text("x: ", input, " -> y: ", output) : Text("x: ", input, ", y: ", input, " -> z: ", output);
  if (domain == Domain::kFloats) text += "; T in float";
  if (domain == Domain::kIntegers) text += "; T in integer";
  if (domain == Domain::kNumbers) text += "; T in numeric";
  return text;
}

// What is known of element `i` of an operand that has either one element or as many as the result.
Dim ValueAt(const Type& operand, int64_t i) {
  const std::vector<Dim>* values = operand.values();
  return values ? (*values)[values->size() == 1 ? 0 : i] : Dim();
}

absl::Status PredicateShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(BroadcastShape(c));
  c.outputs()[0] = c.outputs()[0].WithDType(kBool);
  return absl::OkStatus();
}

}  // namespace

absl::Status BroadcastShape(ShapeContext& c) {
  Type result = c.input(0);
  for (const Type& input : c.inputs().subspan(1)) {
    LG_ASSIGN_OR_RETURN(result, Broadcast(result, input));
  }
  return c.Output(result.WithDType(c.inputs().back().dtype()));
}

OpDef ElementwiseOp(const char* name, const char* signature, Cost cost, Partial partial) {
  OpDef op{.name = name, .signature = signature, .traits = kElementwise, .cost = cost, .shape = BroadcastShape};
  if (partial == nullptr) {
    op.traits |= kZeroDerivative;
  } else {
    op.partial = [partial](const OpValues& values, int i, const Tensor& d) {
      return partial({.x = values.input(0), .y = values.inputs().back(), .z = values.output(), .input = i}, d);
    };
  }
  return op;
}

OpDef ElementwiseOp(const char* name, int arity, Domain domain, bool is_predicate, Cost cost, Partial partial) {
  OpDef op = ElementwiseOp(name, UsualSignature(arity, domain, is_predicate).c_str(), cost, partial);
  if (is_predicate) op.shape = PredicateShape;
  return op;
}

OpDef OnDims(Dim (*combine)(Dim, Dim), OpDef op) {
  op.shape = [combine, shape = std::move(op.shape)](ShapeContext& c) {
    LG_RETURN_IF_ERROR(shape(c));
    if (!c.input(0).values() && !c.input(1).values()) return absl::OkStatus();
    Type& result = c.outputs()[0];
    const Dim count = result.element_count();
    const auto lines_up = [&](const Type& type) { return type.element_count() == 1 || type.element_count() == count; };
    if (!count.known() || count.value() > Type::kMaxKnownValues || !std::ranges::all_of(c.inputs(), lines_up)) {
      return absl::OkStatus();
    }
    Dims values;
    for (int64_t i = 0; i < count.value(); ++i) {
      const Dim value = combine(ValueAt(c.input(0), i), ValueAt(c.input(1), i));
      values.push_back(result.dtype() == kInt32 && value.is_fixed() && !FitsInInt32(value) ? Dim() : value);
    }
    result = result.WithValues(values);
    return absl::OkStatus();
  };
  return op;
}

absl::Status MapRuns(KernelContext& c, RunFunction function) {
  if (c.output().size() == 1) {
    function(c, {.length = 1});
    return absl::OkStatus();
  }
  std::array<absl::Span<const int64_t>, BroadcastRun::kMaxOperands> operands;
  for (int i = 0; i < c.input_count(); ++i) operands[i] = c.input(i).sizes();
  ForEachRun(c.output().sizes(), absl::MakeConstSpan(operands.data(), c.input_count()),
             [&](const BroadcastRun& run) { function(c, run); });
  return absl::OkStatus();
}

}  // namespace loopgrad::internal
