// What a tensor of the IR is at run time.

#ifndef LOOPGRAD_GRAPH_VALUE_H_
#define LOOPGRAD_GRAPH_VALUE_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/array.h"
#include "loopgrad/graph/shared_vector.h"

namespace loopgrad::internal {

class ListValue;
class Origin;
struct OptionalValue;
struct VariableState;

// A value of a dtype that is only carried along. `text` is what a message shows of it.
struct ForeignValue {
  DType dtype;
  std::string text;
};

// An array, a list, an optional, a variable's handle, or nothing. Copies are cheap and behave as values.
class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Value() = default;
  Value(Array array) : held_(std::move(array)) {}
  Value(ListValue list);
  Value(OptionalValue optional);
  Value(std::shared_ptr<VariableState> variable) : held_(std::move(variable)) {}
  Value(ForeignValue foreign) : held_(std::make_shared<const ForeignValue>(std::move(foreign))) {}
  // NOLINTEND(google-explicit-constructor)

  bool empty() const { return held_.index() == 0; }
  bool is_array() const { return std::holds_alternative<Array>(held_); }
  // Only if is_array().
  const Array& array() const { return *std::get_if<Array>(&held_); }
  Array& array() { return *std::get_if<Array>(&held_); }

  // Each is null if the value is of another kind.
  const ListValue* list() const { return Pointer<ListValue>(); }
  const OptionalValue* optional() const { return Pointer<const OptionalValue>(); }
  // Of a mirrored variable, the copy of this thread's replica, or else the first.
  VariableState* variable() const;
  // The variable that a handle stands for, even if that is mirrored.
  VariableState* whole_variable() const { return Pointer<VariableState>(); }
  const ForeignValue* foreign() const { return Pointer<const ForeignValue>(); }

  // The list(), to change. It is copied first if another Value shares it.
  absl::StatusOr<ListValue*> MutableList();

  DType dtype() const;
  // Takes constant time, so a list is just a variant.
  Type type() const;

 private:
  template <typename T>
  T* Pointer() const {
    const auto* pointer = std::get_if<std::shared_ptr<T>>(&held_);
    return pointer ? pointer->get() : nullptr;
  }

  std::variant<std::monostate, Array, std::shared_ptr<ListValue>, std::shared_ptr<const OptionalValue>,
               std::shared_ptr<VariableState>, std::shared_ptr<const ForeignValue>>
      held_;
};

using Values = absl::InlinedVector<Value, 4>;

// A TensorList. A slot that was never set holds an empty Value.
class ListValue {
 public:
  static constexpr int64_t kUnbounded = -1;

  ListValue(DType element_dtype, Shape element_shape, int64_t max_size = kUnbounded)
      : element_dtype_(element_dtype), element_shape_(std::move(element_shape)), max_size_(max_size) {}
  ListValue(ListValue&& other) noexcept;
  ListValue& operator=(ListValue&&) = delete;
  ~ListValue();

  DType element_dtype() const { return element_dtype_; }
  // As declared; every element fits it.
  const Shape& element_shape() const { return element_shape_; }
  // The length that pushes may not pass, or kUnbounded.
  int64_t max_size() const { return max_size_; }

  int64_t size() const { return items_.size(); }
  const Value& operator[](int64_t i) const { return items_[i]; }
  Value& operator[](int64_t i) { return items_.Mutable(i); }

  // Drops elements or adds unset slots.
  absl::Status Resize(int64_t size);
  // A list like this one with `size` unset slots.
  absl::StatusOr<ListValue> Blank(int64_t size) const;
  // Takes constant time, but counts against the memory limit in full.
  absl::StatusOr<ListValue> Copy() const;

 private:
  DType element_dtype_;
  Shape element_shape_;
  int64_t max_size_;
  int64_t charged_bytes_ = 0;
  SharedVector<Value> items_;
};

// TensorFlow's Optional: a tuple of values, or none.
struct OptionalValue {
  std::optional<std::vector<Value>> components;
};

// What tapes know an eager tensor or a variable by. No id is used twice.
using TensorId = uint64_t;
TensorId NewTensorId();
// An id above all that any thread has been given, and below all that this one will be.
TensorId FenceTensorIds();

// A variable. Every handle to it shares this.
struct VariableState {
  // What tapes know the present value by: the id and the origin of a tensor. The id is zero until one asks.
  struct Version {
    TensorId id = 0;
    std::shared_ptr<Origin> origin;
    int result_index = 0;
  };

  // The caller holds `mutex`.
  void Set(Array next) {
    value = std::move(next);
    version = {};
  }

  TensorId id = NewTensorId();
  bool trainable = true;
  std::string name;
  Type declared;
  std::mutex mutex;
  std::optional<Array> value;  // Guarded by `mutex`.
  Version version;             // Likewise.

  // A mirrored variable has no value, but a copy for each of its replicas in this process.
  std::vector<std::shared_ptr<VariableState>> copies;
  // Their ReplicaLink::Place::group, which the copies note too.
  uint64_t group = 0;
  // Of such a copy.
  std::weak_ptr<VariableState> mirrored;

  // Null unless this thread is one of those replicas.
  VariableState* OwnCopy() const;
};

inline VariableState* Value::variable() const {
  VariableState* whole = whole_variable();
  if (whole == nullptr || whole->copies.empty()) return whole;
  VariableState* own = whole->OwnCopy();
  return own ? own : whole->copies[0].get();
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_VALUE_H_
