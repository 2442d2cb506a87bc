// Passing a value round a loop, or out of a branch.
#ifndef LOOPGRAD_COMPILER_LOWERING_REPRESENTATION_H_
#define LOOPGRAD_COMPILER_LOWERING_REPRESENTATION_H_

#include "loopgrad/compiler/lowering/lowered.h"
#include "loopgrad/graph/func_graph.h"

namespace loopgrad::internal::native {

// A value as it passes: in registers, in a storage, or both, as a list's length and items do.
struct FlatValue {
  ValueIds values;
  StorageId storage = kNone;
};

// How the lists of one family are held. By default they are boxes.
struct ListForm {
  // That of a raw list.
  const Type* item = nullptr;
  // In a worker: the argument that they all lie in, if none is ever changed.
  StorageId shared = kNone;
  bool is_on_tape = false;
};

// Whether a tensor may come from a scatter at an index that is not constant. That needs it in memory.
bool IsUpdatedByIndex(const FuncGraph& graph, Port port);

// The one form that all values of a type take where paths of control join.
class Representation {
 public:
  // A tensor that `is_indexed` passes in memory, though it is small.
  Representation(Builder& b, const Type& type, const ListForm& list = {}, bool is_indexed = false);

  // The storage is a copy, so that a loop's variables can be assigned in any order.
  FlatValue Flatten(const Lowered& value) const;
  Lowered Unflatten(const FlatValue& flat) const;

  // A storage for such values, at the current level; kNone if they need none.
  StorageId NewStorage() const;
  // Copies the value's storage, if it has one.
  void Move(const FlatValue& flat, StorageId to) const;

 private:
  Builder& b_;
  const Type& type_;
  ListForm list_;
  bool is_in_registers_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_REPRESENTATION_H_
