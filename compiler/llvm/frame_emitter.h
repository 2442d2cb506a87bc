// What the code of any program does with its frame: finding storages, growing lists, failing and polling.
#ifndef LOOPGRAD_COMPILER_LLVM_FRAME_EMITTER_H_
#define LOOPGRAD_COMPILER_LLVM_FRAME_EMITTER_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/llvm/emitter.h"

namespace loopgrad::internal::native {

// A new function of the type EntryPoint.
llvm::Function* NewEntryPoint(llvm::Module& module, const char* name, llvm::GlobalValue::LinkageTypes linkage);

class FrameEmitter {
 protected:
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

  // A worker always `polls`, as another one's failure may stop it.
  FrameEmitter(const Program& program, llvm::Function* function, bool polls);

  llvm::Value* InFrame(int64_t offset) { return e_.Offset(frame_, kBool, offset); }
  llvm::Value* InSlot(StorageId storage, size_t field = 0);
  llvm::Value* HostPointer(const void* pointer);
  llvm::Value* StartOf(StorageId id);

  // Emits `rare` apart from the usual path, which it rejoins unless it ends the run.
  void Unless(llvm::Value* usual, absl::FunctionRef<void()> rare);
  // Ends the run. The way out leads through each open loop, which notes its trips.
  void Fail(llvm::Value* code);
  // `succeeded` is what a C function returned as a bool.
  void FailUnless(llvm::Value* succeeded, int32_t code);
  // Stores the scalar `details`, and fails at `site`.
  void FailWith(int site, const Values& details);
  // Calls the function that is at `field` of the frame.
  llvm::Value* CallThrough(size_t field, const Values& arguments);

  // Makes the call on the buffers at `starts`. In a gang, it does for the lanes whose bits the int64 `active` has.
  void Call(const Extern& call, const Values& starts, llvm::Value* active = nullptr);

  // Has the list hold `length` items of `item_bytes`.
  void Grow(StorageId list, llvm::Value* length, Dim item_bytes, bool is_push, int site);
  // The same, but it calls nothing if the list has room.
  void MakeRoom(StorageId list, llvm::Value* length, Dim item_bytes, bool is_push, int site);

  // Call it first in a program.
  void GrowBuffers();
  void Poll();
  // Polls once the straight code since the last poll has done enough `work`.
  void PollAfter(double work);
  Progress OutermostProgress();

  // At the head of a loop, which `before` leads to, and at the end of its body.
  void OpenLoopAt(const Loop& loop, llvm::BasicBlock* before);
  void CloseLoop(const Loop& loop);

  // Takes the branch of `choice` at the scalar `selector`. `emit` gives the results of one, and this those of all.
  Values Branch(const Switch& choice, llvm::Value* selector, absl::FunctionRef<Values(const Switch::Branch&)> emit);

  // An operation on values that have equally many lanes.
  llvm::Value* Operate(const Operation& operation, const Values& operands);
  // Call it for each store of straight code.
  void CountStore();

  const Program& program_;
  Emitter e_;
  llvm::Value* frame_;
  std::vector<OpenLoop> open_loops_;  // Those of this function, from the outside in.
  Progress callers_progress_;
  // What has been read from the slots in this block, and is still true.
  absl::flat_hash_map<StorageId, llvm::Value*> starts_;

 private:
  llvm::Value* AddressOf(const Extern& call);
  llvm::Value* StartOfConstant(StorageId id, const Array& array);
  bool CountsTrips(const Loop& loop) const { return loop.name != kNone && !program_.target.is_standalone; }

  bool polls_;
  int loop_depth_ = 0;
  double unpolled_work_ = 0;
  int polynomials_ = 0;
  int stores_ = 0;
  absl::flat_hash_map<StorageId, llvm::GlobalVariable*> constants_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_FRAME_EMITTER_H_
