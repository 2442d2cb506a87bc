#include "loopgrad/compiler/llvm/emitter.h"

#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "loopgrad/compiler/support/frame.h"
#include "loopgrad/graph/polynomial.h"

namespace loopgrad::internal::native {

Emitter::Emitter(llvm::Function* function, const Target& target) : IRBuilder(function->getContext()), target_(target) {
  function->addFnAttr(llvm::Attribute::NoUnwind);
  // Without a frame pointer the stack cannot be realigned, and spilled vectors straddle cache lines.
  function->addFnAttr("frame-pointer", "all");
  function->addFnAttr("prefer-vector-width", std::to_string(target.vector_bytes * 8));
  SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", function));
}

llvm::Type* Emitter::TypeOf(DType dtype, int lanes) {
  llvm::Type* element = getIntNTy(dtype == kBool ? 1 : 8 * SizeOf(dtype));
  if (IsFloat(dtype)) element = dtype == kFloat32 ? getFloatTy() : getDoubleTy();
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

int Emitter::LanesOf(const llvm::Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector ? static_cast<int>(vector->getNumElements()) : 1;
}

llvm::Constant* Emitter::Number(const Operation& constant, int lanes) {
  llvm::Type* type = TypeOf(constant.dtype, lanes);
  return IsFloat(constant.dtype)
             ? llvm::ConstantFP::get(type, FloatOf(constant))
             : llvm::ConstantInt::get(type, constant.immediate, /*IsSigned=*/constant.dtype != kBool);
}

llvm::Value* Emitter::RunTimeSize(int64_t index) { return Load(Offset(function()->getArg(0), kInt64, index), kInt64); }

llvm::Value* Emitter::Int(Dim value) {
  if (value.known()) return getInt64(value.value());
  if (const auto found = formulas_.find({function(), value}); found != formulas_.end()) return found->second;
  const InsertPointGuard resume(*this);
  if (llvm::Instruction* end = function()->getEntryBlock().getTerminator()) SetInsertPoint(end);
  llvm::Value* sum = Int(0);
  const Polynomial formula = value.polynomial();
  for (const auto& [factors, coefficient] : formula.terms()) {
    llvm::Value* term = Int(coefficient);
    for (const auto& size : factors) term = CreateMul(RunTimeSize(size.index), term);
    sum = CreateAdd(term, sum);
  }
  return formulas_[{function(), value}] = sum;
}

llvm::Value* Emitter::Plus(llvm::Value* index, llvm::Value* other, Dim factor) {
  if (factor == 0 || other == Int(0)) return index;
  if (factor != 1) other = CreateNSWMul(other, Int(factor));
  return index == Int(0) ? other : CreateNSWAdd(index, other);
}

llvm::Value* Emitter::Offset(llvm::Value* pointer, DType dtype, llvm::Value* elements) {
  return elements == Int(0) ? pointer : CreateGEP(dtype == kBool ? getInt8Ty() : TypeOf(dtype), pointer, elements);
}

llvm::Value* Emitter::Load(llvm::Value* pointer, DType dtype, int lanes) {
  llvm::Type* type = TypeOf(dtype, lanes);
  if (dtype == kBool) return CreateIsNotNull(CreateAlignedLoad(type->getWithNewBitWidth(8), pointer, llvm::Align(1)));
  return CreateAlignedLoad(type, pointer, llvm::Align(SizeOf(dtype)));
}

llvm::Value* Emitter::LoadFirst(llvm::Value* pointer, DType dtype, int count, int lanes) {
  if (count == lanes) return Load(pointer, dtype, lanes);
  Values mask;
  for (int lane = 0; lane < lanes; ++lane) mask.push_back(getInt1(lane < count));
  return LoadWhere(Pack(mask), pointer, dtype);
}

void Emitter::Store(llvm::Value* pointer, llvm::Value* value) {
  if (value->getType()->isIntOrIntVectorTy(1)) value = CreateZExt(value, value->getType()->getWithNewBitWidth(8));
  CreateAlignedStore(value, pointer, llvm::Align(value->getType()->getScalarSizeInBits() / 8));
}

llvm::Value* Emitter::LaneOffsets(int lanes, Dim stride) {
  return CreateMul(CreateStepVector(TypeOf(kInt64, lanes)), Spread(Int(stride), lanes));
}

llvm::Value* Emitter::LoadWhere(llvm::Value* mask, llvm::Value* pointer, DType dtype, Dim stride,
                                llvm::Value* offsets) {
  const int lanes = LanesOf(mask);
  if (lanes == 1) {
    if (offsets != nullptr) pointer = Offset(pointer, dtype, offsets);
    return CreateSelect(mask, Load(CreateSelect(mask, pointer, Scratch(8)), dtype), Number(ConstantOf(dtype, 0)));
  }
  llvm::Type* type = dtype == kBool ? TypeOf(dtype, lanes)->getWithNewBitWidth(8) : TypeOf(dtype, lanes);
  const llvm::Align alignment(SizeOf(dtype));
  llvm::Value* zeros = llvm::Constant::getNullValue(type);
  llvm::Value* loaded = nullptr;
  if (stride == 1 && offsets == nullptr) {
    loaded = CreateMaskedLoad(type, pointer, alignment, mask, zeros);
  } else if (stride == -1 && offsets == nullptr) {
    loaded = CreateVectorReverse(
        CreateMaskedLoad(type, Offset(pointer, dtype, 1 - lanes), alignment, CreateVectorReverse(mask), zeros));
  } else {
    offsets = offsets ? CreateAdd(offsets, LaneOffsets(lanes, stride)) : LaneOffsets(lanes, stride);
    loaded = CreateMaskedGather(type, Offset(pointer, dtype, offsets), alignment, mask, zeros);
  }
  return dtype == kBool ? CreateIsNotNull(loaded) : loaded;
}

void Emitter::StoreWhere(llvm::Value* mask, llvm::Value* pointer, llvm::Value* value, Dim stride) {
  if (value->getType()->isIntOrIntVectorTy(1)) value = CreateZExt(value, value->getType()->getWithNewBitWidth(8));
  const llvm::Align alignment(value->getType()->getScalarSizeInBits() / 8);
  if (stride == 1) {
    CreateMaskedStore(value, pointer, alignment, mask);
  } else {
    llvm::Value* pointers = CreateGEP(value->getType()->getScalarType(), pointer, LaneOffsets(LanesOf(mask), stride));
    CreateMaskedScatter(value, pointers, alignment, mask);
  }
}

void Emitter::Prefetch(llvm::Value* pointer, DType dtype, int count) {
  for (int i = 0; i < count; i += kCacheLine / static_cast<int>(SizeOf(dtype))) {
    CreateIntrinsic(
        llvm::Intrinsic::prefetch, {getPtrTy()},
        {Offset(pointer, dtype, i), /*writes=*/getInt32(0), /*into all caches*/ getInt32(3), /*is_data=*/getInt32(1)});
  }
}

// A vector holds more indices of 32 bits.
llvm::Value* Emitter::LanesBetween(llvm::Value* first, llvm::Value* begin, llvm::Value* end, Dim length, int lanes) {
  const DType dtype = FitsInInt32(length + lanes) ? kInt32 : kInt64;
  const auto spread = [&](llvm::Value* index) { return Spread(CreateTrunc(index, TypeOf(dtype)), lanes); };
  llvm::Value* indices = lanes == 1 ? spread(first) : CreateAdd(spread(first), CreateStepVector(TypeOf(dtype, lanes)));
  llvm::Value* are_below = CreateICmpSLT(indices, spread(end));
  return begin == Int(0) ? are_below : CreateAnd(are_below, CreateICmpSGE(indices, spread(begin)));
}

llvm::Value* Emitter::Scratch(int64_t bytes, Span span) {
  llvm::BasicBlock& entry = function()->getEntryBlock();
  llvm::Type* type = llvm::ArrayType::get(getInt8Ty(), bytes);
  llvm::AllocaInst*& memory = scratch_[{function(), span}];
  if (memory == nullptr) {
    memory = IRBuilder(&entry, entry.begin()).CreateAlloca(type);
    memory->setAlignment(llvm::Align(kFrameAlignment));
  }
  if (memory->getAllocatedType()->getArrayNumElements() < type->getArrayNumElements()) memory->setAllocatedType(type);
  return memory;
}

llvm::CallInst* Emitter::CallC(const char* name, llvm::Type* result, const Values& arguments) {
  std::vector<llvm::Type*> types;
  for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
  return CreateCall(module().getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)), arguments);
}

void Emitter::BranchUnless(llvm::Value* usual, llvm::BasicBlock* rare) {
  llvm::BasicBlock* next = NewBlock();
  CreateCondBr(usual, next, rare, llvm::MDBuilder(getContext()).createLikelyBranchWeights());
  SetInsertPoint(next);
}

llvm::Value* Emitter::IsTrueInAllLanes(llvm::Value* mask) {
  if (const auto* known = llvm::dyn_cast<llvm::Constant>(mask)) return getInt1(known->isAllOnesValue());
  // As an integer, since LLVM would fill up an odd mask lane by lane to reduce it.
  llvm::IntegerType* bits = getIntNTy(LanesOf(mask));
  return CreateICmpEQ(CreateBitCast(mask, bits), llvm::Constant::getAllOnesValue(bits));
}

llvm::Value* Emitter::OrElse(llvm::Value* holds, llvm::Value* usual, absl::FunctionRef<llvm::Value*()> rare) {
  llvm::Value* always = IsTrueInAllLanes(holds);
  if (always == getTrue()) return usual;
  llvm::BasicBlock* aside = NewBlock();
  llvm::BasicBlock* before = GetInsertBlock();
  BranchUnless(always, aside);
  llvm::BasicBlock* after = GetInsertBlock();
  SetInsertPoint(aside);
  llvm::Value* other = rare();
  llvm::BasicBlock* end = GetInsertBlock();
  CreateBr(after);
  SetInsertPoint(after);
  llvm::PHINode* result = CreatePHI(usual->getType(), 2);
  result->addIncoming(usual, before);
  result->addIncoming(other, end);
  return result;
}

void Emitter::IfElse(llvm::Value* condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise) {
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) return known->isOne() ? then() : otherwise();
  llvm::BasicBlock* first = NewBlock();
  llvm::BasicBlock* second = NewBlock();
  llvm::BasicBlock* join = NewBlock();
  CreateCondBr(condition, first, second);
  for (const auto& [block, emit] : {std::pair(first, then), std::pair(second, otherwise)}) {
    SetInsertPoint(block);
    emit();
    CreateBr(join);
  }
  SetInsertPoint(join);
}

llvm::Value* Emitter::Choose(llvm::Value* condition, absl::FunctionRef<llvm::Value*()> then,
                             absl::FunctionRef<llvm::Value*()> otherwise) {
  std::vector<std::pair<llvm::Value*, llvm::BasicBlock*>> results;
  const auto yield = [&](llvm::Value* result) { results.emplace_back(result, GetInsertBlock()); };
  IfElse(condition, [&] { yield(then()); }, [&] { yield(otherwise()); });
  if (results.size() == 1) return results[0].first;
  llvm::PHINode* chosen = CreatePHI(results[0].first->getType(), results.size());
  for (const auto& [result, block] : results) chosen->addIncoming(result, block);
  return chosen;
}

void Emitter::For(llvm::Value* begin, llvm::Value* end, int64_t step, Values& state,
                  absl::FunctionRef<void(llvm::Value*)> body) {
  llvm::Value* enters = CreateICmpSLT(begin, end);
  if (enters == getFalse()) return;
  if (enters == getTrue() && CreateICmpSLT(Plus(begin, Int(step)), end) == getFalse()) return body(begin);
  const Values initial = state;
  llvm::BasicBlock* before = GetInsertBlock();
  llvm::BasicBlock* head = NewBlock();
  llvm::BasicBlock* after = NewBlock();
  if (enters == getTrue()) {
    CreateBr(head);
  } else {
    CreateCondBr(enters, head, after);
  }
  SetInsertPoint(head);
  state.push_back(begin);
  std::vector<llvm::PHINode*> phis;
  for (llvm::Value*& value : state) {
    phis.push_back(CreatePHI(value->getType(), 2));
    phis.back()->addIncoming(std::exchange(value, phis.back()), before);
  }
  state.pop_back();
  body(phis.back());
  llvm::Value* next = Plus(phis.back(), Int(step));
  llvm::BasicBlock* latch = GetInsertBlock();
  for (size_t i = 0; i < phis.size(); ++i) phis[i]->addIncoming(i < state.size() ? state[i] : next, latch);
  CreateCondBr(CreateICmpSLT(next, end), head, after);
  SetInsertPoint(after);
  if (enters == getTrue()) return;
  for (size_t i = 0; i < state.size(); ++i) {
    llvm::PHINode* last = CreatePHI(state[i]->getType(), 2);
    last->addIncoming(initial[i], before);
    last->addIncoming(std::exchange(state[i], last), latch);
  }
}

void Emitter::For(llvm::Value* begin, llvm::Value* end, int64_t step, absl::FunctionRef<void(llvm::Value*)> body) {
  Values none;
  For(begin, end, step, none, body);
}

void Emitter::InParts(int parts, bool is_called, const Values& inputs, PartBody body) {
  if (parts == 1 && !is_called) return body(*this, inputs, Int(0), Int(0));
  constexpr int64_t kCell = 8;  // Every input is a scalar or a pointer.
  auto* type = llvm::FunctionType::get(getVoidTy(), {getPtrTy(), getInt64Ty()}, false);
  llvm::Function* work = llvm::Function::Create(type, llvm::Function::InternalLinkage, "loopgrad.part", module());
  work->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);  // Equal ones may be merged.
  Emitter inside(work, target_);
  const int sizes = target_.size_count;
  llvm::Value* cells = Scratch(kCell * (sizes + std::ssize(inputs)));
  for (int i = 0; i < sizes; ++i) CreateStore(RunTimeSize(i), Offset(cells, kInt64, i));
  Values received = inputs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i] == nullptr || (llvm::isa<llvm::Constant>(inputs[i]) && !is_called)) continue;
    CreateStore(inputs[i], Offset(cells, kInt64, sizes + i));
    received[i] = inside.CreateLoad(inputs[i]->getType(), inside.Offset(work->getArg(0), kInt64, sizes + i));
  }
  const int threads = std::min(parts, target_.threads);
  llvm::Value* thread = threads == 1 ? Int(0) : work->getArg(1);
  if (threads == parts) {
    body(inside, received, thread, thread);
  } else {
    inside.For(inside.PartStart(thread, threads, Int(parts)),
               inside.PartStart(inside.Plus(thread, Int(1)), threads, Int(parts)), 1,
               [&](llvm::Value* part) { body(inside, received, part, thread); });
  }
  inside.CreateRetVoid();
  if (threads == 1) {
    CreateCall(work, {cells, Int(0)});
  } else {
    CallC("LoopgradRunParts", getVoidTy(), {work, cells, Int(threads)});
  }
}

llvm::Value* Emitter::PartStart(llvm::Value* part, int parts, llvm::Value* count) {
  if (parts == 1) return part == Int(0) ? part : count;
  return CreateUDiv(CreateNUWMul(part, count), Int(parts));
}

}  // namespace loopgrad::internal::native
