#include "loopgrad/compiler/lowering/lowered.h"

#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal::native {
namespace {

HostCall::Input InputOf(Builder& b, const Lowered& value) {
  if (const auto* box = std::get_if<Box>(&value)) return {{box->storage}};
  const auto& x = std::get<Dense>(value);
  return {ContiguousAddressOf(b, x), x->shape};
}

// The host's messages name the node itself, so the site names only those around it.
int SiteAround(Builder& b) {
  const Node* own = b.nodes().back();
  b.nodes().pop_back();
  const int site = b.AddSite();
  b.nodes().push_back(own);
  return site;
}

}  // namespace

Box NewBox(Builder& b, const Type& type) { return {b.Add({Storage::Kind::kBox, type.dtype()})}; }

Box ConstantBox(Builder& b, Value value) {
  return {b.Add({.kind = Storage::Kind::kBox, .constant = std::move(value)})};
}

Box AsBox(Builder& b, const Lowered& value) {
  if (const auto* box = std::get_if<Box>(&value)) return *box;
  const Box box = NewBox(b, Type::Any(std::get<Dense>(value)->dtype));
  b.Emit(HostCall{
      .kind = HostCall::Kind::kBox, .inputs = {InputOf(b, value)}, .outputs = {{box.storage}}, .site = b.AddSite()});
  return box;
}

Dense AsDense(Builder& b, const Lowered& value, const Type& type) {
  if (const auto* x = std::get_if<Dense>(&value)) return *x;
  const StorageId box = std::get<Box>(value).storage;
  b.program().storages[box].dtype = type.dtype();
  return Snapshot(b, type.dtype(), DimsOf(type), DenseView({box}, DimsOf(type)));
}

std::vector<Lowered> CallKernel(Builder& b, const Node& node, absl::Span<const Lowered> inputs) {
  HostCall call{.kind = HostCall::Kind::kKernel, .node = &node, .site = SiteAround(b)};
  for (const Lowered& input : inputs) call.inputs.push_back(InputOf(b, input));
  std::vector<Lowered> outputs;
  for (const Type& type : node.outputs) {
    outputs.emplace_back(NewBox(b, type));
    call.outputs.push_back({std::get<Box>(outputs.back()).storage});
  }
  b.Emit(std::move(call));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (IsDenseType(node.outputs[i])) outputs[i] = AsDense(b, outputs[i], node.outputs[i]);
  }
  return outputs;
}

ValueId SelectorOf(Builder& b, const Node& node, const Lowered& value) {
  const bool is_case = node.op->role == Role::kCase;
  if (const auto* x = std::get_if<Dense>(&value); x && (*x)->rank() == 0) {
    return b.Cast((*x)->scalars[0], is_case ? kInt32 : kBool);
  }
  const Address index{NewBox(b, Type::Scalar(kInt32)).storage};
  b.Emit(HostCall{.kind = HostCall::Kind::kBranch,
                  .node = &node,
                  .inputs = {InputOf(b, value)},
                  .outputs = {index},
                  .site = b.AddSite()});
  const ValueId taken = b.LoadNow(index, kInt32);
  return is_case ? taken : b.Apply(Opcode::kEqual, {taken, b.Constant(ConstantOf(kInt32, 0))});
}

}  // namespace loopgrad::internal::native
