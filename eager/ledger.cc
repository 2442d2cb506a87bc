#include "loopgrad/eager/ledger.h"

namespace loopgrad::internal {

Ledger::Ledger() : chain_(std::make_shared<Chain>()) {}

Ledger::~Ledger() {
  Note* note = nullptr;
  {
    const std::lock_guard lock(chain_->mutex);
    chain_->is_closed = true;
    note = chain_->first;
  }
  while (note != nullptr) Free(std::exchange(note, note->next_));
}

void Ledger::Add(absl::Span<const Tensor> outputs, std::unique_ptr<Note> note) {
  std::shared_ptr<Origin> made;
  Origin* origin = nullptr;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const TensorState& state = *TensorAccess::State(outputs[i]);
    if (!CarriesDerivative(state.value)) continue;
    if (state.origin == nullptr) {
      if (made == nullptr) made = std::make_shared<Origin>();
      state.origin = made;
      state.result_index = i;
    }
    origin = state.origin.get();
  }
  if (origin == nullptr) return;
  origin->places_.push_back({chain_, note.get()});
  const std::lock_guard lock(chain_->mutex);
  note->next_ = chain_->first;
  if (note->next_ != nullptr) note->next_->previous_ = note.get();
  chain_->first = note.release();
}

Note* Ledger::Find(const Tensor& tensor) const {
  const Origin* origin = TensorAccess::State(tensor)->origin.get();
  if (origin == nullptr) return nullptr;
  for (const Origin::Place& place : origin->places_) {
    if (place.chain == chain_) return place.note;
  }
  return nullptr;
}

void Ledger::Remove(Chain& chain, Note* note) {
  {
    const std::lock_guard lock(chain.mutex);
    if (chain.is_closed) return;
    (note->previous_ ? note->previous_->next_ : chain.first) = note->next_;
    if (note->next_ != nullptr) note->next_->previous_ = note->previous_;
  }
  Free(note);
}

// Deleting a note may release others. Those wait in a list, for the outermost call.
void Ledger::Free(Note* note) {
  thread_local Note* waiting = nullptr;
  thread_local bool is_freeing = false;
  note->next_ = std::exchange(waiting, note);
  if (std::exchange(is_freeing, true)) return;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_);
  is_freeing = false;
}

Origin::~Origin() {
  for (const Place& place : places_) Ledger::Remove(*place.chain, place.note);
}

}  // namespace loopgrad::internal
