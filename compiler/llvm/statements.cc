#include "loopgrad/compiler/llvm/statements.h"

#include <bit>
#include <cstddef>
#include <numeric>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/llvm/frame_emitter.h"
#include "loopgrad/compiler/llvm/gang.h"
#include "loopgrad/compiler/llvm/loop_nests.h"
#include "loopgrad/compiler/support/frame.h"
#include "loopgrad/compiler/support/stretches.h"

namespace loopgrad::internal::native {
namespace {

using llvm::BasicBlock;

llvm::Function* EmitWorker(const Program& worker, llvm::Module& module);

class ProgramEmitter : public Surroundings, FrameEmitter {
 public:
  ProgramEmitter(const Program& program, llvm::Function* function, bool polls)
      : FrameEmitter(program, function, polls), values_(program.values.size()) {}

  void Run() {
    GrowBuffers();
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

  void Emit(const Compute& compute) {
    const Instruction& instruction = program_.values[compute.value];
    const Operation& operation = instruction.operation;
    const Values operands = ValuesOf(instruction.operands);
    llvm::Value*& result = values_[compute.value];
    if (operation.code == Opcode::kLoad) {
      result = e_.Load(PointerTo(instruction.address, operation.dtype), operation.dtype, instruction.lanes);
    } else if (operation.code == Opcode::kPrefetch) {
      e_.Prefetch(PointerTo(instruction.address, operation.dtype), operation.dtype, instruction.lanes);
    } else if (operation.code == Opcode::kSize) {
      result = e_.Int(instruction.address.offset);
    } else if (operation.code == Opcode::kExtract) {
      result = e_.Lane(operands[0], static_cast<int>(operation.immediate));
    } else if (operation.code == Opcode::kPack) {
      result = e_.Pack(operands);
    } else {
      result = Operate(operation, operands);
    }
  }

  void Emit(const Store& store) {
    const Instruction& value = program_.values[store.value];
    const Storage& storage = program_.storages[store.address.storage];
    // An odd number of lanes takes several instructions, and what else such a buffer holds is not needed.
    const int whole = static_cast<int>(std::bit_ceil<unsigned>(value.lanes));
    const bool has_room = store.defines && storage.kind == Storage::Kind::kBuffer && storage.size == whole &&
                          store.address == Address{store.address.storage};
    e_.Store(PointerTo(store.address, value.operation.dtype),
             e_.Resized(ValueOf(store.value), has_room ? whole : value.lanes));
    CountStore();
  }

  void Emit(const Check& check) {
    Unless(ValueOf(check.condition), [&] { FailWith(check.site, ValuesOf(check.details)); });
  }

  void Emit(const Kernel& kernel) {
    EmitKernel(e_, kernel, *this);
    PollAfter(kernel.evaluations());
  }

  void Emit(const Tiles& tiles) {
    EmitTiles(e_, tiles, program_, *this);
    for (const Kernel& kernel : tiles.kernels) PollAfter(kernel.evaluations());
  }

  void Emit(const Product& product) {
    EmitProduct(e_, product, *this);
    PollAfter(WorkOf(product));
  }

  void Emit(const Factor& factor) {
    const auto& [method, count, order, columns, dtype, matrices, sides, site] = factor;
    FailUnless(
        e_.CallC("LoopgradFactor", e_.getInt8Ty(),
                 {e_.Int(static_cast<int64_t>(method)), e_.Int(count), e_.Int(order), e_.Int(columns),
                  e_.Int(static_cast<int64_t>(SizeOf(dtype))), PointerTo(matrices, dtype), PointerTo(sides, dtype)}),
        site + 1);
    PollAfter(static_cast<double>(count.typical() * order * order * (order + columns)));
  }

  void Emit(const Extern& call) {
    Values starts;
    for (const Extern::Buffer& buffer : call.buffers) starts.push_back(PointerTo(buffer.start, buffer.dtype));
    Call(call, starts);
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
    const Dim item_bytes = program_.storages[list].bytes();
    llvm::Value* length = ValueOf(reserve.length);
    if (reserve.bound != kNone) {
      e_.Store(InSlot(list, offsetof(Slot, bound)), ValueOf(reserve.bound));
      Grow(list, length, item_bytes, reserve.is_push, reserve.site);
    } else {
      MakeRoom(list, length, item_bytes, reserve.is_push, reserve.site);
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

  // Only a gang has tapes.
  void Emit(const Append& /*append*/) {}
  void Emit(const Seek& /*seek*/) {}

  void Emit(const Draw& draw) {
    if (!draw.blocks) {
      values_[draw.result] = e_.CallC("LoopgradFreshKey", e_.getInt64Ty(), {});
      return;
    }
    // The module owns a global.
    llvm::Value* position =
        draw.position.storage != kNone
            ? PointerTo(draw.position, kInt64)
            : new llvm::GlobalVariable(e_.module(), e_.getInt64Ty(), /*isConstant=*/false,
                                       llvm::GlobalValue::InternalLinkage, e_.getInt64(0), "loopgrad.stream");
    values_[draw.result] = e_.CreateAtomicRMW(llvm::AtomicRMWInst::Add, position, e_.Int(*draw.blocks), llvm::Align(8),
                                              llvm::AtomicOrdering::Monotonic);
  }

  void Emit(const Parallel& parallel) {
    const Program& worker = *parallel.worker;
    std::vector<Address> tensors = parallel.inputs;
    for (const Parallel::Output& output : parallel.outputs) tensors.push_back(output.address);
    const Progress progress = OutermostProgress();
    // The fields of a Stretches, and then the tensors.
    Values words = {EmitWorker(worker, e_.module()),
                    e_.Int(worker.frame_bytes),
                    e_.Int(worker.slot_count),
                    e_.Int(worker.lanes),
                    e_.Int(std::ssize(tensors)),
                    ValueOf(parallel.count),
                    ValueOf(parallel.length),
                    e_.Int(program_.target.threads),
                    e_.Int(parallel.name),
                    e_.Int(progress.loop),
                    progress.trips,
                    e_.Int(parallel.site + 1)};
    for (const Address& tensor : tensors) words.push_back(PointerTo(tensor, program_.storages[tensor.storage].dtype));
    llvm::Value* memory = e_.Scratch(std::ssize(words) * 8);
    for (int i = 0; i < std::ssize(words); ++i) e_.CreateStore(words[i], e_.Offset(memory, kInt64, i));
    llvm::Value* status = e_.CallC("LoopgradRunStretches", e_.getInt32Ty(),
                                   {frame_, memory, e_.Offset(memory, kBool, int64_t{sizeof(Stretches)})});
    Unless(e_.CreateICmpEQ(status, e_.getInt32(kDone)), [&] { Fail(status); });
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
    OpenLoopAt(loop, before);
    Emit(loop.condition);
    BasicBlock* body = e_.NewBlock();
    BasicBlock* after = e_.NewBlock();
    e_.CreateCondBr(ValueOf(loop.keep_going), body, after);
    e_.SetInsertPoint(body);
    Poll();
    Emit(loop.body);
    CloseLoop(loop);
    for (size_t i = 0; i < phis.size(); ++i) phis[i]->addIncoming(ValueOf(loop.next[i]), e_.GetInsertBlock());
    e_.CreateBr(head);
    after->moveAfter(&e_.function()->back());
    e_.SetInsertPoint(after);
  }

  void Emit(const Switch& choice) {
    const Values results = Branch(choice, ValueOf(choice.selector), [&](const Switch::Branch& branch) {
      Emit(branch.block);
      return ValuesOf(branch.results);
    });
    for (size_t i = 0; i < results.size(); ++i) values_[choice.results[i]] = results[i];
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

  Values values_;
};

llvm::Function* EmitWorker(const Program& worker, llvm::Module& module) {
  llvm::Function* function = NewEntryPoint(module, "loopgrad.worker", llvm::Function::InternalLinkage);
  worker.lanes > 1 ? EmitGang(worker, function) : ProgramEmitter(worker, function, /*polls=*/true).Run();
  return function;
}

}  // namespace

llvm::Function* EmitProgram(const Program& program, llvm::Module& module) {
  llvm::Function* function = NewEntryPoint(module, "loopgrad.run", llvm::Function::ExternalLinkage);
  ProgramEmitter(program, function, /*polls=*/!program.target.is_standalone).Run();
  return function;
}

}  // namespace loopgrad::internal::native
