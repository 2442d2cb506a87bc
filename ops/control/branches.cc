// The builders of If, Case and Call.
#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"

namespace loopgrad::internal {
namespace {

// Traces `branches` and applies the node that picks among them.
Tensors BuildBranches(Role role, std::string_view name, GraphBuilder& outer, const Operand& selector,
                      const std::vector<BranchFunction>& branches) {
  std::vector<std::shared_ptr<GraphBuilder>> bodies;
  size_t count = 1;
  absl::Status status;
  for (const BranchFunction& branch : branches) {
    auto body = Trace(Text(name, "_branch", bodies.size()), &outer, {}, [&](const Tensors&) {
      Tensors results = branch();
      count = std::max(count, results.size());
      return results;
    });
    status.Update(body.status());
    if (body.ok()) bodies.push_back(*std::move(body));
  }
  outer.RecordError(status);
  if (!status.ok()) return Tensors(count, Tensor(status));
  return ApplyBranches(role, outer, bodies, {selector.tensor()}, name, TensorAccess::Location(selector))
      .all(static_cast<int64_t>(count));
}

Tensors Select(Role role, const Operand& selector, const std::vector<BranchFunction>& branches) {
  const bool is_if = role == Role::kIf;
  const Tensor value = selector.tensor();
  if (!value.ok()) return {Fail(value.status())};
  if (value.dtype() != (is_if ? kBool : kInt32) || TypeOf(value).rank() > 0) {
    const Location& location = TensorAccess::Location(selector);
    return {Fail(InvalidArgument(is_if ? "If" : "Case", " at ", location.file_name(), ":", location.line(), ": needs ",
                                 is_if ? "a bool" : "an int32", " scalar, but is given ", TypeOf(value)))};
  }
  if (GraphBuilder* outer = TargetGraph({value}))
    return BuildBranches(role, is_if ? "if" : "case", *outer, selector, branches);
  const int64_t number = ValueOf(value)->array().IntAt(0);
  const int64_t index = is_if ? 1 - number : number;
  return index >= 0 && index < std::ssize(branches) ? branches[index]() : branches.back()();
}

}  // namespace

Tensors FlatIf(const Operand& condition, const BranchFunction& then, const BranchFunction& otherwise) {
  return Select(Role::kIf, condition, {then, otherwise});
}

Tensors FlatCase(const Operand& index, const std::vector<BranchFunction>& branches) {
  return Select(Role::kCase, index, branches);
}

Tensors FlatCall(std::string_view name, const StateFunction& function, const Tensors& arguments) {
  GraphBuilder* outer = TargetGraph(arguments);
  if (outer == nullptr) return function(arguments);
  if (const absl::Status error = FirstError(arguments); !error.ok()) return {Fail(error)};
  if (!IsValidNodeName(name)) return {Fail(InvalidArgument(Quoted(name), " cannot be a function's name"))};
  const std::vector<Type> types = TypesOf(arguments);
  const auto body = Trace(std::string(name), outer, types, [&](Tensors given) {
    // A derivative in the body must see which variable a handle belongs to, and where known integers come from.
    for (size_t i = 0; i < given.size(); ++i) {
      if (types[i].is_resource() || (types[i].values() && GraphOf(arguments[i]))) given[i] = arguments[i];
    }
    return function(given);
  });
  outer->RecordError(body.status());
  if (!body.ok()) return {Tensor(body.status())};
  return ApplyBranches(Role::kCall, *outer, {*body}, arguments, name).all();
}

}  // namespace loopgrad::internal
