// Handing the parts of a kernel, or of kernels in tiles, to the cores.

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/llvm/kernels.h"
#include "loopgrad/compiler/llvm/loop_nests.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

// Each part sets its own partial results to the identity, which leaves them in its core's cache.
void StartPartialResults(Emitter& e, const Kernel& kernel, const KernelInputs& inputs, Value* part) {
  for (const Kernel::Output& output : kernel.outputs) {
    if (output.part_stride == 0) continue;
    const Kernel fill{.shape = {ResultCount(kernel, output)},
                      .terms = {{IdentityOf(*output.combine, kernel.stored_dtype_of(output))}},
                      .outputs = {{.term = 0, .view = {output.view.start, {1}}, .part_stride = output.part_stride}}};
    EmitKernelPart(e, fill, inputs, part);
  }
}

}  // namespace

void EmitKernel(Emitter& e, const Kernel& kernel, Surroundings& surroundings) {
  const KernelInputs inputs({&kernel, 1}, surroundings);
  e.InParts(kernel.parts, kernel.is_called, inputs.values(),
            [&](Emitter& inside, const Values& values, Value* part, Value* /*thread*/) {
              const KernelInputs received = inputs.With(values);
              StartPartialResults(inside, kernel, received, part);
              EmitKernelPart(inside, kernel, received, part);
            });
}

void EmitTiles(Emitter& e, const Tiles& tiles, const Program& program, Surroundings& surroundings) {
  const KernelInputs inputs(tiles.kernels, surroundings);
  const auto emit_part = [&](Emitter& inside, const Values& values, Value* part, Value* thread) {
    const KernelInputs received = inputs.With(values);
    for (const Kernel& kernel : tiles.kernels) StartPartialResults(inside, kernel, received, part);
    const Range whole = PartOf(inside, tiles.length(), tiles.tile, part, tiles.parts);
    inside.For(whole.begin, whole.end, tiles.tile, [&](Value* begin) {
      const Range tile = {begin, inside.Least(inside.Plus(begin, inside.Int(tiles.tile)), whole.end)};
      KernelInputs of_tile = received;
      for (const Tiles::Window& window : tiles.windows) {
        // The tile is to fall on the start of the thread's own share.
        Value* share = inside.Plus(inside.Int(0), thread, window.size);
        of_tile.Shift(inside, window.buffer, program.storages[window.buffer].dtype,
                      inside.Plus(share, begin, 0 - window.stride));
      }
      for (const Kernel& kernel : tiles.kernels) EmitKernelTile(inside, kernel, of_tile, part, tile, tiles.tile);
    });
  };
  e.InParts(tiles.parts, /*is_called=*/true, inputs.values(), emit_part);
}

}  // namespace loopgrad::internal::native
