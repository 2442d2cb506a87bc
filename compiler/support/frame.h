// The memory that one run of generated code works in, and the functions that it calls for its lists.
#ifndef LOOPGRAD_COMPILER_SUPPORT_FRAME_H_
#define LOOPGRAD_COMPILER_SUPPORT_FRAME_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace loopgrad::internal::native {

// Where an argument, a result, a list or the tensor in a box lies.
struct Slot {
  std::byte* data;
  // The rest is for lists and growing buffers, whose memory is kept from run to run.
  int64_t capacity;  // In items, and never above `bound`.
  int64_t bound = -1;
  int64_t allocated_bytes;
  int64_t used;  // Of a tape, in words.
};

// The frames in which the cores run one independent loop.
struct Crew;

inline constexpr int kMaxDetails = 16;
inline constexpr int kFrameSizes = 8;

// The first bytes of a frame, which is aligned to kFrameAlignment. The slots follow, and then the buffers.
struct Frame {
  // They come first, where any function of the code finds them behind its first argument.
  int64_t sizes[kFrameSizes];
  // A loop calls `poll` whenever these two differ, and ends the run unless that returns true. It passes the
  // index of the name of the outermost loop, and the trips that this has made.
  std::atomic<uint32_t>* alerts;
  uint32_t seen_alerts;
  bool (*poll)(Frame* frame, int64_t loop, int64_t trips);
  // Carries out a HostCall. `tensors` has an entry for each input.
  bool (*call_host)(Frame* frame, const void* call, const void* const* tensors, int64_t rows);
  // Asks to hold `bytes` more, or fewer if that is negative.
  bool (*charge)(Frame* frame, int64_t bytes);
  void* host;
  // The numbers in the message of a failure.
  int64_t details[kMaxDetails];
  // For each loop, the trips that it had made if a failure ended it, else -1. Code that stands alone has none.
  int64_t* trips;
  int64_t loop_count;
  Crew* crews;
  // Held by a worker while it calls `poll` or `charge`.
  std::atomic<bool> is_busy;

  Slot* slots() { return reinterpret_cast<Slot*>(this + 1); }
};

inline constexpr size_t kFrameAlignment = 64;
// Large buffers are often a multiple of a page long. A gap keeps their elements out of the same sets of the cache.
inline constexpr int64_t kSkew = 5 * kFrameAlignment;

// Generated code returns one of these, or one more than the index of the site that failed.
using EntryPoint = int32_t (*)(Frame* frame);
inline constexpr int32_t kDone = 0;
inline constexpr int32_t kStopped = -1;    // A poll said so.
inline constexpr int32_t kNoBuffers = -2;  // There is no memory for them.

// Gives back the memory of the frame's lists and workers.
void ReleaseContents(Frame* frame, int64_t slot_count);

// After a failure of these, details[0] is the list's bound if a push passed that, else -1 for a lack of memory.
extern "C" bool LoopgradGrowList(Frame* frame, Slot* list, int64_t length, int64_t item_bytes, bool is_push);
extern "C" bool LoopgradCopyList(Frame* frame, const Slot* from, Slot* to, int64_t length, int64_t item_bytes);

// Fills record 0 of a gang's tape, lane by lane, from the records at `positions`. A record has `words` for each lane,
// of which the first `wide_fields` are fields of 8 bytes, and the others hold two of 4.
extern "C" void LoopgradGatherRecord(std::byte* tape, const int32_t* positions, int64_t lanes, int64_t wide_fields,
                                     int64_t words);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_SUPPORT_FRAME_H_
