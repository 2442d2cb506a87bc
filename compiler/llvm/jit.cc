// Machine code in this process.

#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/ExecutionEngine/Orc/ObjectTransformLayer.h"
#include "llvm/IR/OptBisect.h"
#include "loopgrad/compiler/llvm/code.h"
#include "loopgrad/compiler/llvm/machine.h"
#include "loopgrad/compiler/llvm/statements.h"
#include "loopgrad/compiler/support/fresh_key.h"
#include "loopgrad/compiler/support/lane_calls.h"
#include "loopgrad/compiler/support/stretches.h"
#include "loopgrad/compiler/support/threads.h"
#include "loopgrad/graph/abandonment.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal::native {
namespace {

namespace orc = llvm::orc;

// What an LLJIT holds beside its code. On x86-64 with LLVM 19, each loop of two ops added 590 kB of resident memory.
constexpr int64_t kJitBytes = int64_t{512} << 10;

llvm::Error DefineSupportFunctions(orc::LLJIT& jit) {
  orc::SymbolMap symbols;
  const auto define = [&](const char* name, auto* function) {
    symbols[jit.mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(function), llvm::JITSymbolFlags::Callable};
  };
  define("LoopgradGrowList", LoopgradGrowList);
  define("LoopgradCopyList", LoopgradCopyList);
  define("LoopgradCallLanes", LoopgradCallLanes);
  define("LoopgradFactor", LoopgradFactor);
  define("LoopgradFreshKey", LoopgradFreshKey);
  define("LoopgradGatherRecord", LoopgradGatherRecord);
  define("LoopgradRunParts", LoopgradRunParts);
  define("LoopgradRunStretches", LoopgradRunStretches);
  return jit.getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols)));
}

// LLVM's back end cannot be told to stop. But it asks this before each pass that it could do without, and it skips
// even the others for a function that is said to be defined elsewhere.
class StopIfAbandoned : public llvm::OptPassGate {
 public:
  void Watch(llvm::Module& module) {
    module_ = &module;
    module.getContext().setOptPassGate(*this);
  }

  bool isEnabled() const override { return !CheckNotAbandoned().ok(); }

  bool shouldRunPass(llvm::StringRef /*pass*/, llvm::StringRef /*code*/) override {
    if (llvm::Module* module = std::exchange(module_, nullptr)) {
      for (llvm::Function& function : *module) {
        if (!function.empty()) function.setLinkage(llvm::GlobalValue::AvailableExternallyLinkage);
      }
    }
    return false;
  }

 private:
  llvm::Module* module_ = nullptr;
};

// All that LLVM holds for one program.
struct Compilation {
  StopIfAbandoned gate;
  std::unique_ptr<llvm::LLVMContext> context;
  std::unique_ptr<llvm::Module> module;
  std::unique_ptr<orc::LLJIT> jit;
  int64_t object_bytes = 0;
};

absl::StatusOr<EntryPoint> Compile(const Program& program, const std::string& cpu, Compilation& c) {
  LG_ASSIGN_OR_RETURN(orc::JITTargetMachineBuilder builder, MachineBuilderFor(cpu));
  c.context = std::make_unique<llvm::LLVMContext>();
  c.context->setDiscardValueNames(true);
  c.module = std::make_unique<llvm::Module>("loopgrad", *c.context);
  c.gate.Watch(*c.module);
  const std::string name = EmitProgram(program, *c.module)->getName().str();
  LG_RETURN_IF_ERROR(CheckNotAbandoned());
  LG_RETURN_IF_ERROR(PrepareFor(*c.module, builder));

  auto jit = orc::LLJITBuilder()
                 .setJITTargetMachineBuilder(std::move(builder))
                 .setPlatformSetUp(orc::setUpInactivePlatform)
                 .create();
  if (!jit) return Failure(jit.takeError());
  c.jit = std::move(*jit);
  // It would also print what makes the lookup fail.
  c.jit->getExecutionSession().setErrorReporter(llvm::consumeError);
  c.jit->getObjTransformLayer().setTransform([&c](std::unique_ptr<llvm::MemoryBuffer> object) {
    c.object_bytes += static_cast<int64_t>(object->getBufferSize());
    return object;
  });
  if (llvm::Error error = DefineSupportFunctions(*c.jit)) return Failure(std::move(error));
  if (llvm::Error error = c.jit->addIRModule({std::move(c.module), std::move(c.context)})) {
    return Failure(std::move(error));
  }
  auto entry = c.jit->lookup(name);
  if (!entry) return Failure(entry.takeError());
  return entry->toPtr<EntryPoint>();
}

}  // namespace

absl::StatusOr<MachineCode> CompileInProcess(const Program& program, const std::string& cpu) {
  // An exception leaves LLVM's objects in no state to be destroyed, so they get an owner only afterwards.
  auto* compilation = new Compilation;
  const absl::StatusOr<EntryPoint> entry = Compile(program, cpu, *compilation);
  std::shared_ptr<Compilation> owner(compilation);
  if (!entry.ok()) return entry.status();
  return MachineCode{*entry, std::move(owner), kJitBytes + compilation->object_bytes};
}

}  // namespace loopgrad::internal::native
