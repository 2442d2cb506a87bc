// The values of a gang, and its memory.
#ifndef LOOPGRAD_COMPILER_LLVM_LANES_H_
#define LOOPGRAD_COMPILER_LLVM_LANES_H_

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/llvm/emitter.h"

namespace loopgrad::internal::native {

// A value is a scalar if it is uniform, and else a vector with an element for each lane. Such a vector of bools is a
// mask. Unless the target has registers for those, each of its elements is as wide as the gang's floats, and all ones
// or all zeros, which is how comparisons make them and blends take them.
class Lanes {
 public:
  struct Operand {
    llvm::Value* value;
    DType dtype;
  };

  // One element for each lane.
  struct Place {
    llvm::Value* start;
    DType dtype;
    // Whether each lane has its own memory, between that of the others.
    bool is_private;
    // In elements: an int64, and a vector of those that is added to it, or null.
    llvm::Value* offset;
    llvm::Value* offsets = nullptr;
    bool is_consecutive = false;
  };

  using Operate = absl::FunctionRef<llvm::Value*(const Operation&, const Values&)>;

  Lanes(Emitter& e, const Program& gang);

  static bool IsUniform(const llvm::Value* value) { return Emitter::LanesOf(value) == 1; }

  int count() const { return count_; }
  // The lanes that the code is for. There is always one, except in code that only computes.
  llvm::Value* active() const { return active_; }
  void set_active(llvm::Value* mask) { active_ = mask; }

  llvm::Value* Numbers() const;
  // As a vector, if it is not one yet.
  llvm::Value* Spread(llvm::Value* value);
  // A mask from a vector of bits, and those again.
  llvm::Value* AsMask(llvm::Value* bits);
  llvm::Value* AsBits(llvm::Value* mask);
  // Of masks.
  llvm::Value* And(llvm::Value* a, llvm::Value* b);
  // The integer whose bit i says whether the mask has lane i.
  llvm::Value* AsInteger(llvm::Value* mask);
  llvm::Value* Any(llvm::Value* mask) { return e_.CreateIsNotNull(AsInteger(mask)); }
  llvm::Value* Select(llvm::Value* mask, llvm::Value* chosen, llvm::Value* other);
  // The greatest of zero and the integers of the active lanes.
  llvm::Value* Greatest(llvm::Value* integers);

  // `operate` does an operation on operands that are all scalars, or all vectors whose bools are bits.
  llvm::Value* Apply(const Operation& operation, absl::Span<const Operand> operands, Operate operate);

  // Only the active lanes' places need exist, and only theirs change.
  llvm::Value* Read(const Place& place);
  void Write(const Place& place, llvm::Value* value);
  // To a private place at a uniform offset, for all the lanes.
  void Overwrite(const Place& place, llvm::Value* value);

 private:
  bool IsAll(llvm::Value* mask) const;
  // Between a value and the elements that memory has for it.
  llvm::Type* StoredType(DType dtype);
  llvm::Value* AsStored(llvm::Value* value, DType dtype);
  llvm::Value* FromStored(llvm::Value* stored, DType dtype);
  llvm::Value* FirstPointer(const Place& place);
  // Those of idle lanes point to a first element.
  llvm::Value* Pointers(const Place& place);

  Emitter& e_;
  int count_;
  llvm::Type* mask_type_;
  llvm::Value* active_;
  absl::flat_hash_map<llvm::Value*, llvm::Value*> spread_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_LANES_H_
