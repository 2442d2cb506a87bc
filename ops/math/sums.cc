// AddN and ZerosLike, with which cotangents of every kind are summed: tensors, lists and optionals.
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

absl::StatusOr<Value> Zeros(const Value& like) {
  if (like.is_array()) {
    LG_ASSIGN_OR_RETURN(Array zeros, Array::Zeros(like.dtype(), like.array().sizes()));
    return zeros;
  }
  if (const ListValue* list = like.list()) {
    LG_ASSIGN_OR_RETURN(ListValue zeros, list->Blank(list->size()));
    for (int64_t i = 0; i < zeros.size(); ++i) {
      LG_ASSIGN_OR_RETURN(zeros[i], Zeros((*list)[i]));
    }
    return zeros;
  }
  if (!like.optional() || !like.optional()->components) return like;
  std::vector<Value> components;
  for (const Value& component : *like.optional()->components) {
    LG_ASSIGN_OR_RETURN(components.emplace_back(), Zeros(component));
  }
  return OptionalValue{std::move(components)};
}

absl::Status AddInto(Value& sum, const Value& term);

absl::Status AddArray(Value& sum, const Value& term) {
  if (!IsNumeric(HeldAs(sum.dtype())) && sum.dtype() == term.dtype())
    return absl::OkStatus();  // Such a cotangent is zeros.
  if (sum.dtype() != term.dtype() || sum.array().sizes() != term.array().sizes()) {
    return InvalidArgument("cannot add ", sum.type(), " and ", term.type());
  }
  static const OpDef& add = OpNamed("AddV2");
  Values inputs = {std::move(sum), term};
  Values outputs;
  LG_RETURN_IF_ERROR(Evaluate(add, {}, absl::MakeSpan(inputs), nullptr, outputs));
  sum = std::move(outputs[0]);
  return absl::OkStatus();
}

absl::Status AddList(Value& sum, const ListValue& term) {
  if (sum.list()->size() != term.size() || sum.list()->element_dtype() != term.element_dtype()) {
    return InvalidArgument("cannot add lists of ", sum.list()->size(), " ", sum.list()->element_dtype(), " and ",
                           term.size(), " ", term.element_dtype(), " elements");
  }
  const Shape& shape = sum.list()->element_shape();
  if (!Merge(Type::OfShape(kFloat32, shape), Type::OfShape(kFloat32, term.element_shape()))) {
    return InvalidArgument("cannot add lists of elements of shapes ", shape, " and ", term.element_shape());
  }
  LG_ASSIGN_OR_RETURN(ListValue * list, sum.MutableList());
  for (int64_t i = 0; i < term.size(); ++i) {
    LG_RETURN_IF_ERROR(AddInto((*list)[i], term[i]));
    LG_RETURN_IF_ERROR(CheckItem(*list, (*list)[i]));
    LG_RETURN_IF_ERROR(CheckItem(term, (*list)[i]));
  }
  return absl::OkStatus();
}

absl::Status AddOptional(Value& sum, const Value& term) {
  if (!term.optional()->components) return absl::OkStatus();
  const std::vector<Value>& parts = *term.optional()->components;
  std::vector<Value> total = sum.optional()->components.value_or(std::vector<Value>(parts.size()));
  if (total.size() != parts.size()) return InvalidArgument("cannot add optionals with different components");
  for (size_t i = 0; i < parts.size(); ++i) LG_RETURN_IF_ERROR(AddInto(total[i], parts[i]));
  sum = OptionalValue{std::move(total)};
  return absl::OkStatus();
}

// An empty Value, an unset slot, is zero.
absl::Status AddInto(Value& sum, const Value& term) {
  if (term.empty()) return absl::OkStatus();
  if (sum.is_array() && term.is_array()) return AddArray(sum, term);
  if (sum.list() && term.list()) return AddList(sum, *term.list());
  if (sum.optional() && term.optional()) return AddOptional(sum, term);
  if (!sum.empty()) return InvalidArgument("cannot add ", sum.type(), " and ", term.type());
  sum = term;
  return absl::OkStatus();
}

absl::Status AddNShape(ShapeContext& c) {
  Type sum = c.input(0).WithoutValues();
  if (!IsNumeric(HeldAs(sum.dtype())) && sum.dtype() != kVariant)
    return InvalidArgument("cannot add tensors of ", sum.dtype());
  for (const Type& term : c.inputs()) {
    const std::optional<Type> merged = sum.is_tensor() ? Merge(sum, term.WithoutValues()) : Join(sum, term);
    if (!merged) return InvalidArgument("cannot add ", sum, " and ", term, ": it does not broadcast");
    // Lists that are added have one length.
    const Dim length = Merge(sum.length(), term.length()).value_or(Dim());
    sum = merged->is_list() && merged->is_filled() ? Type::List(merged->element(), length) : *merged;
  }
  return c.Output(WithoutElementValues(sum));
}

absl::Status AddNKernel(KernelContext& c) {
  Value sum = std::move(c.value(0));
  for (int i = 1; i < c.input_count(); ++i) LG_RETURN_IF_ERROR(AddInto(sum, c.value(i)));
  return c.SetOutput(0, std::move(sum));
}

Tensors ExpandAddN(const ExpandContext& c) {
  Tensor sum = c.input(0);
  for (int i = 1; i < c.input_count(); ++i) {
    if (!c.type(i).SameShape(c.type(0))) return {Tensor(NotKnownYet("that its inputs are tensors of one shape"))};
  }
  for (int i = 1; i < c.input_count(); ++i) sum += c.input(i);
  return {sum};
}

Tensors ExpandZerosLike(const ExpandContext& c) {
  return {c.type(0).is_tensor() ? FilledAs(c.input(0), 0) : Tensor(NotKnownYet("that its input is a tensor"))};
}

absl::Status ZerosLikeKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(Value zeros, Zeros(c.value(0)));
  return c.SetOutput(0, std::move(zeros));
}

}  // namespace

void AddSumOps(OpTable& table) {
  table.Add({.name = "AddN",
             .signature = "inputs: N*T -> sum: T; T in any",
             .traits = kSelfChecking | kLinear,
             .shape = AddNShape,
             .kernel = AddNKernel,
             .expand = ExpandAddN,
             .vjp = [](VjpContext& c) {
               for (int i = 0; i < c.input_count(); ++i) c.Add(i, c.cotangent());
             }});
  table.Add({.name = "ZerosLike",
             .signature = "x: T -> y: T; T in any",
             .traits = kSelfChecking | kZeroDerivative | kReadsShapeOnly,
             .cost = Cost::kFree,
             .shape = [](ShapeContext& c) { return c.Output(WithoutElementValues(c.input(0))); },
             .kernel = ZerosLikeKernel,
             .expand = ExpandZerosLike});
}

}  // namespace loopgrad::internal
