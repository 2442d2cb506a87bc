// Passing a value round a loop, or out of a branch.
#ifndef LOOPGRAD_COMPILER_LOWERING_CONDUIT_H_
#define LOOPGRAD_COMPILER_LOWERING_CONDUIT_H_

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

// The one form in which values of a type pass: some parameters, a storage, or both.
class Conduit {
 public:
  // `item` is that of a raw list, or null.
  Conduit(Builder& b, const Type& type, const Type* item);

  // A value in this form. The storage is its own, so that conduits can be filled in any order.
  struct Parcel {
    ValueIds values;
    StorageId storage = kNone;
  };

  Parcel Wrap(const Lowered& value) const;
  Lowered Unwrap(const Parcel& parcel) const;

  // A storage for the parcels, at the current level; kNone if they need none.
  StorageId NewStorage() const;
  // Copies the parcel's storage, if it has one.
  void Move(const Parcel& parcel, StorageId to) const;

 private:
  Builder& b_;
  const Type& type_;
  const Type* item_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_CONDUIT_H_
