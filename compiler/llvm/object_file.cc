// Machine code for another program to link.

#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Target/TargetMachine.h"
#include "loopgrad/compiler/llvm/code.h"
#include "loopgrad/compiler/llvm/emitter.h"
#include "loopgrad/compiler/llvm/machine.h"
#include "loopgrad/compiler/llvm/statements.h"
#include "loopgrad/compiler/support/standalone.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

// Layout gives the arguments and the results the first slots, in their order.
llvm::Value* EmitRun(Emitter& e, const Program& program, llvm::Value* sizes, llvm::Value* tensors, int64_t count,
                     llvm::Module& module) {
  llvm::Function* entry = EmitProgram(program, module);
  entry->setLinkage(llvm::GlobalValue::InternalLinkage);
  // The module owns it.
  auto* spare = new llvm::GlobalVariable(module, e.getPtrTy(), /*isConstant=*/false, llvm::GlobalValue::InternalLinkage,
                                         llvm::ConstantPointerNull::get(e.getPtrTy()), "loopgrad.spare_frame");
  return e.CallC("LoopgradRunObject2", e.getInt32Ty(),
                 {entry, spare, e.Int(program.frame_bytes), e.Int(program.slot_count), sizes, tensors, e.Int(count),
                  e.Int(program.target.keeps_subnormals ? 0 : 1)});
}

void ReturnIf(Emitter& e, llvm::Value* condition, llvm::Value* status) {
  llvm::BasicBlock* done = e.NewBlock();
  llvm::BasicBlock* otherwise = e.NewBlock();
  e.CreateCondBr(condition, done, otherwise);
  e.SetInsertPoint(done);
  e.CreateRet(status);
  e.SetInsertPoint(otherwise);
}

llvm::Function* EmitCFunction(absl::Span<const Program> attempts, llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  const Program& last = attempts.back();
  const int64_t tensor_count = std::ssize(last.arguments) + std::ssize(last.results);
  std::vector<llvm::Type*> parameters(last.sizes.size(), llvm::Type::getInt64Ty(context));
  parameters.insert(parameters.end(), tensor_count, llvm::PointerType::get(context, 0));
  llvm::Function* function =
      llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getInt32Ty(context), parameters, false),
                             llvm::Function::ExternalLinkage, "", module);
  Emitter e(function, last.target);
  llvm::Value* sizes = e.Scratch((kFrameSizes + tensor_count) * 8);
  llvm::Value* tensors = e.Offset(sizes, kInt64, kFrameSizes);
  for (int i = 0; i < kFrameSizes; ++i)
    e.CreateStore(i < std::ssize(last.sizes) ? function->getArg(i) : e.Int(0), e.Offset(sizes, kInt64, i));
  for (int i = 0; i < tensor_count; ++i)
    e.CreateStore(function->getArg(last.sizes.size() + i), e.Offset(tensors, kInt64, i));
  for (const auto& [size, argument, axis] : last.sizes) {
    llvm::Value* above_least = e.CreateSub(function->getArg(size.index), e.Int(size.least));
    ReturnIf(e, e.CreateICmpUGT(above_least, e.Int(size.most - size.least)), e.getInt32(kBadSize));
  }
  for (const Program& attempt : attempts.first(attempts.size() - 1)) {
    ReturnIf(e, e.CreateIsNull(EmitRun(e, attempt, sizes, tensors, tensor_count, module)), e.getInt32(kDone));
  }
  e.CreateRet(EmitRun(e, last, sizes, tensors, tensor_count, module));
  return function;
}

}  // namespace

absl::StatusOr<std::string> CompileToObject(absl::Span<const Program> attempts, const std::string& cpu,
                                            const std::string& name) {
  LG_ASSIGN_OR_RETURN(llvm::orc::JITTargetMachineBuilder builder, MachineBuilderFor(cpu));
  llvm::LLVMContext context;
  llvm::Module module("loopgrad", context);
  llvm::Function* function = EmitCFunction(attempts, module);
  function->setName(name);
  LG_RETURN_IF_ERROR(PrepareFor(module, builder));

  auto machine = builder.createTargetMachine();
  if (!machine) return Failure(machine.takeError());
  module.setTargetTriple(builder.getTargetTriple().str());
  module.setDataLayout((*machine)->createDataLayout());
  auto object = llvm::orc::SimpleCompiler(**machine)(module);
  if (!object) return Failure(object.takeError());
  return (*object)->getBuffer().str();
}

}  // namespace loopgrad::internal::native
