#include "loopgrad/compiler/llvm/machine.h"

#include <unistd.h>

#include <new>

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/MergeFunctions.h"
#include "loopgrad/compiler/llvm/code.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

// Optimising takes several times as long as only selecting instructions, so at most this many get it.
constexpr int64_t kMaxOptimizedInstructions = 30'000;

// Fences only serve the optimiser, and LLVM's quick way to select instructions gives up on a whole block that has one.
void LeaveUnoptimized(llvm::Function& function) {
  function.addFnAttr(llvm::Attribute::NoInline);
  function.addFnAttr(llvm::Attribute::OptimizeNone);
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (llvm::isa<llvm::FenceInst>(instruction)) instruction.eraseFromParent();
  }
}

// Loop nests and polynomials come first, as the time goes there. The routines, which return a status, get the rest.
void LimitOptimization(llvm::Module& module) {
  int64_t room = kMaxOptimizedInstructions;
  for (const bool of_routines : {false, true}) {
    for (llvm::Function& function : module) {
      if (function.empty() || function.getReturnType()->isIntegerTy() != of_routines) continue;
      if (const int64_t size = function.getInstructionCount(); size <= room) {
        room -= size;
      } else {
        LeaveUnoptimized(function);
      }
    }
  }
}

// Does as `new` does, where LLVM would abort.
void OnFailedMalloc(void* /*data*/, const char* /*reason*/, bool /*wants_diagnostics*/) {
  if (const std::new_handler handler = std::get_new_handler()) handler();
  throw std::bad_alloc();
}

bool IsHost(const std::string& cpu) { return cpu.empty() || cpu == "native"; }

// The GNU C library's vector functions, all of which it has since version 2.35. Once loaded, compiled code finds them.
bool HasVectorLibrary() {
  static const bool kHasIt =
      llvm::sys::DynamicLibrary::getPermanentLibrary("libmvec.so.1").getAddressOfSymbol("_ZGVbN2v_erf") != nullptr;
  return kHasIt;
}

// False if LLVM has no back end for this machine.
bool Initialize() {
  llvm::install_bad_alloc_error_handler(OnFailedMalloc);
  return !llvm::InitializeNativeTarget() && !llvm::InitializeNativeTargetAsmPrinter();
}

}  // namespace

absl::Status Failure(llvm::Error error) {
  return absl::InternalError(Text("LLVM: ", llvm::toString(std::move(error))));
}

absl::StatusOr<llvm::orc::JITTargetMachineBuilder> MachineBuilderFor(const std::string& cpu) {
  static const bool kHasTarget = Initialize();
  auto host = llvm::orc::JITTargetMachineBuilder::detectHost();
  if (!host) return Failure(host.takeError());
  if (!kHasTarget) return Unimplemented("LLVM cannot generate code for this machine");
  host->setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  if (IsHost(cpu)) return *std::move(host);
  auto machine = host->createTargetMachine();
  if (!machine) return Failure(machine.takeError());
  std::unique_ptr<llvm::MCSubtargetInfo> named;
  if ((*machine)->getMCSubtargetInfo()->isCPUStringValid(cpu)) {
    named.reset((*machine)->getTarget().createMCSubtargetInfo(host->getTargetTriple().str(), cpu, ""));
  }
  // LLVM would abort on a CPU that has no 64-bit mode.
  if (named == nullptr || (host->getTargetTriple().isX86() && !named->checkFeatures("+64bit"))) {
    return InvalidArgument("there is no 64-bit CPU called ", Quoted(cpu));
  }
  return host->setCPU(cpu).setFeatures("");
}

absl::StatusOr<Target> TargetFor(const std::string& cpu) {
  LG_ASSIGN_OR_RETURN(llvm::orc::JITTargetMachineBuilder builder, MachineBuilderFor(cpu));
  auto machine = builder.createTargetMachine();
  if (!machine) return Failure(machine.takeError());
  Target target;
  const llvm::MCSubtargetInfo& features = *(*machine)->getMCSubtargetInfo();
  if (!builder.getTargetTriple().isX86()) {
    target.vector_registers = 32;
  } else if (features.checkFeatures("+avx512f,+avx512vl,+avx512dq,+avx512bw")) {
    target = {.vector_bytes = 64, .vector_registers = 32, .has_masks = true, .vector_abi = 'e'};
  } else if (features.checkFeatures("+avx")) {
    target = {.vector_bytes = 32, .vector_abi = features.checkFeatures("+avx2") ? 'd' : 'c'};
  } else {
    target.vector_abi = 'b';
  }
  target.has_fused_multiply_add = builder.getTargetTriple().isX86() && features.checkFeatures("+fma");
  if (!HasVectorLibrary()) target.vector_abi = 0;
  // Some systems, and some virtual machines, do not tell.
  const int64_t cache_bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  if (IsHost(cpu) && cache_bytes > 0) target.cache_bytes = cache_bytes;
  return target;
}

absl::Status PrepareFor(llvm::Module& module, llvm::orc::JITTargetMachineBuilder& builder) {
  std::string complaint;
  if (llvm::raw_string_ostream stream(complaint); llvm::verifyModule(module, &stream)) {
    return absl::InternalError(Text("a fault in loopgrad made malformed code: ", complaint));
  }
  llvm::ModuleAnalysisManager analyses;
  llvm::MergeFunctionsPass().run(module, analyses);
  LimitOptimization(module);
  builder.setCodeGenOptLevel(llvm::CodeGenOptLevel::Less);
  return absl::OkStatus();
}

}  // namespace loopgrad::internal::native
