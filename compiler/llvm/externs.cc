// Calls of the library's kernels and of the user's functions.

#include <limits>
#include <string>

#include "llvm/IR/Module.h"
#include "loopgrad/compiler/llvm/frame_emitter.h"

namespace loopgrad::internal::native {
namespace {

// A LibraryCall::Function that calls the user's `symbol` with the start and the size of each of `count` buffers.
llvm::Function* AdapterFor(const std::string& symbol, int count, llvm::FunctionType* type, const Emitter& caller) {
  llvm::Function* adapter =
      llvm::Function::Create(type, llvm::GlobalValue::InternalLinkage, symbol + ".adapter", caller.module());
  Emitter e(adapter, caller.target());
  Values arguments;
  for (int i = 0; i < count; ++i) {
    arguments.push_back(e.CreateLoad(e.getPtrTy(), e.Offset(adapter->getArg(0), kInt64, i)));
    arguments.push_back(e.Load(e.Offset(adapter->getArg(1), kInt64, i + 1), kInt64));
  }
  e.CreateRet(e.CallC(symbol.c_str(), e.getInt32Ty(), arguments));
  return adapter;
}

llvm::FunctionType* TypeOfCalls(Emitter& e) {
  return llvm::FunctionType::get(e.getInt32Ty(), {e.getPtrTy(), e.getPtrTy()}, false);
}

}  // namespace

llvm::Value* FrameEmitter::AddressOf(const Extern& call) {
  if (!program_.target.is_standalone) return HostPointer(reinterpret_cast<const void*>(call.call.function));
  if (!call.call.is_users) return e_.module().getOrInsertFunction(call.call.symbol, TypeOfCalls(e_)).getCallee();
  // The last buffer is the scratch.
  return AdapterFor(call.call.symbol, static_cast<int>(call.buffers.size()) - 1, TypeOfCalls(e_), e_);
}

void FrameEmitter::Call(const Extern& call, const Values& starts, llvm::Value* active) {
  Values words = starts;
  for (const Dim parameter : call.call.parameters) words.push_back(e_.Int(parameter));
  const auto before_layout = std::ssize(words);
  if (active != nullptr) {
    words.insert(words.end(), {e_.Int(std::ssize(call.buffers)), e_.Int(call.input_count)});
    for (const Extern::Buffer& buffer : call.buffers)
      words.insert(words.end(), {e_.Int(buffer.size), e_.Int(static_cast<int64_t>(SizeOf(buffer.dtype)))});
  }
  llvm::Value* buffers = e_.Scratch(std::ssize(words) * static_cast<int64_t>(sizeof(int64_t)));
  for (int64_t i = 0; i < std::ssize(words); ++i) e_.CreateStore(words[i], e_.Offset(buffers, kInt64, i));
  llvm::Value* parameters = e_.Offset(buffers, kInt64, std::ssize(starts));
  llvm::Value* function = AddressOf(call);
  llvm::Value* code = active ? e_.CallC("LoopgradCallLanes", e_.getInt32Ty(),
                                        {function, buffers, parameters, e_.Offset(buffers, kInt64, before_layout),
                                         e_.Int(program_.lanes), active})
                             : e_.CreateCall(TypeOfCalls(e_), function, {buffers, parameters});
  Unless(e_.CreateIsNull(code), [&] { FailWith(call.site, {e_.CreateSExt(code, e_.getInt64Ty())}); });
  // Nothing tells how long it took.
  PollAfter(std::numeric_limits<double>::infinity());
}

}  // namespace loopgrad::internal::native
