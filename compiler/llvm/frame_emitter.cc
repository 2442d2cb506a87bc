#include "loopgrad/compiler/llvm/frame_emitter.h"

#include <cstddef>

#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "loopgrad/compiler/llvm/operations.h"
#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {
namespace {

using llvm::BasicBlock;

// Each is some forty instructions to compile. Those beyond this many, and those outside loops, are calls.
constexpr int kMaxInlinedPolynomials = 200;
// Straight code polls after about this many operations on elements, which take a millisecond or so.
constexpr double kWorkBetweenPolls = 1 << 22;
// LLVM's schedulers compare each access to memory with all since the last fence, which itself is no instruction.
constexpr int kStoresBetweenFences = 128;

// How far into the memory of its slot a storage starts.
int64_t SkewOf(const Storage& storage) { return storage.is_growing() ? storage.place * kSkew % 4096 : 0; }

}  // namespace

llvm::Function* NewEntryPoint(llvm::Module& module, const char* name, llvm::GlobalValue::LinkageTypes linkage) {
  llvm::LLVMContext& context = module.getContext();
  auto* type = llvm::FunctionType::get(llvm::Type::getInt32Ty(context), {llvm::PointerType::get(context, 0)}, false);
  llvm::Function* function = llvm::Function::Create(type, linkage, name, module);
  function->addParamAttr(0, llvm::Attribute::getWithAlignment(context, llvm::Align(kFrameAlignment)));
  return function;
}

FrameEmitter::FrameEmitter(const Program& program, llvm::Function* function, bool polls)
    : program_(program), e_(function, program.target), frame_(function->getArg(0)), polls_(polls) {}

llvm::Value* FrameEmitter::InSlot(StorageId storage, size_t field) {
  return InFrame(static_cast<int64_t>(sizeof(Frame) + program_.storages[storage].place * sizeof(Slot) + field));
}

llvm::Value* FrameEmitter::HostPointer(const void* pointer) {
  return e_.CreateIntToPtr(e_.Int(reinterpret_cast<intptr_t>(pointer)), e_.getPtrTy());
}

llvm::Value* FrameEmitter::StartOfConstant(StorageId id, const Array& array) {
  if (!program_.target.is_standalone) return HostPointer(array.raw());
  llvm::GlobalVariable*& global = constants_[id];
  if (global != nullptr) return global;
  llvm::Constant* bytes =
      llvm::ConstantDataArray::getRaw({array.data<char>(), array.bytes()}, array.bytes(), e_.getInt8Ty());
  // The module owns it.
  global = new llvm::GlobalVariable(e_.module(), bytes->getType(), /*isConstant=*/true,
                                    llvm::GlobalValue::InternalLinkage, bytes, "loopgrad.constant");
  global->setAlignment(llvm::Align(kFrameAlignment));
  return global;
}

llvm::Value* FrameEmitter::StartOf(StorageId id) {
  const Storage& storage = program_.storages[id];
  if (storage.kind == Storage::Kind::kBuffer && !storage.is_growing()) return InFrame(storage.place);
  if (storage.kind == Storage::Kind::kConstant) return StartOfConstant(id, storage.constant.array());
  llvm::Value*& start = starts_[id];
  if (start == nullptr)
    start = e_.Offset(e_.CreateLoad(e_.getPtrTy(), InSlot(id, offsetof(Slot, data))), kBool, SkewOf(storage));
  return start;
}

void FrameEmitter::Unless(llvm::Value* usual, absl::FunctionRef<void()> rare) {
  BasicBlock* aside = e_.NewBlock();
  e_.BranchUnless(usual, aside);
  BasicBlock* after = e_.GetInsertBlock();
  e_.SetInsertPoint(aside);
  rare();
  if (e_.GetInsertBlock()->getTerminator() == nullptr) e_.CreateBr(after);
  e_.SetInsertPoint(after);
}

void FrameEmitter::Fail(llvm::Value* code) {
  if (open_loops_.empty()) {
    e_.CreateRet(code);
    return;
  }
  llvm::PHINode*& failure = open_loops_.back().failure;
  if (failure == nullptr) failure = llvm::PHINode::Create(code->getType(), 1, "", e_.NewBlock());
  failure->addIncoming(code, e_.GetInsertBlock());
  e_.CreateBr(failure->getParent());
}

void FrameEmitter::FailUnless(llvm::Value* succeeded, int32_t code) {
  Unless(e_.CreateTrunc(succeeded, e_.getInt1Ty()), [&] { Fail(e_.getInt32(code)); });
}

void FrameEmitter::FailWith(int site, const Values& details) {
  llvm::Value* stored = InFrame(offsetof(Frame, details));
  for (int i = 0; i < std::ssize(details); ++i) e_.Store(e_.Offset(stored, kInt64, i), details[i]);
  Fail(e_.getInt32(site + 1));
}

llvm::Value* FrameEmitter::CallThrough(size_t field, const Values& arguments) {
  std::vector<llvm::Type*> types;
  for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
  return e_.CreateCall(llvm::FunctionType::get(e_.getInt8Ty(), types, false),
                       e_.CreateLoad(e_.getPtrTy(), InFrame(static_cast<int64_t>(field))), arguments);
}

void FrameEmitter::Grow(StorageId list, llvm::Value* length, Dim item_bytes, bool is_push, int site) {
  starts_.erase(list);
  const Values arguments = {frame_, InSlot(list), length, e_.Int(item_bytes), e_.getInt32(is_push ? 1 : 0)};
  FailUnless(e_.CallC("LoopgradGrowList", e_.getInt8Ty(), arguments), site + 1);
}

void FrameEmitter::MakeRoom(StorageId list, llvm::Value* length, Dim item_bytes, bool is_push, int site) {
  Unless(e_.CreateICmpSLE(length, e_.Load(InSlot(list, offsetof(Slot, capacity)), kInt64)),
         [&] { Grow(list, length, item_bytes, is_push, site); });
}

void FrameEmitter::GrowBuffers() {
  for (StorageId id : program_.growing) {
    const Storage& buffer = program_.storages[id];
    llvm::Value* bytes = e_.Int(buffer.bytes() * program_.lanes + SkewOf(buffer));
    Unless(e_.CreateICmpSLE(bytes, e_.Load(InSlot(id, offsetof(Slot, allocated_bytes)), kInt64)), [&] {
      FailUnless(e_.CallC("LoopgradGrowList", e_.getInt8Ty(), {frame_, InSlot(id), bytes, e_.Int(1), e_.getInt32(0)}),
                 kNoBuffers);
    });
  }
}

void FrameEmitter::Poll() {
  if (!polls_) return;
  llvm::LoadInst* alerts =
      e_.CreateLoad(e_.getInt32Ty(), e_.CreateLoad(e_.getPtrTy(), InFrame(offsetof(Frame, alerts))));
  alerts->setAtomic(llvm::AtomicOrdering::Monotonic);
  Unless(e_.CreateICmpEQ(alerts, e_.Load(InFrame(offsetof(Frame, seen_alerts)), kInt32)), [&] {
    const Progress progress = OutermostProgress();
    FailUnless(CallThrough(offsetof(Frame, poll), {frame_, e_.Int(progress.loop), progress.trips}), kStopped);
  });
}

void FrameEmitter::PollAfter(double work) {
  unpolled_work_ += work;
  if (unpolled_work_ < kWorkBetweenPolls) return;
  unpolled_work_ = 0;
  Poll();
}

FrameEmitter::Progress FrameEmitter::OutermostProgress() {
  if (callers_progress_.loop != kNone) return callers_progress_;
  return open_loops_.empty() ? Progress{kNone, e_.Int(0)} : Progress{open_loops_[0].name, open_loops_[0].trips};
}

void FrameEmitter::OpenLoopAt(const Loop& loop, BasicBlock* before) {
  ++loop_depth_;
  if (!CountsTrips(loop)) return;
  open_loops_.push_back({loop.name, e_.CreatePHI(e_.getInt64Ty(), 2)});
  open_loops_.back().trips->addIncoming(e_.Int(0), before);
}

void FrameEmitter::CloseLoop(const Loop& loop) {
  --loop_depth_;
  if (!CountsTrips(loop)) return;
  const OpenLoop open = open_loops_.back();
  open_loops_.pop_back();
  open.trips->addIncoming(e_.CreateAdd(open.trips, e_.Int(1)), e_.GetInsertBlock());
  if (open.failure == nullptr) return;
  const llvm::IRBuilderBase::InsertPointGuard resume(e_);
  e_.SetInsertPoint(open.failure->getParent());
  e_.Store(e_.Offset(e_.CreateLoad(e_.getPtrTy(), InFrame(offsetof(Frame, trips))), kInt64, open.name), open.trips);
  Fail(open.failure);
}

Values FrameEmitter::Branch(const Switch& choice, llvm::Value* selector,
                            absl::FunctionRef<Values(const Switch::Branch&)> emit) {
  std::vector<BasicBlock*> blocks;
  for (size_t k = 0; k < choice.branches.size(); ++k) blocks.push_back(e_.NewBlock());
  if (selector->getType()->isIntegerTy(1)) {
    e_.CreateCondBr(selector, blocks[0], blocks[1],
                    choice.last_is_cold ? llvm::MDBuilder(e_.getContext()).createLikelyBranchWeights() : nullptr);
  } else {
    llvm::SwitchInst* jump = e_.CreateSwitch(selector, blocks.back());
    for (size_t k = 0; k + 1 < blocks.size(); ++k) jump->addCase(e_.getInt32(k), blocks[k]);
  }
  std::vector<Values> results;
  for (size_t k = 0; k < blocks.size(); ++k) {
    e_.SetInsertPoint(blocks[k]);
    results.push_back(emit(choice.branches[k]));
    blocks[k] = e_.GetInsertBlock();
  }
  BasicBlock* after = e_.NewBlock();
  for (BasicBlock* end : blocks) llvm::BranchInst::Create(after, end);
  e_.SetInsertPoint(after);
  Values joint;
  for (size_t i = 0; i < choice.results.size(); ++i) {
    llvm::PHINode* phi = e_.CreatePHI(results[0][i]->getType(), blocks.size());
    for (size_t k = 0; k < blocks.size(); ++k) phi->addIncoming(results[k][i], blocks[k]);
    joint.push_back(phi);
  }
  return joint;
}

llvm::Value* FrameEmitter::Operate(const Operation& operation, const Values& operands) {
  if (!IsPolynomial(operation.code)) return EmitOperation(e_, operation, operands);
  if (loop_depth_ == 0 || polynomials_ >= kMaxInlinedPolynomials)
    return CallPolynomial(e_, operation.code, operands[0]);
  ++polynomials_;
  return EmitPolynomial(e_, operation.code, operands[0]);
}

void FrameEmitter::CountStore() {
  if (++stores_ % kStoresBetweenFences == 0)
    e_.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent, llvm::SyncScope::SingleThread);
}

}  // namespace loopgrad::internal::native
