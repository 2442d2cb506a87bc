#include "loopgrad/graph/value.h"

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/memory.h"
#include "loopgrad/graph/replica_link.h"

namespace loopgrad::internal {
namespace {

// A slot, and the heap block of a small array in it, which is not counted by itself.
constexpr int64_t kBytesPerSlot = sizeof(Value) + 96;

// Each thread takes ids a block at a time.
constexpr TensorId kIdsPerBlock = 1 << 16;
std::atomic<TensorId> next_block = kIdsPerBlock;
thread_local TensorId next_id = 0;

}  // namespace

TensorId FenceTensorIds() {
  next_id = next_block.fetch_add(kIdsPerBlock, std::memory_order_relaxed);
  return next_id++;
}

TensorId NewTensorId() { return next_id % kIdsPerBlock == 0 ? FenceTensorIds() : next_id++; }

Value::Value(ListValue list) : held_(std::make_shared<ListValue>(std::move(list))) {}

Value::Value(OptionalValue optional) : held_(std::make_shared<const OptionalValue>(std::move(optional))) {}

absl::StatusOr<ListValue*> Value::MutableList() {
  auto& list = *std::get_if<std::shared_ptr<ListValue>>(&held_);
  if (list.use_count() > 1) {
    LG_ASSIGN_OR_RETURN(ListValue copy, list->Copy());
    list = std::make_shared<ListValue>(std::move(copy));
  }
  return list.get();
}

DType Value::dtype() const {
  if (is_array()) return array().dtype();
  if (variable()) return kResource;
  if (foreign()) return foreign()->dtype;
  return empty() ? kNoDType : kVariant;
}

Type Value::type() const {
  if (is_array()) return array().type();
  return variable() ? Type::Resource(variable()->declared, variable()->name) : Type::Any(dtype());
}

ListValue::ListValue(ListValue&& other) noexcept
    : element_dtype_(other.element_dtype_),
      element_shape_(std::move(other.element_shape_)),
      max_size_(other.max_size_),
      charged_bytes_(std::exchange(other.charged_bytes_, 0)),
      items_(std::move(other.items_)) {}

ListValue::~ListValue() { RefundMemory(charged_bytes_); }

absl::Status ListValue::Resize(int64_t size) {
  if (size < 0 || size > kMaxElements / kBytesPerSlot) return InvalidArgument("a list cannot have ", size, " elements");
  if (const int64_t more = size * kBytesPerSlot - charged_bytes_; more > 0) {
    LG_RETURN_IF_ERROR(ChargeMemory(more));
    charged_bytes_ += more;
  }
  items_.Resize(size);
  return absl::OkStatus();
}

absl::StatusOr<ListValue> ListValue::Blank(int64_t size) const {
  ListValue blank(element_dtype_, element_shape_, max_size_);
  LG_RETURN_IF_ERROR(blank.Resize(size));
  return blank;
}

absl::StatusOr<ListValue> ListValue::Copy() const {
  LG_ASSIGN_OR_RETURN(ListValue copy, Blank(size()));
  copy.items_ = items_;
  return copy;
}

VariableState* VariableState::OwnCopy() const {
  const ReplicaLink* link = ReplicaLink::Current();
  return link && link->place.group == group && !copies.empty() ? copies[link->place.local_id].get() : nullptr;
}

}  // namespace loopgrad::internal
