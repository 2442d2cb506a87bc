#include "loopgrad/transforms/padding/padder.h"

#include <algorithm>
#include <functional>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/inference.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/lists/lists.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/transforms/padding/padded_op.h"
#include "loopgrad/transforms/speculate.h"

namespace loopgrad::internal::padding {
namespace {

std::vector<Type> TrueTypes(const Helds& values) {
  std::vector<Type> types;
  for (const Held& value : values) types.push_back(value.type);
  return types;
}

Tensors DataOf(const Helds& values) {
  Tensors data;
  for (const Held& value : values) data.push_back(value.data);
  return data;
}

// None if they cannot be told.
Types InferredOutputs(const Node& node, absl::Span<const Type> inputs) {
  if (node.op->role == Role::kForeign || node.op->is_control_flow()) return {};
  Attrs attrs = node.attrs;
  absl::StatusOr<Inferred> inferred = InferOutputs(*node.op, inputs, attrs);
  if (!inferred.ok() || inferred->typing == Typing::kDeferred) return {};
  for (Type& output : inferred->outputs) output = output.WithSymbols();
  return std::move(inferred->outputs);
}

NodeId EndOfAssumptions(const FuncGraph& function, Assumptions assumptions) {
  if (assumptions == Assumptions::kNone) return 0;
  return assumptions == Assumptions::kMayStartAgain ? FirstIrreversible(function) : function.size();
}

// Whether the list that `tape` makes takes the padded `item`, which has a size of its own on each padded axis.
bool Takes(const Node& tape, const Type& item) {
  const Type& declared = tape.outputs[0].element();
  const auto fits = [](Dim wanted, Dim size) { return !wanted.is_fixed() || wanted == size; };
  return !declared.has_rank() || std::ranges::equal(declared.dims(), item.dims(), fits);
}

Tensors Int32Elements(const Tensor& x) {
  const Tensor vector = CastTo(Reshape(x, {-1}), kInt32);
  Tensors elements;
  for (int i = 0; i < TypeOf(vector).dim(0).value(); ++i) elements.push_back(ElementOf(vector, i));
  return elements;
}

}  // namespace

Padder::Padder(PaddingJob& job, const FuncGraph& source, GraphBuilder& target)
    : job_(job),
      place_{source},
      target_(target),
      extents_(job.options.has_limits),
      end_of_assumptions_(EndOfAssumptions(source, job.options.assumptions)),
      held_(source.size()) {}

Padder::Padder(const Padder& outer, const Node& owner, const FuncGraph& source, GraphBuilder& target)
    : job_(outer.job_),
      outer_(&outer),
      place_{source, &outer.place_, &owner},
      target_(target),
      extents_(outer.extents_),
      end_of_assumptions_(outer.may_assume_ ? source.size() : 0),
      held_(source.size()) {}

Helds Padder::Run(const Helds& arguments) {
  Context::Current().orders_state = false;
  for (int i = 0; i < source().argument_count(); ++i) held_[source().arguments()[i]] = {arguments[i]};
  Rewriter rewriter(source(), Rewriter::ControlEdges::kDrop);
  const absl::Status status = rewriter.Visit(source().Order(), [&](NodeId id, const Node& node, const Tensors&) {
    may_assume_ = id < end_of_assumptions_;
    held_[id] = Rewrite(node);
    return DataOf(held_[id]);
  });
  return status.ok() ? At(source().results()) : Helds(source().results().size(), {Fail(status)});
}

void Padder::Require(const Node& node, const Tensor& condition, std::string_view failure) const {
  const bool starts_again = may_assume_ && job_.options.assumptions == Assumptions::kMayStartAgain;
  job_.may_start_again |= starts_again;
  Assert(condition, starts_again ? kFailedSpeculation : Text(node.Describe(), ": ", failure));
}

Helds Padder::At(absl::Span<const Port> ports) const {
  Helds values;
  for (Port port : ports) values.push_back(Resolved(held_[port.node][port.index]));
  return values;
}

// With all that has been learnt of its sizes since it was made.
Held Padder::Resolved(Held x) const {
  if (!x.type.is_tensor()) return x;
  const bool is_padded = IsPadded(x.data, x.type);
  x.type = extents_.Resolved(x.type);
  if (is_padded) {
    x.data = Resized(x.data, extents_.MostsOf(x.type.dims()));
  } else if (x.type.is_fixed() && !TypeOf(x.data).is_fixed()) {
    x.data = Reshape(x.data, FixedShape(x.type));
  }
  if (const std::optional<Dims> values = x.type.fixed_values(); values && !TypeOf(x.data).fixed_values())
    x.data = Reshape(CastTo(DimVector(*values, kInt64), x.type.dtype()), FixedShape(x.type));
  return x;
}

std::optional<Room> Padder::RoomOfSize(const IntElement& element) const {
  const Padder* owner = this;
  while (owner != nullptr && &owner->place_ != element.place) owner = owner->outer_;
  if (owner == nullptr) return std::nullopt;
  const Type type = extents_.Resolved(owner->held_[element.port.node][element.port.index].type);
  if (type.values() == nullptr) return std::nullopt;
  const Dim size = (*type.values())[element.index];
  return size.is_symbol() && extents_.Knows(size) ? std::optional(extents_.RoomOf(size)) : std::nullopt;
}

Spans Padder::spans() const { return Spans(std::bind_front(&Padder::RoomOfSize, this)); }

Helds Padder::Rewrite(const Node& node) {
  const Helds inputs = At(node.inputs);
  if (node.typing != Typing::kDeferred && node.op->is_control_flow())
    return node.op->role == Role::kWhile ? PadLoop(*this, node, inputs) : PadBranches(*this, node, inputs);
  if (!inputs.empty() && inputs[0].tape != nullptr)
    return Is(node, "TensorListPushBack") ? Push(node, inputs) : Pop(node, inputs);
  if (job_.tapes.contains(&node)) {
    const Tensor list = CopyNode(kNoNode, node, DataOf(inputs))[0];
    return {{list, TypeOf(list), &node, EmptyList(kInt32)}};
  }
  if (!std::ranges::all_of(inputs, &Held::is_fixed_or_padded))
    return OnTrueSizes(node, inputs, InferredOutputs(node, TrueTypes(inputs)));
  if (!may_assume_) return Apply(node, inputs);
  for (const auto& [a, b] : SizesThatMeet(node, TrueTypes(inputs))) {
    if (const Tensor are_equal = extents_.Equate(a, b); are_equal.defined())
      Require(node, are_equal, "compiled code needs its operands to have equal sizes where those depend on the data");
  }
  return Apply(node, At(node.inputs));
}

Helds Padder::Apply(const Node& node, const Helds& inputs) {
  const std::vector<Type> types = TrueTypes(inputs);
  const Types outputs = InferredOutputs(node, types);
  if (outputs.empty()) return OnTrueSizes(node, inputs, outputs);
  const auto require = [&](const Tensor& condition, std::string_view failure) { Require(node, condition, failure); };
  const Spans known = spans();
  for (const auto rule : {OnSlices, OnNewSizes, OnSameSizes}) {
    PaddedOp op{node, place_, extents_, known, DataOf(inputs), types, outputs, may_assume_, require};
    const std::optional<Tensors> data = rule(op);
    if (!data) continue;
    Helds results;
    for (size_t i = 0; i < data->size(); ++i) results.push_back({(*data)[i], op.outputs[i]});
    return results;
  }
  return OnTrueSizes(node, inputs, outputs);
}

// `outputs` are the true types, if they are known.
Helds Padder::OnTrueSizes(const Node& node, const Helds& inputs, const Types& outputs) const {
  Tensors cut;
  for (const Held& input : inputs) cut.push_back(Cut(input));
  Helds results;
  for (const Tensor& data : CopyNode(kNoNode, node, cut)) {
    const Type* type = results.size() < outputs.size() ? &outputs[results.size()] : nullptr;
    const bool is_told = type && type->is_tensor() && (type->is_fixed() || !TypeOf(data).is_fixed());
    results.push_back(is_told ? Held{data, *type} : Held::Plain(data));
  }
  return results;
}

Helds Padder::Push(const Node& node, const Helds& inputs) {
  Held list = inputs[0];
  const Held& item = inputs[1];
  const Extents nothing_known(job_.options.has_limits);
  PaddingJob::Items items;
  if (IsPadded(item.data, item.type) && Takes(*list.tape, item.type)) {
    items.layout = Layout::Of(item.type.dims(), extents_, nothing_known);
  } else if (const std::vector<Dim>* sizes = item.type.values();
             sizes && std::ranges::all_of(*sizes, [&](Dim size) { return extents_.Knows(size); })) {
    items = {Layout::Of(*sizes, extents_, nothing_known), item.type.WithoutValues()};
  }
  items = job_.items.try_emplace(list.tape, items).first->second;
  const bool stays_padded = items.layout && !items.sizes;
  if (stays_padded) list.counts = PushBack(list.counts, PackInts(items.layout->Counts(item.type.dims(), extents_)));
  list.data = CopyNode(kNoNode, node, {list.data, stays_padded ? item.data : Cut(item)})[0];
  list.type = TypeOf(list.data);
  return {list};
}

Helds Padder::Pop(const Node& node, const Helds& inputs) {
  Held list = inputs[0];
  const auto& [layout, sizes] = job_.items[list.tape];
  const Tensors popped = CopyNode(kNoNode, node, {list.data, layout ? IntScalar(-1) : Cut(inputs[1])});
  list.data = popped[0];
  list.type = TypeOf(list.data);
  Held item = Held::Plain(popped[1]);
  if (sizes) {
    item.data = Reshape(item.data, FixedShape(*sizes));
    Tensors counts;
    const Tensors elements = Int32Elements(item.data);
    for (size_t i = 0; i < elements.size(); ++i) {
      if (layout->axes[i].has_count()) counts.push_back(elements[i]);
    }
    item.type = sizes->WithValues(layout->Received(counts, extents_));
  } else if (layout) {
    Tensor counts;
    std::tie(list.counts, counts) = PopBack(list.counts);
    item.data = Reshape(item.data, DimVector(layout->mosts(), kInt64));
    item.type = Type::Tensor(item.type.dtype(),
                             layout->Received(Int32Elements(Reshape(counts, {layout->count_of_counts()})), extents_));
  }
  return {list, item};
}

}  // namespace loopgrad::internal::padding
