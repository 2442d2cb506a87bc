#include "tools/c_boundary.h"

#include <map>
#include <set>
#include <string>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/bits.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/state/variables.h"
#include "loopgrad/transforms/simplify.h"
#include "loopgrad/transforms/split_dtypes.h"

namespace loopgrad::internal::cli {
namespace {

Type HeldType(const Type& type) {
  if (!type.is_tensor() || !IsEmulated(type.dtype())) return type;
  Dims dims(type.dims().begin(), type.dims().end());
  if (IsComplex(type.dtype())) dims.push_back(2);
  return Type::Tensor(HeldAs(type.dtype()), std::move(dims));
}

Tensor Converted(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return IsWhole(dtype) ? Cast(x, dtype) : Bitcast(x, dtype);
}

}  // namespace

absl::StatusOr<Function> WithSavedValues(const Function& function, const FuncGraph& graph,
                                         const std::set<std::string>& passed) {
  std::map<std::string, Array> values;
  for (const auto& [handle, value] : SavedValuesOf(graph)) {
    if (!passed.contains(handle.variable()) && !function->effects().MayWrite(handle.variable()))
      values[handle.variable()] = value;
  }
  const auto asks_for_value = [](const Node& node) { return Is(node, "VarIsInitializedOp"); };
  if (values.empty() && !function->HasNode(asks_for_value)) return function;
  return Simplify(*function, [&](const Node& node, absl::Span<const Type> inputs) -> Function {
    const auto giving = [&](const Tensor& result) {
      return (*Trace("saved", nullptr, inputs, [&](const Tensors&) { return Tensors{result}; }))->Finish();
    };
    // The caller passes a value for any other.
    if (asks_for_value(node)) return giving(Operand(true).tensor());
    const auto found = Is(node, "ReadVariableOp") ? values.find(inputs[0].variable()) : values.end();
    return found == values.end() ? nullptr : giving(EagerTensor(found->second));
  });
}

absl::StatusOr<Function> OnHeldDTypes(const Function& function) {
  if (!HasEmulatedDTypes(*function)) return function;
  const std::vector<Type> own = function->argument_types();
  std::vector<Type> held;
  for (const Type& type : own) held.push_back(HeldType(type));
  Rewriter rewriter(*function);
  const auto build = [&](Tensors values) {
    Context::Current().orders_state = false;
    for (size_t i = 0; i < own.size(); ++i) values[i] = Converted(values[i], own[i].dtype());
    rewriter.BindArguments(values);
    if (const absl::Status status = rewriter.Visit(function->Order(), CopyNode); !status.ok())
      return Tensors{Fail(status)};
    values = rewriter.At(function->results());
    for (Tensor& result : values) result = Converted(result, HeldAs(result.dtype()));
    return values;
  };
  LG_ASSIGN_OR_RETURN(const auto converted, Trace(function->name(), nullptr, held, build));
  return converted->Finish();
}

}  // namespace loopgrad::internal::cli
