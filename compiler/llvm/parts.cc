// Handing the parts of a kernel, or of kernels in tiles, to the cores.

#include <algorithm>
#include <utility>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/llvm/kernels.h"
#include "loopgrad/compiler/llvm/loop_nests.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

// What EmitKernelPart takes.
Values InputsOf(const Kernel& kernel, Surroundings& surroundings) {
  Values inputs;
  for (const Term& term : kernel.terms) {
    inputs.push_back(term.has_view() ? surroundings.PointerTo(term.view.start, term.operation.dtype) : nullptr);
    if (term.operation.code == Opcode::kScalar)
      inputs.back() = surroundings.ValueOf(static_cast<ValueId>(term.operation.immediate));
  }
  for (const Kernel::Output& output : kernel.outputs) {
    inputs.push_back(surroundings.PointerTo(output.view.start, StoredDType(kernel, output)));
  }
  return inputs;
}

// Each part sets its own partial results to the identity, which leaves them in its core's cache.
void StartPartialResults(Emitter& e, const Kernel& kernel, absl::Span<Value* const> inputs, Value* part) {
  for (size_t k = 0; k < kernel.outputs.size(); ++k) {
    const Kernel::Output& output = kernel.outputs[k];
    if (output.part_stride == 0) continue;
    const Kernel fill{.shape = {ResultCount(kernel, output)},
                      .terms = {{IdentityOf(*output.combine, StoredDType(kernel, output))}},
                      .outputs = {{.term = 0, .view = {.strides = {1}}, .part_stride = output.part_stride}}};
    EmitKernelPart(e, fill, {nullptr, inputs[kernel.terms.size() + k]}, part);
  }
}

// The storage that input i of a kernel points into, if any.
StorageId StorageOfInput(const Kernel& kernel, size_t i) {
  return (i < kernel.terms.size() ? kernel.terms[i].view : kernel.outputs[i - kernel.terms.size()].view).start.storage;
}

}  // namespace

void EmitKernel(Emitter& e, const Kernel& kernel, Surroundings& surroundings) {
  e.InParts(kernel.parts, kernel.is_called, InputsOf(kernel, surroundings),
            [&](Emitter& inside, const Values& received, Value* part, Value* /*thread*/) {
              StartPartialResults(inside, kernel, received, part);
              EmitKernelPart(inside, kernel, received, part);
            });
}

void EmitTiles(Emitter& e, const Tiles& tiles, const Program& program, Surroundings& surroundings) {
  Values inputs;
  for (const Kernel& kernel : tiles.kernels)
    std::ranges::copy(InputsOf(kernel, surroundings), std::back_inserter(inputs));
  const auto emit_part = [&](Emitter& inside, const Values& received, Value* part, Value* thread) {
    std::vector<Values> of_kernels;
    auto next = received.begin();
    for (const Kernel& kernel : tiles.kernels) {
      const auto first = std::exchange(next, next + std::ssize(kernel.terms) + std::ssize(kernel.outputs));
      StartPartialResults(inside, kernel, of_kernels.emplace_back(first, next), part);
    }
    const Range whole = PartOf(inside, tiles.length(), tiles.tile, part, tiles.parts);
    inside.For(whole.begin, whole.end, tiles.tile, [&](Value* begin) {
      const Range tile = {begin, inside.Least(inside.Plus(begin, inside.Int(tiles.tile)), whole.end)};
      for (size_t k = 0; k < tiles.kernels.size(); ++k) {
        const Kernel& kernel = tiles.kernels[k];
        Values own = of_kernels[k];
        for (size_t i = 0; i < own.size(); ++i) {
          const auto window = std::ranges::find(tiles.windows, StorageOfInput(kernel, i), &Tiles::Window::buffer);
          if (window == tiles.windows.end()) continue;
          // The tile is to fall on the start of the thread's own share.
          Value* share = inside.Plus(inside.Int(0), thread, window->size);
          own[i] = inside.Offset(own[i], program.storages[window->buffer].dtype,
                                 inside.Plus(share, begin, 0 - window->stride));
        }
        EmitKernelTile(inside, kernel, own, part, tile, tiles.tile);
      }
    });
  };
  e.InParts(tiles.parts, /*is_called=*/true, inputs, emit_part);
}

}  // namespace loopgrad::internal::native
