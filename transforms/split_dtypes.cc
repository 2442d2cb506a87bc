#include "loopgrad/transforms/split_dtypes.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/broadcasting.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/emulation/pairs.h"
#include "loopgrad/ops/emulation/twins.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/state/random_streams.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

// Whether a list may go where its parts cannot follow: in or out of the function, or into another container.
bool HasOpaqueLists(const FuncGraph& function) {
  const auto is_container = [](const Type& type) { return type.dtype() == kVariant; };
  const auto is_opaque = [&](const Type& type) {
    return is_container(type) && !(type.is_list() && type.element().is_tensor());
  };
  return std::ranges::any_of(function.argument_types(), is_container) ||
         std::ranges::any_of(function.types(function.results()), is_container) ||
         function.HasNode([&](const Node& node) { return std::ranges::any_of(node.outputs, is_opaque); });
}

// Rewrites one graph. A value that is split is still one tensor to the rewriter, and its parts are noted beside that.
class Splitter {
 public:
  Splitter(const FuncGraph& source, bool splits_lists) : source_(source), splits_lists_(splits_lists) {}

  Tensors Rewrite(NodeId id, const Node& node, const Tensors& inputs) {
    const std::vector<Type> types = source_.types(node.inputs);
    const auto is_split = [&](const Type& type) { return IsSplit(type); };
    const auto is_split_list = [&](const Type& type) { return type.is_list() && IsSplit(type); };
    if (node.op->is_control_flow()) return WithBodies(node, Flattened(inputs, types));
    if (std::ranges::any_of(types, is_split_list) || std::ranges::any_of(node.outputs, is_split_list))
      return OnEachPart(node, inputs, types);
    if (node.typing == Typing::kDeferred ||
        (std::ranges::none_of(types, is_split) && std::ranges::none_of(node.outputs, is_split))) {
      return CopyNode(id, node, inputs);
    }
    if (const OpDef* op = OnPairs(*node.op)) return ThroughPairs(*op, node, inputs, types);
    const Tensor result = Joint(node, Flattened(inputs, types));
    return result.defined() ? Tensors{result} : CopyNode(id, node, inputs);
  }

 private:
  // The dtype that a value is split for, or else kNoDType.
  DType EmulatedIn(const Type& type) const {
    const DType dtype = type.is_list() && splits_lists_ ? type.element().dtype() : type.dtype();
    return IsEmulated(dtype) ? dtype : kNoDType;
  }
  bool IsSplit(const Type& type) const { return EmulatedIn(type) != kNoDType; }
  int PartCount(const Type& type) const { return IsComplex(EmulatedIn(type)) ? 2 : 1; }

  std::vector<Type> PartTypes(absl::Span<const Type> types) const {
    std::vector<Type> parts;
    for (const Type& type : types) {
      const DType held = HeldAs(EmulatedIn(type));
      Type part = type;
      if (IsSplit(type) && type.is_tensor()) part = type.WithDType(held);
      if (IsSplit(type) && type.is_list()) {
        const Type element = type.element().WithDType(held);
        part = type.is_filled() ? Type::List(element, type.length(), type.declares_shape())
                                : Type::UnfilledList(element, type.length());
      }
      parts.insert(parts.end(), PartCount(type), part);
    }
    return parts;
  }

  Tensors PartsOf(const Tensor& x, const Type& type) {
    if (!IsSplit(type)) return {x};
    Tensors& parts = parts_[PortOf(x)];
    if (parts.empty()) parts = IsComplex(x.dtype()) ? Tensors{Real(x), Imag(x)} : Tensors{Cast(x, HeldAs(x.dtype()))};
    return parts;
  }

  // No op joins lists, so there the first part stands for all.
  Tensor Whole(const Tensors& parts, const Type& type) {
    if (const absl::Status error = FirstError(parts); !error.ok()) return Tensor(error);
    if (!IsSplit(type)) return parts[0];
    Tensor whole =
        type.is_list() ? parts[0] : (parts.size() == 2 ? Complex(parts[0], parts[1]) : Cast(parts[0], type.dtype()));
    if (whole.ok()) parts_[PortOf(whole)] = parts;
    return whole;
  }

  Tensors Flattened(const Tensors& values, absl::Span<const Type> types) {
    Tensors flat;
    for (size_t i = 0; i < values.size(); ++i) flat = Joined(std::move(flat), PartsOf(values[i], types[i]));
    return flat;
  }

  Tensors Grouped(const Tensors& flat, absl::Span<const Type> types) {
    if (!FirstError(flat).ok()) return flat;
    Tensors values;
    auto next = flat.begin();
    for (const Type& type : types) {
      values.push_back(Whole({next, next + PartCount(type)}, type));
      next += PartCount(type);
    }
    return values;
  }

  // What an op that makes or takes a whole value gives for `parts`; undefined if it needs the whole.
  Tensor Joint(const Node& node, const Tensors& parts) {
    if (Is(node, {"Real", "Imag"})) return parts[Is(node, "Real") ? 0 : 1];
    if (Is(node, "Shape")) return Reapply(node, {parts[0]})[0];
    if (node.outputs.size() != 1) return {};
    const Type& type = node.outputs[0];
    if (Is(node, "Complex")) {
      if (TypeOf(parts[0]).SameShape(TypeOf(parts[1]))) return Whole(parts, type);
      const Tensor shape =
          type.is_fixed() ? FixedShape(type) : Op("BroadcastArgs", {ShapeOf(parts[0]), ShapeOf(parts[1])});
      return Whole({BroadcastTo(parts[0], shape), BroadcastTo(parts[1], shape)}, type);
    }
    if (Is(node, "Cast")) {
      const Tensor held = CastTo(parts[0], HeldAs(type.dtype()));
      return IsSplit(type) ? Whole({WrappedAs(held, type.dtype())}, type) : held;
    }
    return WithKeyedSeed(node, parts);
  }

  Tensors ThroughPairs(const OpDef& op, const Node& node, const Tensors& inputs, absl::Span<const Type> types) {
    Tensors pairs;
    for (size_t i = 0; i < inputs.size(); ++i) pairs.push_back(Stack(PartsOf(inputs[i], types[i]), -1));
    const Results applied = ApplyToTensors(op, pairs, node.attrs, node.name);
    Tensors outputs;
    for (int i = 0; i < std::ssize(node.outputs); ++i)
      outputs.push_back(Whole(Unstack(applied[i], 2, -1), node.outputs[i]));
    return outputs;
  }

  // An op on lists, once for each part.
  Tensors OnEachPart(Node node, const Tensors& inputs, absl::Span<const Type> types) {
    int count = 1;
    for (const absl::Span<const Type> side : {types, absl::MakeConstSpan(node.outputs)}) {
      for (const Type& type : side) count = std::max(count, PartCount(type));
    }
    const Types wholes = node.outputs;
    node.attrs = WithHeldDTypes(node.attrs);
    std::vector<Tensors> results(wholes.size());
    for (int part = 0; part < count; ++part) {
      Tensors own;
      for (size_t i = 0; i < inputs.size(); ++i)
        own.push_back(PartsOf(inputs[i], types[i])[part % PartCount(types[i])]);
      const Results applied = ApplyToTensors(*node.op, own, node.attrs, node.name);
      for (int i = 0; i < std::ssize(wholes); ++i) results[i].push_back(applied[i]);
    }
    Tensors outputs;
    for (size_t i = 0; i < wholes.size(); ++i) outputs.push_back(Whole(results[i], wholes[i]));
    return outputs;
  }

  Tensors WithBodies(const Node& node, const Tensors& flat) {
    Node copy = node;
    const std::vector<Type> outputs = PartTypes(node.outputs);
    copy.outputs.assign(outputs.begin(), outputs.end());
    const auto split = [&](const FuncGraph& body, int /*index*/) { return Splitter(body, splits_lists_).OnParts(); };
    return Grouped(CopyWithBodies(std::move(copy), flat, split), node.outputs);
  }

  // The source as a function from parts to parts.
  absl::StatusOr<Function> OnParts() {
    const auto build = [&](const Tensors& flat) {
      Context::Current().orders_state = false;
      Rewriter rewriter(source_, Rewriter::ControlEdges::kDrop);
      rewriter.BindArguments(Grouped(flat, source_.argument_types()));
      const absl::Status status =
          rewriter.Visit(source_.Order(), [&](const auto&... node) { return Rewrite(node...); });
      return status.ok() ? Flattened(rewriter.At(source_.results()), source_.types(source_.results()))
                         : Tensors{Fail(status)};
    };
    LG_ASSIGN_OR_RETURN(const auto body, Trace(source_.name(), nullptr, PartTypes(source_.argument_types()), build));
    return body->Finish();
  }

  const FuncGraph& source_;
  bool splits_lists_;
  absl::flat_hash_map<Port, Tensors> parts_;
};

}  // namespace

bool HasEmulatedDTypes(const FuncGraph& function) {
  return function.HasNode([](const Node& node) { return std::ranges::any_of(node.outputs, IsEmulated, &Type::dtype); });
}

absl::StatusOr<Function> SplitDTypes(const Function& function) {
  const SpecializationCache cache;
  Splitter splitter(*function, !HasOpaqueLists(*function));
  return Rebuild(*function, [&](const auto&... node) { return splitter.Rewrite(node...); });
}

}  // namespace loopgrad::internal
