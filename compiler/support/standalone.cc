#include "loopgrad/compiler/support/standalone.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "loopgrad/graph/subnormals.h"

namespace loopgrad::internal::native {
namespace {

// Only a worker that fails raises one.
constinit std::atomic<uint32_t> alerts = 0;

bool NoteAlerts(Frame* frame, int64_t /*loop*/, int64_t /*trips*/) {
  frame->seen_alerts = alerts;
  return true;
}

Frame* NewFrame(int64_t bytes, int64_t slot_count) {
  void* memory = std::aligned_alloc(kFrameAlignment, bytes);
  if (memory == nullptr) return nullptr;
  auto* frame =
      new (memory) Frame{.alerts = &alerts, .poll = NoteAlerts, .charge = [](Frame*, int64_t) { return true; }};
  std::fill_n(frame->slots(), slot_count, Slot());
  return frame;
}

}  // namespace

int32_t LoopgradRunObject2(EntryPoint entry, std::atomic<Frame*>* spare, int64_t frame_bytes, int64_t slot_count,
                           const int64_t* sizes, void* const* tensors, int64_t tensor_count,
                           int64_t flushes_subnormals) {
  const SubnormalMode mode(flushes_subnormals != 0);
  Frame* frame = spare->exchange(nullptr);
  if (frame == nullptr) frame = NewFrame(frame_bytes, slot_count);
  if (frame == nullptr) return kNoBuffers;
  std::copy_n(sizes, kFrameSizes, frame->sizes);
  for (int64_t i = 0; i < tensor_count; ++i) frame->slots()[i].data = static_cast<std::byte*>(tensors[i]);
  const int32_t status = entry(frame);
  if (Frame* none = nullptr; status == kDone && spare->compare_exchange_strong(none, frame)) return status;
  ReleaseContents(frame, slot_count);
  std::free(frame);
  return status;
}

}  // namespace loopgrad::internal::native
