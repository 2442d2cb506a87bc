#include "loopgrad/compiler/llvm/statements.h"

#include <cstddef>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "llvm/IR/MDBuilder.h"
#include "loopgrad/compiler/llvm/loop_nests.h"
#include "loopgrad/compiler/llvm/operations.h"
#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {
namespace {

using llvm::BasicBlock;
using Kind = Storage::Kind;

// Each is some forty instructions to compile. Those beyond this many, and those outside loops, are calls.
constexpr int kMaxInlinedPolynomials = 200;
// Straight code polls after about this many operations on elements, which take a millisecond or so.
constexpr double kWorkBetweenPolls = 1 << 22;

double ElementCount(const Sizes& shape) { return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies()); }

class ProgramEmitter : public Surroundings {
 public:
  ProgramEmitter(const Program& program, llvm::Function* function)
      : program_(program), e_(function, program.target), frame_(function->getArg(0)), values_(program.values.size()) {}

  void Run() {
    Emit(program_.body);
    e_.CreateRet(e_.getInt32(kDone));
  }

  llvm::Value* ValueOf(ValueId value) override {
    const Operation& operation = program_.values[value].operation;
    return operation.code == Opcode::kConstant ? e_.Number(operation) : values_[value];
  }

  llvm::Value* PointerTo(const Address& address, DType dtype) override {
    if (address.storage == kNone) return e_.Int(address.offset);
    llvm::Value* pointer = StartOf(address.storage);
    for (ValueId index : address.indices) pointer = e_.Offset(pointer, dtype, ValueOf(index));
    return e_.Offset(pointer, dtype, address.offset);
  }

 private:
  // A While around the code that is being emitted.
  struct OpenLoop {
    int name;
    llvm::PHINode* trips;
    // The code of a failure within it, at the head of the block that leaves it then.
    llvm::PHINode* failure = nullptr;
  };

  // What a poll reports.
  struct Progress {
    int loop = kNone;
    llvm::Value* trips = nullptr;
  };

  llvm::Value* InFrame(int64_t offset) { return e_.Offset(frame_, kBool, offset); }
  llvm::Value* InSlot(StorageId storage, size_t field = 0) {
    return InFrame(static_cast<int64_t>(sizeof(Frame) + program_.storages[storage].place * sizeof(Slot) + field));
  }
  llvm::Value* HostPointer(const void* pointer) {
    return e_.CreateIntToPtr(e_.Int(reinterpret_cast<intptr_t>(pointer)), e_.getPtrTy());
  }

  llvm::Value* StartOfConstant(StorageId id, const Array& array) {
    if (!program_.target.is_standalone) return HostPointer(array.raw());
    auto* global = llvm::cast<llvm::GlobalVariable>(e_.module().getOrInsertGlobal(
        "loopgrad.constant" + std::to_string(id), llvm::ArrayType::get(e_.getInt8Ty(), array.bytes())));
    if (!global->hasInitializer()) {
      global->setInitializer(
          llvm::ConstantDataArray::getRaw({array.data<char>(), array.bytes()}, array.bytes(), e_.getInt8Ty()));
      global->setConstant(true);
      global->setAlignment(llvm::Align(kFrameAlignment));
      global->setLinkage(llvm::GlobalValue::InternalLinkage);
    }
    return global;
  }

  llvm::Value* StartOf(StorageId id) {
    const Storage& storage = program_.storages[id];
    if (storage.kind == Kind::kBuffer) return InFrame(storage.place);
    if (storage.kind == Kind::kConstant) return StartOfConstant(id, storage.constant.array());
    llvm::Value*& start = starts_[id];
    if (start == nullptr) start = e_.CreateLoad(e_.getPtrTy(), InSlot(id, offsetof(Slot, data)));
    return start;
  }

  Values ValuesOf(absl::Span<const ValueId> ids) {
    Values values;
    for (ValueId id : ids) values.push_back(ValueOf(id));
    return values;
  }

  void Emit(const Block& block) {
    starts_.clear();
    for (const Statement& statement : block) std::visit([&](const auto& held) { Emit(held); }, statement.held);
    starts_.clear();
  }

  // Emits `rare` apart from the usual path, which it rejoins unless it ends the run.
  void Unless(llvm::Value* usual, absl::FunctionRef<void()> rare) {
    BasicBlock* aside = e_.NewBlock();
    e_.BranchUnless(usual, aside);
    BasicBlock* after = e_.GetInsertBlock();
    e_.SetInsertPoint(aside);
    rare();
    if (e_.GetInsertBlock()->getTerminator() == nullptr) e_.CreateBr(after);
    e_.SetInsertPoint(after);
  }

  // Ends the run. The way out leads through each open loop, which notes its trips.
  void Fail(llvm::Value* code) {
    if (open_loops_.empty()) {
      e_.CreateRet(code);
      return;
    }
    llvm::PHINode*& failure = open_loops_.back().failure;
    if (failure == nullptr) failure = llvm::PHINode::Create(code->getType(), 1, "", e_.NewBlock());
    failure->addIncoming(code, e_.GetInsertBlock());
    e_.CreateBr(failure->getParent());
  }

  // `succeeded` is what a C function returned as a bool.
  void FailUnless(llvm::Value* succeeded, int32_t code) {
    Unless(e_.CreateTrunc(succeeded, e_.getInt1Ty()), [&] { Fail(e_.getInt32(code)); });
  }

  llvm::Value* CallThrough(size_t field, const Values& arguments) {
    std::vector<llvm::Type*> types;
    for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
    return e_.CreateCall(llvm::FunctionType::get(e_.getInt8Ty(), types, false),
                         e_.CreateLoad(e_.getPtrTy(), InFrame(static_cast<int64_t>(field))), arguments);
  }

  void Emit(const Compute& compute) {
    const Instruction& instruction = program_.values[compute.value];
    const Operation& operation = instruction.operation;
    const Values operands = ValuesOf(instruction.operands);
    llvm::Value*& result = values_[compute.value];
    if (operation.code == Opcode::kLoad) {
      result = e_.Load(PointerTo(instruction.address, operation.dtype), operation.dtype, instruction.lanes);
    } else if (operation.code == Opcode::kExtract) {
      result = e_.Lane(operands[0], static_cast<int>(operation.immediate));
    } else if (operation.code == Opcode::kPack) {
      result = e_.Pack(operands);
    } else if (!IsPolynomial(operation.code)) {
      result = EmitOperation(e_, operation, operands);
    } else if (loop_depth_ > 0 && polynomials_ < kMaxInlinedPolynomials) {
      ++polynomials_;
      result = EmitPolynomial(e_, operation.code, operands[0]);
    } else {
      result = CallPolynomial(e_, operation.code, operands[0]);
    }
  }

  void Emit(const Store& store) {
    e_.Store(PointerTo(store.address, program_.values[store.value].operation.dtype), ValueOf(store.value));
  }

  void Emit(const Check& check) {
    Unless(ValueOf(check.condition), [&] {
      llvm::Value* details = InFrame(offsetof(Frame, details));
      for (int i = 0; i < std::ssize(check.details); ++i)
        e_.Store(e_.Offset(details, kInt64, i), ValueOf(check.details[i]));
      Fail(e_.getInt32(check.site + 1));
    });
  }

  void Emit(const Kernel& kernel) {
    EmitKernel(e_, kernel, *this);
    PollAfter(ElementCount(kernel.shape) * static_cast<double>(kernel.terms.size()));
  }

  void Emit(const Product& product) {
    EmitProduct(e_, product, *this);
    PollAfter(ElementCount(product.batch) * ElementCount({product.rows, product.depth, product.columns}));
  }

  void Emit(const Factor& factor) {
    const auto [method, count, order, columns] = factor.systems;
    FailUnless(e_.CallC("LoopgradFactor", e_.getInt8Ty(),
                        {e_.Int(static_cast<int64_t>(method)), e_.Int(count), e_.Int(order), e_.Int(columns),
                         e_.Int(static_cast<int64_t>(SizeOf(factor.dtype))), PointerTo(factor.matrices, factor.dtype),
                         PointerTo(factor.sides, factor.dtype)}),
               factor.site + 1);
    PollAfter(ElementCount({count, order, order, order + columns}));
  }

  // Only lists are still copied by now.
  void Emit(const Copy& copy) {
    starts_.erase(copy.to.storage);
    FailUnless(e_.CallC("LoopgradCopyList", e_.getInt8Ty(),
                        {frame_, InSlot(copy.from.storage), InSlot(copy.to.storage), ValueOf(copy.length),
                         e_.Int(program_.storages[copy.to.storage].bytes())}),
               copy.site + 1);
  }

  void Emit(const Reserve& reserve) {
    const StorageId list = reserve.list.storage;
    const int64_t item_bytes = program_.storages[list].bytes();
    llvm::Value* length = ValueOf(reserve.length);
    starts_.erase(list);
    const auto grow = [&] {
      FailUnless(e_.CallC("LoopgradGrowList", e_.getInt8Ty(),
                          {frame_, InSlot(list), length, e_.Int(item_bytes), e_.getInt32(reserve.is_push ? 1 : 0)}),
                 reserve.site + 1);
    };
    if (reserve.bound != kNone) {
      e_.Store(InSlot(list, offsetof(Slot, bound)), ValueOf(reserve.bound));
      grow();
    } else {
      Unless(e_.CreateICmpSLE(length, e_.Load(InSlot(list, offsetof(Slot, capacity)), kInt64)), grow);
    }
    if (reserve.zeros_from == kNone) return;
    llvm::Value* first = ValueOf(reserve.zeros_from);
    e_.IfElse(
        e_.CreateICmpSLT(first, length),
        [&] {
          e_.CreateMemSet(e_.Offset(StartOf(list), kBool, e_.Plus(e_.Int(0), first, item_bytes)), e_.getInt8(0),
                          e_.Plus(e_.Int(0), e_.CreateSub(length, first), item_bytes), llvm::Align(1));
        },
        [] {});
    starts_.erase(list);
  }

  void Emit(const HostCall& call) {
    llvm::Value* tensors = e_.Scratch(std::ssize(call.inputs) * static_cast<int64_t>(sizeof(void*)));
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      const Address& address = call.inputs[i].address;
      if (call.inputs[i].shape)
        e_.CreateStore(PointerTo(address, program_.storages[address.storage].dtype), e_.Offset(tensors, kInt64, i));
    }
    llvm::Value* rows = call.rows == kNone ? e_.Int(0) : ValueOf(call.rows);
    FailUnless(CallThrough(offsetof(Frame, call_host), {frame_, HostPointer(&call), tensors, rows}),
               call.site == kNone ? kStopped : call.site + 1);
    starts_.clear();
    if (call.kind == HostCall::Kind::kKernel) Poll();
  }

  void PollAfter(double work) {
    unpolled_work_ += work;
    if (unpolled_work_ < kWorkBetweenPolls) return;
    unpolled_work_ = 0;
    Poll();
  }

  Progress OutermostProgress() {
    if (callers_progress_.loop != kNone) return callers_progress_;
    return open_loops_.empty() ? Progress{kNone, e_.Int(0)} : Progress{open_loops_[0].name, open_loops_[0].trips};
  }

  void Poll() {
    if (program_.target.is_standalone) return;
    llvm::LoadInst* alerts =
        e_.CreateLoad(e_.getInt32Ty(), e_.CreateLoad(e_.getPtrTy(), InFrame(offsetof(Frame, alerts))));
    alerts->setAtomic(llvm::AtomicOrdering::Monotonic);
    Unless(e_.CreateICmpEQ(alerts, e_.Load(InFrame(offsetof(Frame, seen_alerts)), kInt32)), [&] {
      const Progress progress = OutermostProgress();
      FailUnless(CallThrough(offsetof(Frame, poll), {frame_, e_.Int(progress.loop), progress.trips}), kStopped);
    });
  }

  // At the loop's head, which `before` leads to.
  void Open(int name, BasicBlock* before) {
    open_loops_.push_back({name, e_.CreatePHI(e_.getInt64Ty(), 2)});
    open_loops_.back().trips->addIncoming(e_.Int(0), before);
  }

  // At the end of the loop's body.
  void Close() {
    const OpenLoop loop = open_loops_.back();
    open_loops_.pop_back();
    loop.trips->addIncoming(e_.CreateAdd(loop.trips, e_.Int(1)), e_.GetInsertBlock());
    if (loop.failure == nullptr) return;
    const llvm::IRBuilderBase::InsertPointGuard resume(e_);
    e_.SetInsertPoint(loop.failure->getParent());
    e_.Store(e_.Offset(InFrame(program_.frame_bytes), kInt64, loop.name), loop.trips);
    Fail(loop.failure);
  }

  void Emit(const Loop& loop) {
    BasicBlock* before = e_.GetInsertBlock();
    BasicBlock* head = e_.NewBlock();
    e_.CreateBr(head);
    e_.SetInsertPoint(head);
    std::vector<llvm::PHINode*> phis;
    for (size_t i = 0; i < loop.initial.size(); ++i) {
      phis.push_back(e_.CreatePHI(ValueOf(loop.initial[i])->getType(), 2));
      phis[i]->addIncoming(ValueOf(loop.initial[i]), before);
      values_[loop.variables[i]] = values_[loop.results[i]] = phis[i];
    }
    const bool counts_trips = loop.name != kNone && !program_.target.is_standalone;
    if (counts_trips) Open(loop.name, before);
    ++loop_depth_;
    Emit(loop.condition);
    BasicBlock* body = e_.NewBlock();
    BasicBlock* after = e_.NewBlock();
    e_.CreateCondBr(ValueOf(loop.keep_going), body, after);
    e_.SetInsertPoint(body);
    Poll();
    Emit(loop.body);
    --loop_depth_;
    if (counts_trips) Close();
    for (size_t i = 0; i < phis.size(); ++i) phis[i]->addIncoming(ValueOf(loop.next[i]), e_.GetInsertBlock());
    e_.CreateBr(head);
    after->moveAfter(&e_.function()->back());
    e_.SetInsertPoint(after);
  }

  void Emit(const Switch& choice) {
    std::vector<BasicBlock*> blocks;
    for (size_t k = 0; k < choice.branches.size(); ++k) blocks.push_back(e_.NewBlock());
    llvm::Value* selector = ValueOf(choice.selector);
    if (selector->getType()->isIntegerTy(1)) {
      e_.CreateCondBr(selector, blocks[0], blocks[1],
                      choice.last_is_cold ? llvm::MDBuilder(e_.getContext()).createLikelyBranchWeights() : nullptr);
    } else {
      llvm::SwitchInst* jump = e_.CreateSwitch(selector, blocks.back());
      for (size_t k = 0; k + 1 < blocks.size(); ++k) jump->addCase(e_.getInt32(k), blocks[k]);
    }
    for (size_t k = 0; k < blocks.size(); ++k) {
      e_.SetInsertPoint(blocks[k]);
      Emit(choice.branches[k].block);
      blocks[k] = e_.GetInsertBlock();
    }
    BasicBlock* after = e_.NewBlock();
    for (BasicBlock* end : blocks) llvm::BranchInst::Create(after, end);
    e_.SetInsertPoint(after);
    for (size_t i = 0; i < choice.results.size(); ++i) {
      llvm::PHINode* phi = e_.CreatePHI(ValueOf(choice.branches[0].results[i])->getType(), blocks.size());
      for (size_t k = 0; k < blocks.size(); ++k) phi->addIncoming(ValueOf(choice.branches[k].results[i]), blocks[k]);
      values_[choice.results[i]] = phi;
    }
  }

  // A function of the frame and of the trips that a poll reports. It returns what the program's own function would.
  void Emit(const Routine& routine) {
    auto* type = llvm::FunctionType::get(e_.getInt32Ty(), {e_.getPtrTy(), e_.getInt64Ty()}, false);
    auto* function = llvm::Function::Create(type, llvm::Function::InternalLinkage, "loopgrad.routine", e_.module());
    function->addParamAttr(0, llvm::Attribute::getWithAlignment(e_.getContext(), llvm::Align(kFrameAlignment)));
    const Progress progress = OutermostProgress();
    llvm::Value* status = e_.CreateCall(function, {frame_, progress.trips});
    Unless(e_.CreateICmpEQ(status, e_.getInt32(kDone)), [&] { Fail(status); });

    const llvm::IRBuilderBase::InsertPointGuard resume(e_);
    llvm::Value* callers_frame = std::exchange(frame_, function->getArg(0));
    std::vector<OpenLoop> callers_loops = std::exchange(open_loops_, {});
    callers_progress_ = {progress.loop, function->getArg(1)};
    e_.SetInsertPoint(Emitter(function, program_.target).GetInsertBlock());
    Emit(routine.body);
    e_.CreateRet(e_.getInt32(kDone));
    callers_progress_ = {};
    open_loops_ = std::move(callers_loops);
    frame_ = callers_frame;
  }

  const Program& program_;
  Emitter e_;
  llvm::Value* frame_;
  Values values_;
  int loop_depth_ = 0;
  std::vector<OpenLoop> open_loops_;  // Those of this function, from the outside in.
  Progress callers_progress_;
  double unpolled_work_ = 0;
  int polynomials_ = 0;
  // What has been read from the slots in this block, and is still true.
  absl::flat_hash_map<StorageId, llvm::Value*> starts_;
};

}  // namespace

llvm::Function* EmitProgram(const Program& program, llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  auto* type = llvm::FunctionType::get(llvm::Type::getInt32Ty(context), {llvm::PointerType::get(context, 0)}, false);
  llvm::Function* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, "loopgrad.run", module);
  function->addParamAttr(0, llvm::Attribute::getWithAlignment(context, llvm::Align(kFrameAlignment)));
  ProgramEmitter(program, function).Run();
  return function;
}

}  // namespace loopgrad::internal::native
