#include "loopgrad/compiler/llvm/lanes.h"

#include <algorithm>
#include <numeric>

#include "loopgrad/compiler/llvm/folds.h"
#include "loopgrad/compiler/llvm/operations.h"

namespace loopgrad::internal::native {

using llvm::Value;

Lanes::Lanes(Emitter& e, const Program& gang)
    : e_(e),
      count_(gang.lanes),
      mask_type_(e.TypeOf(gang.target.has_masks ? kBool : (gang.lane_dtype == kFloat32 ? kInt32 : kInt64), count_)),
      active_(llvm::Constant::getAllOnesValue(mask_type_)) {}

Value* Lanes::Numbers() const {
  std::vector<uint64_t> numbers(count_);
  std::iota(numbers.begin(), numbers.end(), 0);
  return llvm::ConstantDataVector::get(e_.getContext(), numbers);
}

// It is done once, where the scalar is made, and so outside the loops that this is.
Value* Lanes::Spread(Value* value) {
  if (!IsUniform(value)) return value;
  Value*& spread = spread_[value];
  if (spread != nullptr) return spread;
  const llvm::IRBuilderBase::InsertPointGuard resume(e_);
  if (auto* maker = llvm::dyn_cast<llvm::Instruction>(value)) {
    e_.SetInsertPoint(maker->getParent(), llvm::isa<llvm::PHINode>(maker) ? maker->getParent()->getFirstNonPHIIt()
                                                                          : std::next(maker->getIterator()));
  }
  if (value->getType()->isIntegerTy(1)) value = e_.CreateSExt(value, mask_type_->getScalarType());
  return spread = e_.CreateVectorSplat(count_, value);
}

Value* Lanes::AsMask(Value* bits) { return e_.CreateSExt(bits, mask_type_); }

Value* Lanes::AsBits(Value* mask) { return e_.target().has_masks ? mask : e_.CreateIsNeg(mask); }

bool Lanes::IsAll(Value* mask) const { return mask == llvm::Constant::getAllOnesValue(mask_type_); }

Value* Lanes::And(Value* a, Value* b) { return IsAll(a) ? Spread(b) : e_.CreateAnd(Spread(a), Spread(b)); }

Value* Lanes::AsInteger(Value* mask) { return e_.CreateBitCast(AsBits(mask), e_.getIntNTy(count_)); }

Value* Lanes::Select(Value* mask, Value* chosen, Value* other) {
  if (chosen == other || IsAll(mask)) return Spread(chosen);
  return e_.CreateSelect(IsUniform(mask) ? mask : AsBits(mask), Spread(chosen), Spread(other));
}

Value* Lanes::Greatest(Value* integers) {
  Value* zero = llvm::Constant::getNullValue(integers->getType());
  if (!IsUniform(integers)) integers = e_.CreateIntMaxReduce(Select(active_, integers, zero), /*IsSigned=*/true);
  return e_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, integers, llvm::Constant::getNullValue(integers->getType()));
}

Value* Lanes::Apply(const Operation& operation, absl::Span<const Operand> operands, Operate operate) {
  const Opcode code = operation.code;
  Values values;
  for (const Operand& operand : operands) values.push_back(operand.value);
  if (code != Opcode::kAcross && std::ranges::all_of(values, IsUniform)) return operate(operation, values);
  if (code == Opcode::kSelect) return Select(values[0], values[1], values[2]);
  for (Value*& value : values) value = Spread(value);
  if (operation.dtype == kBool && (code == Opcode::kAnd || code == Opcode::kOr || code == Opcode::kNot)) {
    return operate(operation, values);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (operands[i].dtype == kBool) values[i] = AsBits(values[i]);
    // What an idle lane holds could send a function down its slow paths.
    if (IsCall(code) && !IsUniform(operands[i].value) && IsFloat(operands[i].dtype)) {
      values[i] = Select(active_, values[i], e_.Number(FloatConstant(operands[i].dtype, 0.5)));
    }
  }
  if (code == Opcode::kAcross)
    return Folded(e_, {static_cast<Opcode>(operation.immediate), operation.dtype}, values[0]);
  Value* result = operate(operation, values);
  return operation.dtype == kBool ? AsMask(result) : result;
}

llvm::Type* Lanes::StoredType(DType dtype) {
  return dtype == kBool ? llvm::FixedVectorType::get(e_.getInt8Ty(), count_) : e_.TypeOf(dtype, count_);
}

Value* Lanes::AsStored(Value* value, DType dtype) {
  return dtype == kBool ? e_.CreateZExt(AsBits(Spread(value)), StoredType(dtype)) : Spread(value);
}

Value* Lanes::FromStored(Value* stored, DType dtype) {
  return dtype == kBool ? AsMask(e_.CreateIsNotNull(stored)) : stored;
}

Value* Lanes::FirstPointer(const Place& place) {
  Value* offset = place.offsets ? e_.CreateAdd(place.offset, e_.Lane(place.offsets, 0)) : place.offset;
  return e_.Offset(place.start, place.dtype, e_.Plus(e_.Int(0), offset, place.is_private ? count_ : 1));
}

Value* Lanes::Pointers(const Place& place) {
  Value* offsets = place.offset == e_.Int(0) ? place.offsets : e_.CreateAdd(place.offsets, Spread(place.offset));
  offsets = Select(active_, offsets, e_.Int(0));
  if (place.is_private) offsets = e_.CreateAdd(e_.CreateMul(offsets, Spread(e_.Int(count_))), Numbers());
  return e_.Offset(place.start, place.dtype, offsets);
}

Value* Lanes::Read(const Place& place) {
  if (place.offsets == nullptr && !place.is_private) return e_.Load(FirstPointer(place), place.dtype);
  llvm::Type* type = StoredType(place.dtype);
  const llvm::Align alignment(SizeOf(place.dtype));
  Value* zeros = llvm::Constant::getNullValue(type);
  Value* stored = nullptr;
  if (place.offsets == nullptr) {
    stored = e_.CreateAlignedLoad(type, FirstPointer(place), alignment);
  } else if (place.is_consecutive && !place.is_private) {
    stored = e_.CreateMaskedLoad(type, FirstPointer(place), alignment, AsBits(active_), zeros);
  } else {
    stored = e_.CreateMaskedGather(type, Pointers(place), alignment, /*Mask=*/nullptr, zeros);
  }
  return FromStored(stored, place.dtype);
}

void Lanes::Overwrite(const Place& place, Value* value) { e_.Store(FirstPointer(place), AsStored(value, place.dtype)); }

// Without registers for masks, a masked store is slow or a branch for each lane. An idle lane's private element can
// instead be written as it was.
void Lanes::Write(const Place& place, Value* value) {
  if (place.offsets == nullptr && !place.is_private) return e_.Store(FirstPointer(place), value);
  const llvm::Align alignment(SizeOf(place.dtype));
  if (place.is_private && (IsAll(active_) || !e_.target().has_masks)) {
    if (!IsAll(active_)) value = Select(active_, value, Read(place));
    if (place.offsets == nullptr) return Overwrite(place, value);
    e_.CreateMaskedScatter(AsStored(value, place.dtype), Pointers(place), alignment);
    return;
  }
  Value* stored = AsStored(value, place.dtype);
  const bool is_run = place.offsets == nullptr || (place.is_consecutive && !place.is_private);
  const auto write = [&](Value* bits) {
    if (!is_run) {
      e_.CreateMaskedScatter(stored, Pointers(place), alignment, bits);
    } else if (bits == nullptr) {
      e_.Store(FirstPointer(place), stored);
    } else {
      e_.CreateMaskedStore(stored, FirstPointer(place), alignment, bits);
    }
  };
  if (e_.target().has_masks) return write(AsBits(active_));
  e_.IfElse(Any(e_.CreateNot(active_)), [&] { write(AsBits(active_)); }, [&] { write(nullptr); });
}

}  // namespace loopgrad::internal::native
