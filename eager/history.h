// The operations that an eager tape has recorded, and the backward pass over them.

#ifndef LOOPGRAD_EAGER_HISTORY_H_
#define LOOPGRAD_EAGER_HISTORY_H_

#include <memory>
#include <optional>
#include <variant>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/eager/ledger.h"
#include "loopgrad/eager/listeners.h"

namespace loopgrad::internal {

// One operation on a tape. A value that its derivative does not read is hollow: it has only a dtype and a shape.
struct Entry : Note {
  // A float scalar that the tape saw computed. Its tensor would take ten times the memory.
  struct Number {
    double value;
    DType dtype;
    int result_index;
  };
  using Kept = std::variant<Tensor, Number>;

  struct Input {
    // Zero unless the tape followed it.
    TensorId id = 0;
    // If the tape has the operation that made it: that entry, and what keeps it.
    Entry* producer = nullptr;
    std::shared_ptr<Origin> origin;
    Kept value;
  };

  struct Output {
    TensorId id;
    // Without its origin, or the entry would keep itself.
    Kept value;
  };

  // What most operations lack, kept apart so that a long tape is small.
  struct Extras {
    std::shared_ptr<const CustomRule> rule;
    Attrs attrs;
  };

  const CustomRule* rule() const { return extras ? extras->rule.get() : nullptr; }
  const Attrs& attrs() const;

  const OpDef* op = nullptr;
  std::unique_ptr<const Extras> extras;
  std::source_location location;
  absl::InlinedVector<Input, 2> inputs;
  absl::InlinedVector<Output, 1> outputs;
  // Its place in the order of recording.
  int64_t sequence = 0;
  // The last walk that reached it, and whether it led to a source when that was last asked.
  int64_t pass : 62 = 0;
  bool leads_to_source : 1 = false;
  // Whether it is an Eigh or an Svd with repeated values, or is computed from one. It then keeps all its inputs.
  bool follows_tie : 1 = false;
};

// The tensor as the other listeners know it, so that they can differentiate what is made of it.
Tensor InputOf(const Entry::Input& input);
// The same for a value that an entry has kept without its identity.
Tensor Restore(Value value, TensorId id, const std::shared_ptr<Origin>& origin, int result_index);

// Whether `entries`, which follow a tie and come latest first, use its vectors in a way that a graph can repeat.
bool ShouldReplay(absl::Span<const Entry* const> entries);
// The inputs that the tape follows and none of the entries makes, once each.
std::vector<const Entry::Input*> InputsFromOutside(absl::Span<const Entry* const> entries);
// Traces the entries, and calls what `derive` makes of the tensors that then stand for `ys` and `xs`. If the trace
// fails, the one result has the error.
Tensors Replay(absl::Span<const Entry* const> entries, absl::Span<const TensorId> ys, absl::Span<const TensorId> xs,
               absl::FunctionRef<Tensors(const Tensors& ys, const Tensors& xs)> derive);

// Nothing unless the defined `tensor` is an eager float scalar that is not hollow.
std::optional<Entry::Number> AsNumber(const Tensor& tensor);

class History {
 public:
  // `tensor` is eager and differentiable.
  void Watch(const Tensor& tensor);
  bool Follows(const Tensor& tensor) const { return ledger_.Find(tensor) || watched_.contains(IdOf(tensor)); }
  // Does nothing unless it follows an input.
  void Record(const Operation& operation);

  // Whether the entry of `operation` would follow a tie.
  bool FollowsTie(const Operation& operation) const;
  int64_t recorded() const { return recorded_; }
  // The entries that follow a tie and that `y` is computed from, the latest first.
  std::vector<const Entry*> EntriesSinceTie(const Tensor& y);

  // The gradients of the eager `ys` by the eager `xs`; undefined where there is no path. An undefined cotangent
  // stands for ones. If it `is_last`, each entry gives up its values as soon as it has run.
  absl::StatusOr<Tensors> Backward(const Tensors& ys, const Tensors& xs, const Tensors& cotangents, bool is_last);

 private:
  // A hollow tensor has a dtype and a shape but no elements. It stands in for a value that no derivative reads, so that
  // the value can be freed. Only floats are hollowed: anything else is returned whole.
  Tensor Hollow(const Tensor& tensor);

  Ledger ledger_;
  absl::flat_hash_set<TensorId> watched_;
  // Most values have the shape of the one before, and share this.
  Tensor last_hollow_;
  int64_t recorded_ = 0;
  // The sequence of the first entry that follows a tie, if there is one.
  std::optional<int64_t> first_tie_;
  int64_t passes_ = 0;
  bool is_going_backward_ = false;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_HISTORY_H_
