// Machine code in this process.

#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "loopgrad/compiler/llvm/code.h"
#include "loopgrad/compiler/llvm/machine.h"
#include "loopgrad/compiler/llvm/statements.h"
#include "loopgrad/compiler/support/threads.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

namespace orc = llvm::orc;

llvm::Error DefineSupportFunctions(orc::LLJIT& jit) {
  orc::SymbolMap symbols;
  const auto define = [&](const char* name, auto* function) {
    symbols[jit.mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(function), llvm::JITSymbolFlags::Callable};
  };
  define("LoopgradGrowList", LoopgradGrowList);
  define("LoopgradCopyList", LoopgradCopyList);
  define("LoopgradFactor", LoopgradFactor);
  define("LoopgradRunParts", LoopgradRunParts);
  return jit.getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols)));
}

}  // namespace

absl::StatusOr<MachineCode> CompileInProcess(const Program& program, const std::string& cpu) {
  LG_ASSIGN_OR_RETURN(orc::JITTargetMachineBuilder builder, MachineBuilderFor(cpu));
  auto context = std::make_unique<llvm::LLVMContext>();
  context->setDiscardValueNames(true);
  auto module = std::make_unique<llvm::Module>("loopgrad", *context);
  const std::string name = EmitProgram(program, *module)->getName().str();
  LG_RETURN_IF_ERROR(PrepareFor(*module, builder));

  auto jit = orc::LLJITBuilder()
                 .setJITTargetMachineBuilder(std::move(builder))
                 .setPlatformSetUp(orc::setUpInactivePlatform)
                 .create();
  if (!jit) return Failure(jit.takeError());
  if (llvm::Error error = DefineSupportFunctions(**jit)) return Failure(std::move(error));
  if (llvm::Error error = (*jit)->addIRModule({std::move(module), std::move(context)}))
    return Failure(std::move(error));
  auto entry = (*jit)->lookup(name);
  if (!entry) return Failure(entry.takeError());
  return MachineCode{entry->toPtr<EntryPoint>(), std::shared_ptr<orc::LLJIT>(std::move(*jit))};
}

}  // namespace loopgrad::internal::native
