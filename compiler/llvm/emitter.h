// Writing one LLVM function: types, constants, memory and counted loops.
#ifndef LOOPGRAD_COMPILER_LLVM_EMITTER_H_
#define LOOPGRAD_COMPILER_LLVM_EMITTER_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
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
  // A formula is computed once, where the function begins.
  llvm::Value* Int(Dim value);
  // `value` in each of `lanes`, unless it has them already.
  llvm::Value* Spread(llvm::Value* value, int lanes);
  llvm::Value* Lane(llvm::Value* value, int lane);
  // The first `lanes` of a vector. Those that it does not have are undefined.
  llvm::Value* Resized(llvm::Value* vector, int lanes);
  llvm::Value* Pack(absl::Span<llvm::Value* const> scalars);
  // The two, once every second block of `gap` lanes in `a` has changed places with the block before it in `b`.
  std::pair<llvm::Value*, llvm::Value*> Exchanged(llvm::Value* a, llvm::Value* b, int gap);
  // The columns of a square whose side is a power of two. Longer rows are squares side by side.
  Values Transposed(Values rows);

  llvm::Value* Plus(llvm::Value* index, llvm::Value* other, Dim factor = 1);
  llvm::Value* Offset(llvm::Value* pointer, DType dtype, llvm::Value* elements);
  llvm::Value* Offset(llvm::Value* pointer, DType dtype, Dim elements) { return Offset(pointer, dtype, Int(elements)); }
  llvm::Value* Load(llvm::Value* pointer, DType dtype, int lanes = 1);
  // A vector of `lanes` with the first `count` elements, and zeros after them.
  llvm::Value* LoadFirst(llvm::Value* pointer, DType dtype, int count, int lanes);
  void Store(llvm::Value* pointer, llvm::Value* value);
  // The same for the lanes that `mask` has, of elements that lie `stride` apart, or else at `offsets`. Others read as
  // zero.
  llvm::Value* LoadWhere(llvm::Value* mask, llvm::Value* pointer, DType dtype, Dim stride = 1,
                         llvm::Value* offsets = nullptr);
  void StoreWhere(llvm::Value* mask, llvm::Value* pointer, llvm::Value* value, Dim stride = 1);
  void Prefetch(llvm::Value* pointer, DType dtype, int count);
  // The mask of the lanes whose number, plus `first`, is from `begin` to below `end`. The three are int64 indices along
  // an axis of that `length`.
  llvm::Value* LanesBetween(llvm::Value* first, llvm::Value* begin, llvm::Value* end, Dim length, int lanes);
  llvm::Value* Least(llvm::Value* a, llvm::Value* b) { return CreateSelect(CreateICmpSLT(a, b), a, b); }
  llvm::Value* Greatest(llvm::Value* a, llvm::Value* b) { return CreateSelect(CreateICmpSGT(a, b), a, b); }

  // Memory on the stack, for the arguments of one call or for all through one kernel. Every such use in a function gets
  // the same.
  enum class Span : uint8_t { kCall, kKernel };
  llvm::Value* Scratch(int64_t bytes, Span span = Span::kCall);

  // Calls the C function `name`. Its types are those of the arguments.
  llvm::CallInst* CallC(const char* name, llvm::Type* result, const Values& arguments);

  llvm::BasicBlock* NewBlock() { return llvm::BasicBlock::Create(getContext(), "", function()); }
  // Goes to `rare` unless `usual` holds, and goes on in a new block if it does.
  void BranchUnless(llvm::Value* usual, llvm::BasicBlock* rare);
  // A scalar, which is a constant if `mask` is.
  llvm::Value* IsTrueInAllLanes(llvm::Value* mask);
  // `usual` if `holds` does in every lane, and else what `rare` makes.
  llvm::Value* OrElse(llvm::Value* holds, llvm::Value* usual, absl::FunctionRef<llvm::Value*()> rare);
  void IfElse(llvm::Value* condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise);
  // The same for branches that make a value.
  llvm::Value* Choose(llvm::Value* condition, absl::FunctionRef<llvm::Value*()> then,
                      absl::FunctionRef<llvm::Value*()> otherwise);

  // `for (i = begin; i < end; i += step) body(i)`, where the body may update `state`.
  void For(llvm::Value* begin, llvm::Value* end, int64_t step, Values& state,
           absl::FunctionRef<void(llvm::Value*)> body);
  void For(llvm::Value* begin, llvm::Value* end, int64_t step, absl::FunctionRef<void(llvm::Value*)> body);

  // Runs `body` once for each part, maybe at once. It may use only `inputs`, as they are given to it. It
  // becomes a function of its own if there are several parts, or if it `is_called`.
  // No two parts of one `thread` run at once.
  using PartBody = absl::FunctionRef<void(Emitter&, const Values& inputs, llvm::Value* part, llvm::Value* thread)>;
  void InParts(int parts, bool is_called, const Values& inputs, PartBody body);
  // Where part number `part` of `count` things begins.
  llvm::Value* PartStart(llvm::Value* part, int parts, llvm::Value* count);

 private:
  llvm::Value* RunTimeSize(int64_t index);
  llvm::Value* LaneOffsets(int lanes, Dim stride);

  const Target& target_;
  absl::flat_hash_map<std::pair<llvm::Function*, Dim>, llvm::Value*> formulas_;
  absl::flat_hash_map<std::pair<llvm::Function*, Span>, llvm::AllocaInst*> scratch_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_EMITTER_H_
