#include "loopgrad/compiler/support/frame.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "loopgrad/compiler/support/stretches.h"

namespace loopgrad::internal::native {
namespace {

// From this size on a list is a mapping of its own, which grows without a copy and costs only the pages touched.
constexpr int64_t kMappedBytes = int64_t{1} << 18;
constexpr int64_t kGranule = 4096;
constexpr int64_t kMaxBytes = int64_t{1} << 46;

void Free(const Slot& list) {
  if (list.allocated_bytes >= kMappedBytes) {
    munmap(list.data, list.allocated_bytes);
  } else {
    std::free(list.data);
  }
}

// Returns null, and leaves the list as it is, if there is no memory.
void* Reallocate(const Slot& list, int64_t bytes) {
  const bool was_mapped = list.allocated_bytes >= kMappedBytes;
  void* data = nullptr;
  if (bytes < kMappedBytes) {
    data = std::aligned_alloc(kFrameAlignment, bytes);
  } else {
    data = was_mapped ? mremap(list.data, list.allocated_bytes, bytes, MREMAP_MAYMOVE)
                      : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;
    madvise(data, bytes, MADV_HUGEPAGE);
  }
  if (data != nullptr && !was_mapped && list.data != nullptr) {
    std::memcpy(data, list.data, list.allocated_bytes);
    Free(list);
  }
  return data;
}

bool Resize(Frame* frame, Slot& list, int64_t bytes) {
  bytes = (bytes + kGranule - 1) / kGranule * kGranule;
  const int64_t more = bytes - list.allocated_bytes;
  if (!frame->charge(frame, more)) return false;
  void* data = Reallocate(list, bytes);
  if (data == nullptr) {
    frame->charge(frame, -more);
    return false;
  }
  list.data = static_cast<std::byte*>(data);
  list.allocated_bytes = bytes;
  return true;
}

template <size_t kBytes>
void CopyLane(std::byte* to, const std::byte* from, int64_t lane, int64_t lanes, int64_t fields) {
  for (int64_t i = lane; i < fields * lanes; i += lanes) std::memmove(to + i * kBytes, from + i * kBytes, kBytes);
}

}  // namespace

void ReleaseContents(Frame* frame, int64_t slot_count) {
  ReleaseCrews(frame);
  for (Slot* list = frame->slots(); list < frame->slots() + slot_count; ++list) {
    if (list->allocated_bytes == 0) continue;
    Free(*list);
    frame->charge(frame, -list->allocated_bytes);
    *list = {};
  }
}

bool LoopgradGrowList(Frame* frame, Slot* list, int64_t length, int64_t item_bytes, bool is_push) {
  const bool is_full = is_push && list->bound >= 0 && length > list->bound;
  frame->details[0] = is_full ? list->bound : -1;
  if (is_full || length > kMaxBytes / item_bytes) return false;
  if (const int64_t bytes = length * item_bytes; bytes > list->allocated_bytes) {
    // Near a memory limit, smaller steps may still fit.
    int64_t spare = list->allocated_bytes;
    for (; !Resize(frame, *list, std::max(bytes, list->allocated_bytes + spare)); spare /= 4) {
      if (list->allocated_bytes + spare <= bytes) return false;
    }
  }
  list->capacity = list->allocated_bytes / item_bytes;
  if (list->bound >= 0) list->capacity = std::min(list->capacity, list->bound);
  return true;
}

bool LoopgradCopyList(Frame* frame, const Slot* from, Slot* to, int64_t length, int64_t item_bytes) {
  to->bound = from->bound;
  if (!LoopgradGrowList(frame, to, length, item_bytes, /*is_push=*/false)) return false;
  if (length > 0) std::memcpy(to->data, from->data, length * item_bytes);
  return true;
}

void LoopgradGatherRecord(std::byte* tape, const int32_t* positions, int64_t lanes, int64_t wide_fields,
                          int64_t words) {
  const int64_t word_bytes = 8 * lanes;
  const int64_t narrow = wide_fields * word_bytes;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const std::byte* record = tape + positions[lane] * word_bytes;
    CopyLane<8>(tape, record, lane, lanes, wide_fields);
    CopyLane<4>(tape + narrow, record + narrow, lane, lanes, 2 * (words - wide_fields));
  }
}

}  // namespace loopgrad::internal::native
