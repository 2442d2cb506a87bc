// Machine code for another program to link.

#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Target/TargetMachine.h"
#include "loopgrad/compiler/llvm/code.h"
#include "loopgrad/compiler/llvm/emitter.h"
#include "loopgrad/compiler/llvm/machine.h"
#include "loopgrad/compiler/llvm/statements.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

// Layout gives the arguments and the results the first slots, in their order.
llvm::Value* EmitRun(Emitter& e, const Program& program, llvm::Value* tensors, int64_t count, llvm::Module& module) {
  llvm::Function* entry = EmitProgram(program, module);
  entry->setLinkage(llvm::GlobalValue::InternalLinkage);
  // The module owns it.
  auto* spare = new llvm::GlobalVariable(module, e.getPtrTy(), /*isConstant=*/false, llvm::GlobalValue::InternalLinkage,
                                         llvm::ConstantPointerNull::get(e.getPtrTy()), "loopgrad.spare_frame");
  return e.CallC("LoopgradRunObject2", e.getInt32Ty(),
                 {entry, spare, e.Int(program.frame_bytes), e.Int(program.slot_count), tensors, e.Int(count),
                  e.Int(program.target.keeps_subnormals ? 0 : 1)});
}

llvm::Function* EmitCFunction(absl::Span<const Program> attempts, llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  const Program& last = attempts.back();
  const std::vector<llvm::Type*> parameters(last.arguments.size() + last.results.size(),
                                            llvm::PointerType::get(context, 0));
  llvm::Function* function =
      llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getInt32Ty(context), parameters, false),
                             llvm::Function::ExternalLinkage, "", module);
  Emitter e(function, last.target);
  llvm::Value* tensors = e.Scratch(std::ssize(parameters) * static_cast<int64_t>(sizeof(void*)));
  for (llvm::Argument& argument : function->args()) {
    e.CreateStore(&argument, e.Offset(tensors, kInt64, argument.getArgNo()));
  }
  for (const Program& attempt : attempts.first(attempts.size() - 1)) {
    llvm::Value* status = EmitRun(e, attempt, tensors, std::ssize(parameters), module);
    llvm::BasicBlock* done = llvm::BasicBlock::Create(context, "", function);
    llvm::BasicBlock* again = llvm::BasicBlock::Create(context, "", function);
    e.CreateCondBr(e.CreateIsNull(status), done, again);
    e.SetInsertPoint(done);
    e.CreateRet(status);
    e.SetInsertPoint(again);
  }
  e.CreateRet(EmitRun(e, last, tensors, std::ssize(parameters), module));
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
