#include "loopgrad/compiler/lowering/conduit.h"

namespace loopgrad::internal::native {

Conduit::Conduit(Builder& b, const Type& type, const Type* item) : b_(b), type_(type), item_(item) {}

StorageId Conduit::NewStorage() const {
  if (item_) return b_.Add({Storage::Kind::kList, item_->dtype(), item_->element_count().value()});
  if (!IsDenseType(type_)) return NewBox(b_, type_).storage;
  return b_.IsSmall(type_.sizes()) ? kNone : b_.NewBuffer(type_.dtype(), type_.element_count().value()).storage;
}

void Conduit::Move(const Parcel& parcel, StorageId to) const {
  if (parcel.storage == kNone) return;
  b_.Emit(Copy{{parcel.storage}, {to}, item_ ? parcel.values[0] : kNone, item_ ? b_.AddSite() : kNone});
}

Conduit::Parcel Conduit::Wrap(const Lowered& value) const {
  Parcel parcel;
  if (IsDenseType(type_)) {
    const Dense x = AsDense(b_, value, type_);
    if (!x->is_small()) return {.storage = MutableCopy(b_, x).storage};
    for (const Interval run : VectorRuns(b_, x->dtype, x->shape)) parcel.values.push_back(PackRun(b_, x->scalars, run));
    return parcel;
  }
  const auto* list = std::get_if<RawList>(&value);
  parcel = list ? Parcel{{list->length}, list->storage} : Parcel{.storage = AsBox(b_, value).storage};
  const StorageId own = NewStorage();
  Move(parcel, own);
  return {parcel.values, own};
}

Lowered Conduit::Unwrap(const Parcel& parcel) const {
  if (item_) {
    const Dim length = type_.length();
    return RawList{parcel.storage, length.known() ? b_.Int(length.value()) : parcel.values[0], item_->dtype(),
                   item_->sizes()};
  }
  if (!IsDenseType(type_)) return Box{parcel.storage};
  if (parcel.storage != kNone) return FromMemory(b_, type_.dtype(), type_.sizes(), {parcel.storage});
  ValueIds scalars;
  for (ValueId vector : parcel.values) b_.Unpack(vector, scalars);
  return FromScalars(b_, type_.dtype(), type_.sizes(), std::move(scalars));
}

}  // namespace loopgrad::internal::native
