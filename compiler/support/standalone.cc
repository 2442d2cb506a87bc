#include "loopgrad/compiler/support/standalone.h"

#include <algorithm>
#include <cstdlib>

namespace loopgrad::internal::native {
namespace {

constinit const std::atomic<uint32_t> kNoAlerts = 0;

Frame* NewFrame(int64_t bytes, int64_t slot_count) {
  auto* frame = static_cast<Frame*>(std::aligned_alloc(kFrameAlignment, bytes));
  if (frame == nullptr) return nullptr;
  *frame = {.alerts = &kNoAlerts, .charge = [](Frame*, int64_t) { return true; }};
  std::fill_n(frame->slots(), slot_count, Slot());
  return frame;
}

}  // namespace

int32_t LoopgradRunStandalone(EntryPoint entry, std::atomic<Frame*>* spare, int64_t frame_bytes, int64_t slot_count,
                              void* const* tensors, int64_t tensor_count) {
  Frame* frame = spare->exchange(nullptr);
  if (frame == nullptr) frame = NewFrame(frame_bytes, slot_count);
  if (frame == nullptr) return kNoFrame;
  for (int64_t i = 0; i < tensor_count; ++i) frame->slots()[i].data = static_cast<std::byte*>(tensors[i]);
  const int32_t status = entry(frame);
  if (Frame* none = nullptr; status == kDone && spare->compare_exchange_strong(none, frame)) return status;
  for (int64_t i = 0; i < slot_count; ++i) ReleaseList(frame, frame->slots() + i);
  std::free(frame);
  return status;
}

}  // namespace loopgrad::internal::native
