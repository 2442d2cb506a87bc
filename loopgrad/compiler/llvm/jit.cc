#include "loopgrad/compiler/llvm/jit.h"

#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "loopgrad/compiler/llvm/statements.h"
#include "loopgrad/compiler/support/threads.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

namespace orc = llvm::orc;

constexpr const char* kEntryName = "run";
// LLVM's optimising back end takes more than linear time. Beyond this many instructions the quick one is used.
constexpr unsigned kMaxOptimizedInstructions = 30'000;

absl::Status Failure(llvm::Error error) {
  return absl::InternalError(Text("LLVM: ", llvm::toString(std::move(error))));
}

absl::StatusOr<orc::JITTargetMachineBuilder> MachineBuilderFor(const std::string& cpu) {
  static const bool kHasTarget = !llvm::InitializeNativeTarget() && !llvm::InitializeNativeTargetAsmPrinter();
  auto host = orc::JITTargetMachineBuilder::detectHost();
  if (!host) return Failure(host.takeError());
  if (!kHasTarget) return Unimplemented("LLVM cannot generate code for this machine");
  host->setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  if (cpu.empty()) return *std::move(host);
  auto machine = host->createTargetMachine();
  if (!machine) return Failure(machine.takeError());
  if (!(*machine)->getMCSubtargetInfo()->isCPUStringValid(cpu))
    return InvalidArgument("there is no CPU called ", Quoted(cpu));
  return host->setCPU(cpu).setFeatures("");
}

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

absl::StatusOr<Target> TargetFor(const std::string& cpu) {
  LG_ASSIGN_OR_RETURN(orc::JITTargetMachineBuilder builder, MachineBuilderFor(cpu));
  auto machine = builder.createTargetMachine();
  if (!machine) return Failure(machine.takeError());
  if (!builder.getTargetTriple().isX86()) return Target{.vector_bytes = 16, .vector_registers = 32};
  const llvm::MCSubtargetInfo& features = *(*machine)->getMCSubtargetInfo();
  if (features.checkFeatures("+avx512f,+avx512vl,+avx512dq,+avx512bw"))
    return Target{.vector_bytes = 64, .vector_registers = 32};
  return Target{.vector_bytes = features.checkFeatures("+avx") ? 32 : 16};
}

absl::StatusOr<MachineCode> CompileInProcess(const Program& program, const std::string& cpu) {
  LG_ASSIGN_OR_RETURN(orc::JITTargetMachineBuilder builder, MachineBuilderFor(cpu));
  auto context = std::make_unique<llvm::LLVMContext>();
  context->setDiscardValueNames(true);
  auto module = std::make_unique<llvm::Module>("loopgrad", *context);
  EmitProgram(program, kEntryName, *module);
  std::string complaint;
  if (llvm::raw_string_ostream stream(complaint); llvm::verifyModule(*module, &stream)) {
    return absl::InternalError(Text("a fault in loopgrad made malformed code: ", complaint));
  }
  const bool is_huge = module->getInstructionCount() > kMaxOptimizedInstructions;
  builder.setCodeGenOptLevel(is_huge ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Less);

  auto jit = orc::LLJITBuilder()
                 .setJITTargetMachineBuilder(std::move(builder))
                 .setPlatformSetUp(orc::setUpInactivePlatform)
                 .create();
  if (!jit) return Failure(jit.takeError());
  if (llvm::Error error = DefineSupportFunctions(**jit)) return Failure(std::move(error));
  if (llvm::Error error = (*jit)->addIRModule({std::move(module), std::move(context)}))
    return Failure(std::move(error));
  auto entry = (*jit)->lookup(kEntryName);
  if (!entry) return Failure(entry.takeError());
  return MachineCode{entry->toPtr<EntryPoint>(), std::shared_ptr<orc::LLJIT>(std::move(*jit))};
}

}  // namespace loopgrad::internal::native
