// Writing one LLVM function: types, constants, memory and counted loops.
#ifndef LOOPGRAD_COMPILER_LLVM_EMITTER_H_
#define LOOPGRAD_COMPILER_LLVM_EMITTER_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "llvm/IR/IRBuilder.h"
#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

using Values = std::vector<llvm::Value*>;

// A bool is one bit in a register and one byte in memory.
class Emitter : public llvm::IRBuilder<> {
 public:
  Emitter(llvm::Function* function, const Target& target);

  const Target& target() const { return target_; }
  llvm::Function* function() const { return GetInsertBlock()->getParent(); }
  llvm::Module& module() const { return *function()->getParent(); }

  // Scalar if `lanes` is 1.
  llvm::Type* TypeOf(DType dtype, int lanes = 1);
  static int LanesOf(const llvm::Value* value);

  llvm::Constant* Number(const Operation& constant, int lanes = 1);
  llvm::Value* Int(int64_t value) { return getInt64(value); }
  // `value` in each of `lanes`, unless it has them already.
  llvm::Value* Spread(llvm::Value* value, int lanes);
  llvm::Value* Lane(llvm::Value* value, int lane);
  llvm::Value* Pack(absl::Span<llvm::Value* const> scalars);

  llvm::Value* Plus(llvm::Value* index, llvm::Value* other, int64_t factor = 1);
  llvm::Value* Offset(llvm::Value* pointer, DType dtype, llvm::Value* elements);
  llvm::Value* Offset(llvm::Value* pointer, DType dtype, int64_t elements) {
    return Offset(pointer, dtype, Int(elements));
  }
  llvm::Value* Load(llvm::Value* pointer, DType dtype, int lanes = 1);
  void Store(llvm::Value* pointer, llvm::Value* value);
  // Memory on the stack for the arguments of one call. Every use in a function gets the same.
  llvm::Value* Scratch(int64_t bytes);

  // Calls the C function `name`. Its types are those of the arguments.
  llvm::CallInst* CallC(const char* name, llvm::Type* result, const Values& arguments);

  llvm::BasicBlock* NewBlock() { return llvm::BasicBlock::Create(getContext(), "", function()); }
  // Goes to `rare` unless `usual` holds, and goes on in a new block if it does.
  void BranchUnless(llvm::Value* usual, llvm::BasicBlock* rare);
  void IfElse(llvm::Value* condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise);

  // `for (i = begin; i < end; i += step) body(i)`, where the body may update `state`.
  void For(llvm::Value* begin, llvm::Value* end, int64_t step, Values& state,
           absl::FunctionRef<void(llvm::Value*)> body);
  void For(llvm::Value* begin, llvm::Value* end, int64_t step, absl::FunctionRef<void(llvm::Value*)> body);

  // Runs `body` once for each part, maybe at once. It may use only `inputs`, as they are given to it. It
  // becomes a function of its own if there are several parts, or if it `is_called`.
  using PartBody = absl::FunctionRef<void(Emitter&, const Values& inputs, llvm::Value* part)>;
  void InParts(int parts, bool is_called, const Values& inputs, PartBody body);
  // Where part number `part` of `count` things begins.
  llvm::Value* PartStart(llvm::Value* part, int parts, int64_t count);

 private:
  const Target& target_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_EMITTER_H_
