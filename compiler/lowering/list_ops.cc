#include "loopgrad/compiler/lowering/list_ops.h"

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/control_flow.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

constexpr const char* kOutOfRange = "index $0 is out of range for a list of $1 elements";

Dims WithRows(Dim rows, Dims item) {
  item.insert(item.begin(), rows);
  return item;
}

View SlotView(Builder& b, const RawList& list, ValueId index) {
  return DenseView(b.Advance({list.storage}, index, ElementCount(list.item)), list.item);
}

Dense ReadSlot(Builder& b, const RawList& list, ValueId index) {
  return Snapshot(b, list.dtype, list.item, SlotView(b, list, index));
}

ValueId Plus(Builder& b, ValueId value, int64_t amount) { return b.Apply(Opcode::kAdd, {value, b.Int(amount)}); }

StorageId NewListStorage(Builder& b, const RawList& list) {
  return b.Add({Storage::Kind::kList, list.dtype, ElementCount(list.item)});
}

RawList NewList(const ListOp& op, ValueId length, bool zeroed, ValueId bound) {
  Builder& b = op.b;
  RawList list{kNone, length, op.item.dtype(), DimsOf(op.item)};
  list.storage = NewListStorage(b, list);
  // A kernel can share a large fill among the cores.
  const Dim rows = b.KnownInt(length).value_or(0);
  const bool by_kernel = zeroed && rows.least() > 0 && (rows * ElementCount(list.item)).most() <= kMaxElements;
  const ValueId zeros_from = zeroed && !by_kernel ? b.Int(0) : kNone;
  b.Emit(
      Reserve{.list = {list.storage}, .length = length, .site = b.AddSite(), .bound = bound, .zeros_from = zeros_from});
  if (by_kernel) {
    const Dims shape = WithRows(rows, list.item);
    Write(b, BroadcastTo(b, Number(b, ConstantOf(list.dtype, 0)), shape), DenseView({list.storage}, shape),
          /*defines=*/false);
  }
  return list;
}

// Gives a mutable list `length` slots; the new ones are zeros.
void Resize(Builder& b, RawList& list, ValueId length) {
  b.Emit(Reserve{.list = {list.storage}, .length = length, .site = b.AddSite(), .zeros_from = list.length});
  list.length = length;
}

void GrowToHold(Builder& b, RawList& list, ValueId index) {
  Resize(b, list, b.Apply(Opcode::kMax, {list.length, Plus(b, index, 1)}));
}

ValueId CheckedLength(const ListOp& op, int i) {
  op.b.Require(op.b.Apply(Opcode::kLessEqual, {op.b.Int(0), op.Int(i)}), "a list cannot have $0 elements", {op.Int(i)});
  return op.Int(i);
}

Outputs Empty(const ListOp& op) { return {NewList(op, op.b.Int(0), /*zeroed=*/false, op.Int(1))}; }

Outputs Reserved(const ListOp& op) { return {NewList(op, CheckedLength(op, 1), /*zeroed=*/true, op.b.Int(-1))}; }

Outputs Zeros(const ListOp& op) { return {NewList(op, op.list().length, /*zeroed=*/true, op.b.Int(-1))}; }

Outputs Push(const ListOp& op) {
  Builder& b = op.b;
  RawList list = MutableCopy(b, op.list());
  list.length = Plus(b, list.length, 1);
  b.Emit(Reserve{.list = {list.storage}, .length = list.length, .site = b.AddSite(), .is_push = true});
  Write(b, op.dense(1), SlotView(b, list, op.list().length), /*defines=*/false);
  return {list};
}

// It only reads, so a list that is also used elsewhere is not copied.
Outputs Pop(const ListOp& op) {
  Builder& b = op.b;
  RawList list = op.list();
  b.Require(b.Apply(Opcode::kLess, {b.Int(0), list.length}), "pops from an empty list");
  list.length = Plus(b, list.length, -1);
  return {list, ReadSlot(b, list, list.length)};
}

Outputs Get(const ListOp& op) {
  CheckIndices(op.b, op.dense(1), op.list().length, kOutOfRange);
  return {ReadSlot(op.b, op.list(), op.Int(1))};
}

Outputs Set(const ListOp& op) {
  Builder& b = op.b;
  RawList list = MutableCopy(b, op.list());
  if (op.node.attrs.Bool("resize_if_index_out_of_bounds")) GrowToHold(b, list, op.Int(1));
  CheckIndices(b, op.dense(1), list.length, kOutOfRange);
  Write(b, op.dense(2), SlotView(b, list, op.Int(1)), /*defines=*/false);
  return {list};
}

Outputs Resized(const ListOp& op) {
  const ValueId length = CheckedLength(op, 1);
  RawList list = MutableCopy(op.b, op.list());
  Resize(op.b, list, length);
  return {list};
}

Outputs Length(const ListOp& op) { return {FromScalar(op.b, op.b.Cast(op.list().length, kInt32))}; }

Outputs ElementShape(const ListOp& op) {
  return {FromInts(op.b, op.node.outputs[0].dtype(), {op.item.rank()}, op.item.dims())};
}

// Of a tensor with any number of rows.
Outputs FromBox(const ListOp& op, const Box& box) {
  Builder& b = op.b;
  const Address rows{NewBox(b, Type::Scalar(kInt64)).storage};
  b.Emit(HostCall{.kind = HostCall::Kind::kRows, .inputs = {{{box.storage}}}, .outputs = {rows}, .site = b.AddSite()});
  return {MutableCopy(b, {box.storage, b.LoadNow(rows, kInt64), op.item.dtype(), DimsOf(op.item)})};
}

Outputs FromTensor(const ListOp& op) {
  if (const auto* box = std::get_if<Box>(op.inputs.data())) return FromBox(op, *box);
  const Dense& x = op.dense(0);
  const RawList list = NewList(op, op.b.Int(x->shape[0]), /*zeroed=*/false, op.b.Int(-1));
  Write(op.b, x, DenseView({list.storage}, x->shape), /*defines=*/false);
  return {list};
}

Outputs Stack(const ListOp& op) {
  Builder& b = op.b;
  const RawList& list = op.list();
  const Type& type = op.node.outputs[0];
  if (type.dim(0).is_fixed()) {
    const ValueId rows = b.Int(type.dim(0));
    b.Require(b.Apply(Opcode::kEqual, {list.length, rows}), "expects $0 elements, but the list has $1",
              {rows, list.length});
  }
  if (IsDenseType(type)) return {Snapshot(b, list.dtype, DimsOf(type), DenseView({list.storage}, DimsOf(type)))};
  const Box box = NewBox(b, type);
  b.Emit(HostCall{.kind = HostCall::Kind::kBox,
                  .inputs = {{{list.storage}, WithRows(-1, list.item)}},
                  .outputs = {{box.storage}},
                  .rows = list.length,
                  .site = b.AddSite()});
  return {box};
}

// The view and the offsets of the slots at `indices`.
std::pair<View, Dense> LocateSlots(Builder& b, const RawList& list, const Dense& indices) {
  View view = DenseView({list.storage}, WithRows(1, list.item));
  const Dense stride = FromScalar(b, b.Int(view.strides[0]));
  view.strides[0] = 0;
  const Dense checked = CheckIndices(b, indices, list.length, kOutOfRange);
  return {view,
          Map(b, Opcode::kMul, {Reshape(b, checked, WithRows(indices->size(), Dims(list.item.size(), 1))), stride})};
}

Outputs GatherItems(const ListOp& op) {
  const auto [view, offsets] = LocateSlots(op.b, op.list(), op.dense(1));
  return {Gather(op.b, op.list().dtype, WithRows(op.dense(1)->size(), op.list().item), view, offsets)};
}

Outputs ScatterItems(const ListOp& op) {
  Builder& b = op.b;
  const Dense& rows = op.dense(1);
  const Dense& indices = op.dense(2);
  const ValueId row_count = b.Int(rows->shape[0]);
  const ValueId index_count = b.Int(indices->size());
  b.Require(b.Apply(Opcode::kEqual, {row_count, index_count}), "cannot put $0 rows at $1 indices",
            {row_count, index_count});
  if (rows->shape[0] != indices->size()) return {op.list()};
  RawList list = MutableCopy(b, op.list());
  GrowToHold(b, list, b.Cast(ReduceAll(b, Opcode::kMax, indices), kInt64));
  const auto [view, offsets] = LocateSlots(b, list, indices);
  Scatter(b, rows, view, offsets, std::nullopt);
  return {list};
}

Outputs Sum(const ListOp& op) {
  Builder& b = op.b;
  const RawList sum = MutableCopy(b, op.list());
  for (int i = 1; i < std::ssize(op.inputs) && IsNumeric(sum.dtype); ++i) {
    const RawList& term = op.list(i);
    b.Require(b.Apply(Opcode::kEqual, {sum.length, term.length}), "cannot add lists of $0 and $1 elements",
              {sum.length, term.length});
    LowerCount({.b = b, .begin = b.Int(0), .end = sum.length}, [&](ValueId index, const Outputs& none) {
      Write(b, ReadSlot(b, term, index), SlotView(b, sum, index), /*defines=*/false, Opcode::kAdd);
      return none;
    });
  }
  return {sum};
}

using Items = ListRule::Items;

constexpr ListRule kRules[] = {
    {.op = "EmptyTensorList", .lower = Empty, .shape_input = 0},
    {.op = "TensorListReserve", .lower = Reserved, .shape_input = 0},
    {.op = "TensorListPushBack", .lower = Push, .items = Items::kOne, .items_input = 1},
    {.op = "TensorListPopBack", .lower = Pop, .items = Items::kOne, .shape_input = 1},
    {.op = "TensorListGetItem", .lower = Get, .items = Items::kOne, .shape_input = 2},
    {.op = "TensorListSetItem", .lower = Set, .items = Items::kOne, .items_input = 2},
    {.op = "TensorListResize", .lower = Resized},
    {.op = "TensorListLength", .lower = Length},
    {.op = "TensorListElementShape", .lower = ElementShape},
    {.op = "TensorListFromTensor", .lower = FromTensor, .items = Items::kRows, .items_input = 0, .shape_input = 1},
    {.op = "TensorListStack", .lower = Stack, .items = Items::kRows, .shape_input = 1},
    {.op = "TensorListGather", .lower = GatherItems, .items = Items::kRows, .shape_input = 2},
    {.op = "TensorListScatterIntoExistingList", .lower = ScatterItems, .items = Items::kRows, .items_input = 1},
    {.op = "ZerosLike", .lower = Zeros},
    {.op = "AddN", .lower = Sum},
};

}  // namespace

RawList MutableCopy(Builder& b, RawList list) {
  const StorageId from = std::exchange(list.storage, NewListStorage(b, list));
  b.Emit(Copy{{from}, {list.storage}, list.length, b.AddSite()});
  return list;
}

const ListRule* FindListRule(const OpDef& op) { return FindRule(kRules, op); }

}  // namespace loopgrad::internal::native
