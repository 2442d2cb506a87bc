// As in ISPC (Pharr and Mark, 2012), a loop goes on while any lane is live, and a Switch runs each branch that some
// lane takes. An idle lane computes too, but nothing that it computes is kept, checked or used as an address.

#include "loopgrad/compiler/llvm/gang.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <numeric>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/llvm/frame_emitter.h"
#include "loopgrad/compiler/llvm/gang_kernels.h"
#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {
namespace {

using llvm::BasicBlock;
using llvm::Value;

// A branch of up to this many instructions runs even if no lane takes it, as a jump that guesses wrong costs more.
constexpr int kMaxUnguardedCost = 24;
constexpr int kNeedsGuard = 1 << 20;

class GangEmitter : public GangSurroundings, FrameEmitter {
 public:
  GangEmitter(const Program& gang, llvm::Function* function)
      : FrameEmitter(gang, function, /*polls=*/true), lanes_(e_, gang), values_(gang.values.size()) {}

  void Run() {
    GrowBuffers();
    Emit(program_.body);
    e_.CreateRet(e_.getInt32(kDone));
  }

  Value* ValueOf(ValueId value) override {
    const Operation& operation = program_.values[value].operation;
    return operation.code == Opcode::kConstant ? e_.Number(operation) : values_[value];
  }

  Lanes::Place PlaceOf(const Address& address, DType dtype) override {
    Lanes::Place place{StartOf(address.storage), dtype, program_.storages[address.storage].is_private(),
                       e_.Int(address.offset)};
    for (ValueId index : address.indices) {
      if (IsUniform(index)) {
        place.offset = e_.Plus(place.offset, ValueOf(index));
        continue;
      }
      place.is_consecutive = place.offsets == nullptr && program_.variations[index] == Variation::kConsecutive;
      place.offsets = place.offsets ? e_.CreateAdd(place.offsets, ValueOf(index)) : ValueOf(index);
    }
    return place;
  }

  // No lane has anything in a new record yet.
  void Write(StorageId storage, const Lanes::Place& place, Value* value) override {
    const bool is_tape = program_.storages[storage].kind == Storage::Kind::kTape;
    is_tape ? lanes_.Overwrite(place, value) : lanes_.Write(place, value);
  }

 private:
  // What a vector equals in the lanes that were idle where it was made. Knowing that spares blends.
  struct Base {
    Value* vector;
    size_t number;
  };

  bool IsUniform(ValueId value) const { return program_.variations[value] == Variation::kUniform; }
  DType DTypeOf(ValueId value) const { return program_.values[value].operation.dtype; }
  // The value of `given` in the form that `taker` has.
  Value* As(ValueId taker, ValueId given) { return IsUniform(taker) ? ValueOf(given) : lanes_.Spread(ValueOf(given)); }

  void Emit(const Block& block) {
    starts_.clear();
    for (const Statement& statement : block) std::visit([&](const auto& held) { Emit(held); }, statement.held);
    starts_.clear();
  }

  void Under(Value* mask, absl::FunctionRef<void()> emit) {
    Value* outer = lanes_.active();
    lanes_.set_active(mask);
    emit();
    lanes_.set_active(outer);
  }

  // The Profile of a gang with any other statement has an obstacle.
  template <typename Other>
  void Emit(const Other& /*statement*/) {}

  void Emit(const Compute& compute) {
    const Instruction& instruction = program_.values[compute.value];
    const Operation& operation = instruction.operation;
    std::vector<Lanes::Operand> operands;
    for (ValueId operand : instruction.operands) operands.push_back({ValueOf(operand), DTypeOf(operand)});
    Value*& result = values_[compute.value];
    if (operation.code == Opcode::kLane) {
      result = lanes_.Numbers();
    } else if (operation.code == Opcode::kSize) {
      result = e_.Int(instruction.address.offset);
    } else if (operation.code == Opcode::kLoad) {
      result = lanes_.Read(PlaceOf(instruction.address, operation.dtype));
    } else {
      result = lanes_.Apply(operation, operands,
                            [&](const Operation& each, const Values& values) { return Operate(each, values); });
    }
    if (Value* old = Accumulator(instruction)) {
      result = lanes_.Select(lanes_.active(), result, old);
      NoteBase(result, old);
    }
  }

  // The variable of the loop whose body this is, if `instruction` adds to it and nothing else reads it. Blending such a
  // sum at once spares a register, or a store and a load.
  Value* Accumulator(const Instruction& instruction) {
    const Opcode code = instruction.operation.code;
    if (code != Opcode::kAdd && code != Opcode::kSub) return nullptr;
    for (ValueId operand : instruction.operands) {
      const auto found = accumulators_.find(operand);
      if (found != accumulators_.end() && found->second == lanes_.active()) return ValueOf(operand);
    }
    return nullptr;
  }

  void Emit(const Store& store) {
    Write(store.address.storage, PlaceOf(store.address, DTypeOf(store.value)), ValueOf(store.value));
    CountStore();
  }

  // The details are those of the first lane, in which the trip that failed then runs again.
  void Emit(const Check& check) {
    Value* holds = ValueOf(check.condition);
    if (!IsUniform(check.condition)) holds = e_.CreateNot(lanes_.Any(lanes_.And(lanes_.active(), e_.CreateNot(holds))));
    Unless(holds, [&] {
      Values details;
      for (ValueId detail : check.details) details.push_back(e_.Lane(ValueOf(detail), 0));
      FailWith(check.site, details);
    });
  }

  void Emit(const Kernel& kernel) {
    EmitGangKernel(e_, lanes_, kernel, *this);
    PollAfter(kernel.evaluations() * lanes_.count());
  }

  void Emit(const Product& product) {
    EmitGangProduct(e_, lanes_, product, *this);
    PollAfter(WorkOf(product) * lanes_.count());
  }

  void Emit(const Factor& factor) { FailUnless(EmitGangFactor(e_, program_, lanes_, factor, *this), factor.site + 1); }

  void Emit(const Extern& call) {
    Values starts;
    for (const Extern::Buffer& buffer : call.buffers) starts.push_back(StartOf(buffer.start.storage));
    Call(call, starts, e_.CreateZExt(lanes_.AsInteger(lanes_.active()), e_.getInt64Ty()));
  }

  // A list's capacity is from an earlier run, whose items may have had another size.
  void MakeRoomForEach(StorageId list, ValueId lengths, int site) {
    const Dim item_bytes = program_.storages[list].bytes() * lanes_.count();
    Value* length = lanes_.Greatest(ValueOf(lengths));
    item_bytes.known() ? MakeRoom(list, length, item_bytes, /*is_push=*/false, site)
                       : Grow(list, length, item_bytes, /*is_push=*/false, site);
  }

  // Sets each element of the items of `list` from each lane's `begin` to its `end` to what `element` gives for its
  // place.
  void FillItems(StorageId list, Value* begin, Value* end, absl::FunctionRef<Value*(Lanes::Place)> element) {
    const Storage& storage = program_.storages[list];
    const Lanes::Place start = PlaceOf({list}, storage.dtype);
    Value* last = lanes_.Greatest(end);
    Value* first = e_.CreateSub(last, lanes_.Greatest(e_.CreateSub(e_.Spread(last, Emitter::LanesOf(begin)), begin)));
    e_.For(first, last, 1, [&](Value* item) {
      Value* items = lanes_.Spread(item);
      Value* is_own =
          e_.CreateAnd(e_.CreateICmpSLE(lanes_.Spread(begin), items), e_.CreateICmpSLT(items, lanes_.Spread(end)));
      Under(lanes_.And(lanes_.active(), lanes_.AsMask(is_own)), [&] {
        e_.For(e_.Int(0), e_.Int(storage.size), 1, [&](Value* i) {
          Lanes::Place place = start;
          place.offset = e_.Plus(i, item, storage.size);
          lanes_.Write(place, element(place));
        });
      });
    });
  }

  void Emit(const Copy& copy) {
    const StorageId list = copy.to.storage;
    MakeRoomForEach(list, copy.length, copy.site);
    Value* source = StartOf(copy.from.storage);
    FillItems(list, e_.Int(0), ValueOf(copy.length), [&](Lanes::Place place) {
      place.start = source;
      return lanes_.Read(place);
    });
  }

  void Emit(const Reserve& reserve) {
    const StorageId list = reserve.list.storage;
    const Storage& storage = program_.storages[list];
    if (storage.kind == Storage::Kind::kTape) {
      // Positions are int32, and the first record is kept for Seek.
      e_.Store(InSlot(list, offsetof(Slot, bound)), e_.Int(std::numeric_limits<int32_t>::max()));
      return e_.Store(InSlot(list, offsetof(Slot, used)), e_.Int(storage.size));
    }
    MakeRoomForEach(list, reserve.length, reserve.site);
    if (reserve.zeros_from == kNone) return;
    FillItems(list, ValueOf(reserve.zeros_from), ValueOf(reserve.length),
              [&](const Lanes::Place& /*place*/) { return e_.Number(ConstantOf(storage.dtype, 0)); });
  }

  void Emit(const Append& append) {
    const StorageId tape = append.tape.storage;
    Value* record = values_[append.record] = e_.Load(InSlot(tape, offsetof(Slot, used)), kInt64);
    Value* end = e_.Plus(record, e_.Int(program_.storages[tape].size));
    MakeRoom(tape, end, int64_t{8} * lanes_.count(), /*is_push=*/true, append.site);
    e_.Store(InSlot(tape, offsetof(Slot, used)), end);
  }

  void Emit(const Seek& seek) {
    const StorageId tape = seek.tape.storage;
    Value*& record = values_[seek.record];
    if (IsUniform(seek.position)) {
      record = e_.CreateZExt(ValueOf(seek.position), e_.getInt64Ty());
      return;
    }
    Value* start = StartOf(tape);
    Value* positions = lanes_.Select(lanes_.active(), ValueOf(seek.position), e_.getInt32(0));
    Value* highest = e_.CreateIntMaxReduce(positions, /*IsSigned=*/true);
    Value* differs = lanes_.And(lanes_.active(), lanes_.AsMask(e_.CreateICmpNE(positions, lanes_.Spread(highest))));
    Value* agree = e_.CreateNot(lanes_.Any(differs));
    BasicBlock* usual = e_.GetInsertBlock();
    BasicBlock* rare = nullptr;
    Unless(agree, [&] {
      Value* memory = e_.Scratch(int64_t{4} * lanes_.count());
      e_.Store(memory, positions);
      e_.CallC("LoopgradGatherRecord", e_.getVoidTy(),
               {start, memory, e_.Int(lanes_.count()), e_.Int(seek.wide_fields), e_.Int(program_.storages[tape].size)});
      rare = e_.GetInsertBlock();
    });
    llvm::PHINode* found = e_.CreatePHI(e_.getInt32Ty(), 2);
    found->addIncoming(highest, usual);
    found->addIncoming(e_.getInt32(0), rare);
    record = e_.CreateZExt(found, e_.getInt64Ty());
  }

  // `next` in the active lanes, and `old` in the others. The code for those lanes began when there were `since` bases.
  Value* Updated(Value* next, Value* old, size_t since) {
    auto base = bases_.find(next);
    for (; base != bases_.end() && base->second.number >= since; base = bases_.find(base->second.vector)) {
      if (base->second.vector == old) return next;
    }
    return lanes_.Select(lanes_.active(), next, old);
  }

  void NoteBase(Value* vector, Value* base) { bases_.try_emplace(vector, Base{base, bases_.size()}); }

  // A variable that varies keeps its value once its lane has left. Any other goes on, and its result notes what it was
  // when each lane left.
  void Emit(const Loop& loop) {
    Value* entering = lanes_.active();
    const bool is_counted = loop.trips != kNone;
    const bool ends_apart = !IsUniform(loop.keep_going);
    const auto varies = [&](ValueId value) { return program_.variations[value] == Variation::kVarying; };
    Values initial;
    for (size_t i = 0; i < loop.variables.size(); ++i) initial.push_back(As(loop.variables[i], loop.initial[i]));
    std::vector<size_t> noted;
    for (size_t i = 0; i < loop.variables.size(); ++i) {
      if (varies(loop.variables[i]) || !varies(loop.results[i])) continue;
      noted.push_back(i);
      initial.push_back(lanes_.Spread(initial[i]));
    }
    // The trips that are left, or the lanes that have not.
    initial.push_back(is_counted ? lanes_.Greatest(ValueOf(loop.trips)) : entering);

    BasicBlock* before = e_.GetInsertBlock();
    BasicBlock* head = e_.NewBlock();
    e_.CreateBr(head);
    e_.SetInsertPoint(head);
    std::vector<llvm::PHINode*> phis;
    for (Value* value : initial) phis.emplace_back(e_.CreatePHI(value->getType(), 2))->addIncoming(value, before);
    for (size_t i = 0; i < loop.variables.size(); ++i) values_[loop.variables[i]] = values_[loop.results[i]] = phis[i];
    OpenLoopAt(loop, before);
    Values next(phis.begin(), phis.end());
    Value*& control = next.back();
    Value* live = ends_apart ? control : entering;
    for (size_t k = 0, at = loop.variables.size(); k < noted.size(); ++k, ++at) {
      next[at] = values_[loop.results[noted[k]]] = lanes_.Select(live, phis[noted[k]], phis[at]);
    }
    Under(live, [&] { Emit(loop.condition); });
    if (ends_apart) control = live = lanes_.And(live, ValueOf(loop.keep_going));
    Value* goes_on =
        is_counted ? e_.CreateIsNotNull(control) : (ends_apart ? lanes_.Any(live) : ValueOf(loop.keep_going));

    BasicBlock* body = e_.NewBlock();
    BasicBlock* after = e_.NewBlock();
    e_.CreateCondBr(goes_on, body, after);
    e_.SetInsertPoint(body);
    if (is_counted && !IsUniform(loop.trips)) {
      live = lanes_.And(entering, lanes_.AsMask(e_.CreateICmpSGE(ValueOf(loop.trips), lanes_.Spread(control))));
    }
    if (is_counted) control = e_.CreateSub(control, e_.Int(1));
    Poll();
    Under(live, [&] {
      const size_t since = bases_.size();
      for (ValueId variable : loop.variables) {
        if (live != entering && varies(variable) && program_.use_counts[variable] == 1) accumulators_[variable] = live;
      }
      Emit(loop.body);
      for (size_t i = 0; i < loop.variables.size(); ++i) {
        next[i] = As(loop.variables[i], loop.next[i]);
        if (live != entering && varies(loop.variables[i])) next[i] = Updated(next[i], phis[i], since);
      }
    });
    CloseLoop(loop);
    for (size_t i = 0; i < phis.size(); ++i) phis[i]->addIncoming(next[i], e_.GetInsertBlock());
    e_.CreateBr(head);
    after->moveAfter(&e_.function()->back());
    e_.SetInsertPoint(after);
    for (size_t i = 0; i < loop.variables.size() && live != entering; ++i) {
      if (varies(loop.variables[i])) NoteBase(phis[i], initial[i]);
    }
  }

  // kNeedsGuard or more if the block must not run with no lane.
  int CostOf(const Block& block) const {
    int64_t cost = 0;
    for (const Statement& statement : block) {
      if (const auto* compute = statement.As<Compute>()) {
        const Instruction& instruction = program_.values[compute->value];
        cost += instruction.address.indices.empty() ? native::CostOf(instruction.operation.code) : kNeedsGuard;
      } else if (const auto* choice = statement.As<Switch>()) {
        for (const Switch::Branch& branch : choice->branches) cost += CostOf(branch.block);
      } else {
        cost += kNeedsGuard;
      }
    }
    return static_cast<int>(std::min<int64_t>(cost, kNeedsGuard));
  }

  // The lanes, active or not, that the selector sends to branch k.
  Value* Takers(const Switch& choice, size_t k) {
    Value* selector = ValueOf(choice.selector);
    if (DTypeOf(choice.selector) == kBool) return k == 0 ? selector : e_.CreateNot(selector);
    Value* own = lanes_.Spread(e_.getInt32(k));
    return lanes_.AsMask(k + 1 < choice.branches.size() ? e_.CreateICmpEQ(selector, own)
                                                        : e_.CreateICmpUGE(selector, own));
  }

  Values EmitBranch(const Switch& choice, const Switch::Branch& branch) {
    Emit(branch.block);
    Values results;
    for (size_t i = 0; i < choice.results.size(); ++i) results.push_back(As(choice.results[i], branch.results[i]));
    return results;
  }

  // Runs a branch for the active lanes, and puts its results into theirs of `merged`, which is empty at first.
  void Merge(const Switch& choice, const Switch::Branch& branch, Values& merged) {
    const size_t since = bases_.size();
    const Values results = EmitBranch(choice, branch);
    if (merged.empty()) merged = results;
    for (size_t i = 0; i < merged.size(); ++i) {
      if (merged[i] == results[i]) continue;
      if (program_.variations[choice.results[i]] != Variation::kVarying) {
        merged[i] = results[i];
        continue;
      }
      Value* old = std::exchange(merged[i], Updated(results[i], merged[i], since));
      if (merged[i] != results[i]) NoteBase(merged[i], old);
    }
  }

  void MergeIfAny(const Switch& choice, const Switch::Branch& branch, Values& merged) {
    Values skipped = merged;
    Value* any = lanes_.Any(lanes_.active());
    BasicBlock* before = e_.GetInsertBlock();
    BasicBlock* end = nullptr;
    const auto run = [&] {
      Merge(choice, branch, merged);
      end = e_.GetInsertBlock();
    };
    if (choice.last_is_cold) {
      Unless(e_.CreateNot(any), run);
    } else {
      BasicBlock* taken = e_.NewBlock();
      BasicBlock* after = e_.NewBlock();
      e_.CreateCondBr(any, taken, after);
      e_.SetInsertPoint(taken);
      run();
      e_.CreateBr(after);
      e_.SetInsertPoint(after);
    }
    for (size_t i = 0; i < merged.size(); ++i) {
      if (!skipped.empty() && merged[i] == skipped[i]) continue;
      llvm::PHINode* phi = e_.CreatePHI(merged[i]->getType(), 2);
      phi->addIncoming(merged[i], end);
      phi->addIncoming(skipped.empty() ? llvm::Constant::getNullValue(phi->getType()) : skipped[i], before);
      if (!skipped.empty()) NoteBase(phi, skipped[i]);
      merged[i] = phi;
    }
  }

  void Emit(const Switch& choice) {
    Values results;
    if (IsUniform(choice.selector)) {
      results = Branch(choice, ValueOf(choice.selector),
                       [&](const Switch::Branch& branch) { return EmitBranch(choice, branch); });
    } else {
      // The cheapest comes first, so that what it only hands on is blended only if a lane takes another.
      std::vector<size_t> order(choice.branches.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](size_t k) { return CostOf(choice.branches[k].block); });
      for (size_t k : order) {
        const Switch::Branch& branch = choice.branches[k];
        const bool is_cheap = CostOf(branch.block) <= kMaxUnguardedCost;
        Under(lanes_.And(lanes_.active(), Takers(choice, k)),
              [&] { is_cheap ? Merge(choice, branch, results) : MergeIfAny(choice, branch, results); });
      }
    }
    for (size_t i = 0; i < results.size(); ++i) values_[choice.results[i]] = results[i];
  }

  Lanes lanes_;
  Values values_;
  absl::flat_hash_map<Value*, Base> bases_;
  // From a loop variable with one use to the lanes of its loop's body.
  absl::flat_hash_map<ValueId, Value*> accumulators_;
};

}  // namespace

void EmitGang(const Program& gang, llvm::Function* function) { GangEmitter(gang, function).Run(); }

}  // namespace loopgrad::internal::native
