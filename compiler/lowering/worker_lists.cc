#include "loopgrad/compiler/lowering/worker_lists.h"

#include "loopgrad/compiler/lowering/arithmetic.h"

namespace loopgrad::internal::native {
namespace {

// Fields have 4 or 8 bytes.
DType FieldDType(const Type& item) { return item.dtype() == kBool ? kInt32 : item.dtype(); }

bool IsWide(const Type& item) { return SizeOf(item.dtype()) == 8; }

Address FieldAt(Builder& b, StorageId tape, ValueId record, int64_t field, DType dtype) {
  return b.Advance({tape, field}, record, 8 / static_cast<int64_t>(SizeOf(dtype)));
}

}  // namespace

WorkerLists::WorkerLists(Builder& b, const FuncGraph& function, const ListPlan& plan, const Outputs& arguments)
    : b_(b), plan_(plan) {
  if (!b.is_worker()) return;
  for (int i = 0; i < function.argument_count(); ++i) {
    const int family = plan.FamilyOf(function, function.argument(i));
    if (family != kNone) families_[family].arguments.push_back(std::get<RawList>(arguments[i]).storage);
  }
  Survey(function);
  if (b.is_gang()) PlaceOnTapes();
}

void WorkerLists::Survey(const FuncGraph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    for (const Function& body : node.functions()) Survey(*body);
    if (node.op->is_control_flow() || node.op->role == Role::kArgument || node.outputs.empty()) continue;
    const Port list = node.outputs[0].is_list() ? Port{id, 0} : (node.inputs.empty() ? Port() : node.inputs[0]);
    if (!list.valid() || plan_.FamilyOf(graph, list) == kNone) continue;
    Family& family = families_[plan_.FamilyOf(graph, list)];
    family.item = plan_.ItemOf(graph, list);
    const bool is_pop = Is(node, "TensorListPopBack");
    family.is_only_read &= is_pop || !node.outputs[0].is_list();
    if (Is(node, {"EmptyTensorList", "TensorListReserve"}) && node.outputs[0].length() == 0) {
      family.made_in.push_back(&graph);
    } else if (Is(node, "TensorListPushBack")) {
      family.pushed_in.push_back(&graph);
    } else {
      // A body that pops what it pushes would leave the tape to grow with its trips.
      const bool pops_later = is_pop && !family.pushed_in.empty() && family.pushed_in[0] != &graph;
      family.is_stack &= pops_later || Is(node, "TensorListLength");
    }
  }
}

void WorkerLists::PlaceOnTapes() {
  for (auto& [number, family] : families_) {
    if (!family.is_stack || !family.arguments.empty() || family.made_in.size() != 1 || family.pushed_in.size() != 1) {
      continue;
    }
    if (!family.item->is_static()) continue;
    const auto [entry, is_new] = tapes_.try_emplace({family.made_in[0], family.pushed_in[0]});
    Tape& tape = entry->second;
    if (is_new) tape = {b_.Add({Storage::Kind::kTape, kInt64}), -static_cast<int32_t>(tapes_.size())};
    family.tape = &tape;
    int64_t& fields = IsWide(*family.item) ? tape.wide_fields : tape.narrow_fields;
    family.first_field = std::exchange(fields, fields + family.item->element_count().value());
  }
  for (auto& [number, family] : families_) {
    if (family.tape && !IsWide(*family.item)) family.first_field += 2 * family.tape->wide_fields;
  }
}

ListForm WorkerLists::FormOf(const FuncGraph& graph, Port port) const {
  ListForm form{plan_.ItemOf(graph, port)};
  const auto found = families_.find(plan_.FamilyOf(graph, port));
  if (found == families_.end()) return form;
  const Family& family = found->second;
  if (family.is_only_read && family.arguments.size() == 1) form.shared = family.arguments[0];
  form.is_on_tape = family.tape != nullptr;
  return form;
}

std::optional<Outputs> WorkerLists::Lower(const FuncGraph& graph, NodeId id, const Outputs& inputs) {
  const Node& node = graph.node(id);
  if (tapes_.empty() || inputs.empty()) return std::nullopt;
  const auto* list = std::get_if<TapeList>(inputs.data());
  const auto found = families_.find(plan_.FamilyOf(graph, list ? node.inputs[0] : Port{id, 0}));
  if (found == families_.end() || found->second.tape == nullptr) return std::nullopt;
  Family& family = found->second;
  if (list == nullptr) return Make(family, node, inputs);
  if (Is(node, "TensorListPushBack")) return Push(family, *list, std::get<Dense>(inputs[1]));
  if (Is(node, "TensorListPopBack")) return Pop(family, graph, *list);
  return Outputs{FromScalar(b_, b_.Cast(list->length, kInt32))};
}

View WorkerLists::ViewOf(const Family& family, ValueId record) const {
  const Address start = FieldAt(b_, family.tape->storage, record, family.first_field, FieldDType(*family.item));
  return DenseView(start, DimsOf(*family.item));
}

// All the lists of a tape are made before any is pushed on, and those of an earlier run are no longer used by then.
Outputs WorkerLists::Make(Family& family, const Node& node, const Outputs& inputs) const {
  family.bound = Is(node, "EmptyTensorList") ? b_.Cast(std::get<Dense>(inputs[1])->scalars[0], kInt64) : b_.Int(-1);
  b_.Emit(Reserve{.list = {family.tape->storage}, .length = b_.Int(0), .site = kNone});
  return {TapeList{b_.Int(0), b_.Constant(IntConstant(kInt32, family.tape->empty))}};
}

Outputs WorkerLists::Push(Family& family, const TapeList& list, const Dense& item) const {
  Tape& tape = *family.tape;
  if (b_.KnownInt(family.bound).value_or(0) >= 0) {
    const ValueId has_room = b_.Apply(Opcode::kOr, {b_.Apply(Opcode::kLess, {family.bound, b_.Int(0)}),
                                                    b_.Apply(Opcode::kLess, {list.length, family.bound})});
    b_.Require(has_room, "the list is full: it is bounded to $0 elements", {family.bound});
  }
  if (tape.appended == kNone) {
    tape.appended = b_.Parameter(b_.Int(0));
    b_.Emit(Append{{tape.storage}, tape.appended, b_.AddSite()});
  }
  const auto [link, is_new] = tape.links.try_emplace(list.top, 2 * tape.wide_fields + tape.narrow_fields);
  if (is_new) {
    ++tape.narrow_fields;
    b_.program().storages[tape.storage].size = tape.wide_fields + (tape.narrow_fields + 1) / 2;
    b_.Emit(Store{FieldAt(b_, tape.storage, tape.appended, link->second, kInt32), list.top});
  }
  family.link_field = link->second;
  Write(b_, Cast(b_, item, FieldDType(*family.item)), ViewOf(family, tape.appended), /*defines=*/false);
  return {TapeList{b_.Apply(Opcode::kAdd, {list.length, b_.Int(1)}), b_.Cast(tape.appended, kInt32)}};
}

Outputs WorkerLists::Pop(const Family& family, const FuncGraph& graph, const TapeList& list) const {
  Tape& tape = *family.tape;
  if (tape.sought != std::pair(&graph, list.top)) {
    b_.Require(b_.Apply(Opcode::kLess, {b_.Constant(ConstantOf(kInt32, 0)), list.top}), "pops from an empty list");
    tape.sought = {&graph, list.top};
    tape.found = b_.Parameter(b_.Int(0));
    tape.earlier_tops.clear();
    b_.Emit(Seek{{tape.storage}, list.top, tape.found, tape.wide_fields});
  }
  const auto [top, is_new] = tape.earlier_tops.try_emplace(family.link_field);
  if (is_new) top->second = b_.LoadNow(FieldAt(b_, tape.storage, tape.found, family.link_field, kInt32), kInt32);

  const DType dtype = FieldDType(*family.item);
  const Dims shape = DimsOf(*family.item);
  const View view = ViewOf(family, tape.found);
  Dense item = b_.IsSmall(shape) ? FromScalars(b_, dtype, shape, {}) : Snapshot(b_, dtype, shape, view);
  for (int64_t i = 0; b_.IsSmall(shape) && i < item->size().value(); ++i) {
    item->scalars.push_back(b_.LoadNow({tape.storage, view.start.offset + i, view.start.indices}, dtype));
  }
  return {TapeList{b_.Apply(Opcode::kAdd, {list.length, b_.Int(-1)}), top->second},
          Cast(b_, item, family.item->dtype())};
}

}  // namespace loopgrad::internal::native
