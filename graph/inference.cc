#include "loopgrad/graph/inference.h"

#include <algorithm>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {
namespace {

// Messages list the inputs of nodes that have at most this many.
constexpr size_t kMaxListedInputs = 8;

absl::StatusOr<Inferred> Deferred(const OpDef& op, absl::Span<const Type> inputs, const Attrs& attrs) {
  LG_ASSIGN_OR_RETURN(const std::vector<DType> dtypes, op.signature.OutputDTypes(DTypesOf(inputs), attrs));
  Inferred inferred{.typing = Typing::kDeferred};
  for (DType dtype : dtypes) inferred.outputs.push_back(Type::Any(dtype));
  return inferred;
}

absl::StatusOr<Inferred> FromExpansion(const OpDef& op, absl::Span<const Type> inputs, const Attrs& attrs) {
  LG_ASSIGN_OR_RETURN(
      const std::shared_ptr<GraphBuilder> scratch,
      Trace("", nullptr, inputs, [&](const Tensors& arguments) { return op.expand(ExpandContext(arguments, attrs)); }));
  Inferred inferred{.typing = Typing::kDynamic};
  for (Port result : scratch->results()) inferred.outputs.push_back(scratch->type(result));
  return inferred;
}

// Rules refuse only the numbers that are.
bool MayBeNegative(Dim size) { return size.is_formula() && size.least() < 0; }

absl::StatusOr<Inferred> FromRule(const OpDef& op, absl::Span<const Type> inputs, Attrs& attrs) {
  ShapeContext context(inputs, {}, attrs);
  LG_RETURN_IF_ERROR(op.shape(context));
  for (const Type& output : context.outputs()) {
    if (output.is_list() ? MayBeNegative(output.length()) : std::ranges::any_of(output.dims(), MayBeNegative)) {
      return InvalidArgument("a size of its result, ", output, ", may be negative");
    }
  }
  const bool settled = !context.asked_in_vain() && std::ranges::all_of(inputs, &Type::is_fixed) &&
                       std::ranges::all_of(context.outputs(), &Type::is_fixed);
  return Inferred{std::move(context.outputs()), settled ? Typing::kStatic : Typing::kDynamic};
}

bool CanCarryValues(const Type& type) {
  return type.is_static() && CarriesValues(type.dtype()) && type.element_count().known() &&
         type.element_count().value() <= Type::kMaxKnownValues;
}

// Gives `outputs` their values by running the kernel. An op that only moves data runs on the indices into a table
// of its inputs' Dims, so that symbols pass through it as numbers do.
void FoldValues(const OpDef& op, absl::Span<const Type> inputs, const Attrs& attrs, Types& outputs) {
  const bool moves = op.has(kMovesData) && IsInteger(outputs[0].dtype());
  std::vector<Dim> table;
  Values values;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Type& input = inputs[i];
    if (!CanCarryValues(input)) return;
    std::optional<Sizes> numbers = input.known_values();
    if (moves && (op.data_inputs ? op.data_inputs(i, static_cast<int>(inputs.size())) : i == 0)) {
      if (table.empty()) table.emplace_back(0);  // What padding and scattering leave.
      numbers.emplace();
      for (int64_t k = 0; k < input.element_count().value(); ++k) {
        numbers->push_back(std::ssize(table));
        table.push_back(input.values() ? (*input.values())[k] : Dim());
      }
    }
    if (!numbers) return;
    values.emplace_back(Array::FromInts(input.dtype(), input.sizes(), *numbers));
  }
  Values results;
  if (!Evaluate(op, attrs, absl::MakeSpan(values), nullptr, results).ok()) return;  // It will fail when it runs.
  for (size_t i = 0; i < outputs.size(); ++i) {
    Dims dims;
    for (int64_t number : results[i].array().Ints()) dims.push_back(moves ? table[number] : Dim(number));
    outputs[i] = outputs[i].WithValues(dims);
  }
}

bool IsFoldable(const OpDef& op, const Inferred& inferred) {
  const auto lacks_values = [](const Type& type) { return CanCarryValues(type) && !type.known_values(); };
  return inferred.typing == Typing::kStatic && op.kernel && !op.has(kReadsState | kHasEffects | kIdentity) &&
         op.role == Role::kOrdinary && std::ranges::all_of(inferred.outputs, CanCarryValues) &&
         std::ranges::any_of(inferred.outputs, lacks_values);
}

}  // namespace

absl::StatusOr<Inferred> InferOutputs(const OpDef& op, absl::Span<const Type> inputs, Attrs& attrs) {
  if (!op.is_control_flow() && std::ranges::count(inputs, kNoDType, &Type::dtype) > 0) {
    return Deferred(op, inputs, attrs);
  }
  absl::StatusOr<Inferred> inferred = op.shape ? FromRule(op, inputs, attrs) : FromExpansion(op, inputs, attrs);
  if (!inferred.ok()) return IsNotKnownYet(inferred.status()) ? Deferred(op, inputs, attrs) : inferred;
  for (const Type& output : inferred->outputs) {
    if (!output.has_rank()) continue;
    Sizes known;
    for (Dim dim : output.dims()) known.push_back(dim.known() ? dim.value() : 1);
    LG_RETURN_IF_ERROR(CountElements(known).status());
  }
  if (IsFoldable(op, *inferred)) FoldValues(op, inputs, attrs, inferred->outputs);
  return inferred;
}

absl::Status NodeError(const Node& node, absl::Span<const Type> inputs, const absl::Status& error) {
  std::string context = node.Describe();
  if (!node.op->is_control_flow() && !inputs.empty() && inputs.size() <= kMaxListedInputs) {
    for (size_t i = 0; i < inputs.size(); ++i) context += Text(i == 0 ? " of " : ", ", inputs[i]);
  }
  if (node.location.line() > 0) context += Text(" at ", node.location.file_name(), ":", node.location.line());
  return WithContext(error, context);
}

}  // namespace loopgrad::internal
