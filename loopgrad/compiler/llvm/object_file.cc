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
llvm::Function* EmitCFunction(const Program& program, llvm::Function* entry, llvm::Module& module) {
  llvm::PointerType* pointer = llvm::PointerType::get(module.getContext(), 0);
  const std::vector<llvm::Type*> parameters(program.arguments.size() + program.results.size(), pointer);
  llvm::Function* function = llvm::Function::Create(llvm::FunctionType::get(entry->getReturnType(), parameters, false),
                                                    llvm::Function::ExternalLinkage, "", module);
  Emitter e(function, program.target);
  auto* spare = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal("loopgrad.spare_frame", pointer));
  spare->setInitializer(llvm::ConstantPointerNull::get(pointer));
  spare->setLinkage(llvm::GlobalValue::InternalLinkage);
  llvm::Value* tensors = e.Scratch(std::ssize(parameters) * static_cast<int64_t>(sizeof(void*)));
  for (llvm::Argument& argument : function->args())
    e.CreateStore(&argument, e.Offset(tensors, kInt64, argument.getArgNo()));
  e.CreateRet(e.CallC(
      "LoopgradRunStandalone", e.getInt32Ty(),
      {entry, spare, e.Int(program.frame_bytes), e.Int(program.slot_count), tensors, e.Int(std::ssize(parameters))}));
  return function;
}

}  // namespace

absl::StatusOr<std::string> CompileToObject(const Program& program, const std::string& cpu, const std::string& name) {
  LG_ASSIGN_OR_RETURN(llvm::orc::JITTargetMachineBuilder builder, MachineBuilderFor(cpu));
  llvm::LLVMContext context;
  llvm::Module module("loopgrad", context);
  llvm::Function* entry = EmitProgram(program, module);
  entry->setLinkage(llvm::GlobalValue::InternalLinkage);
  llvm::Function* function = EmitCFunction(program, entry, module);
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
