// What tapes and accumulators note about operations, kept only as long as it can matter.

#ifndef LOOPGRAD_EAGER_LEDGER_H_
#define LOOPGRAD_EAGER_LEDGER_H_

#include <memory>
#include <mutex>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "loopgrad/graph/census.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// What one listener knows of one operation.
class Note {
 public:
  Note() = default;
  virtual ~Note() = default;
  Note(const Note&) = delete;
  Note& operator=(const Note&) = delete;

 private:
  friend class Ledger;

  Note* previous_ = nullptr;
  Note* next_ = nullptr;
  [[no_unique_address]] Counted<Note> counted_;
};

// A ledger is the store in which one tape or accumulator keeps its notes, and finds them by a result's tensor. A note
// is freed with its ledger, or sooner with the Origin of its operation, on whichever thread drops that. However long a
// chain of notes is, freeing it takes no more stack than freeing one.
class Ledger {
 public:
  Ledger();
  ~Ledger();
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  // `outputs` are those of one operation, and no other thread has seen them.
  void Add(absl::Span<const Tensor> outputs, std::unique_ptr<Note> note);
  // The note on the operation that made `tensor`, or null. It lives at least as long as the tensor and the ledger do.
  Note* Find(const Tensor& tensor) const;

 private:
  friend class Origin;

  // What origins hold of a ledger, which they may outlive.
  struct Chain {
    std::mutex mutex;
    Note* first = nullptr;
    bool is_closed = false;
  };

  static void Remove(Chain& chain, Note* note);
  static void Free(Note* note);

  std::shared_ptr<Chain> chain_;
};

// The usage count of a recorded operation. Its results hold it, and so do the notes of the operations that use them.
class Origin {
 public:
  Origin() = default;
  ~Origin();
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;

 private:
  friend class Ledger;

  struct Place {
    std::shared_ptr<Ledger::Chain> chain;
    Note* note;
  };

  absl::InlinedVector<Place, 1> places_;
};

// Whether `value` is a result that a derivative can flow into. A variable's handle is none, as it has its own id.
inline bool CarriesDerivative(const Value& value) {
  return value.is_array() ? IsInexact(value.array().dtype()) : value.dtype() == kVariant;
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_LEDGER_H_
