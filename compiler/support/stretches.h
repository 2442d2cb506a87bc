// Sharing out the trips of an independent loop among the cores.
#ifndef LOOPGRAD_COMPILER_SUPPORT_STRETCHES_H_
#define LOOPGRAD_COMPILER_SUPPORT_STRETCHES_H_

#include <cstdint>

#include "loopgrad/compiler/support/frame.h"

namespace loopgrad::internal::native {

// One run of such a loop. Generated code fills it in, word by word.
struct Stretches {
  // The worker, which makes the trips of one stretch. Its first slot gets the first trip, the one after the last, and
  // the stretch's number; the next ones get `tensors`.
  EntryPoint entry;
  int64_t frame_bytes;
  int64_t slot_count;
  int64_t lanes;
  int64_t tensor_count;
  // The trips in all, and in one stretch.
  int64_t count;
  int64_t length;
  int64_t threads;
  // Among the loops' names.
  int64_t loop;
  // What a poll is to report if there is a loop around this one; else -1.
  int64_t outer_loop;
  int64_t outer_trips;
  // What to return if there is no memory for a worker.
  int64_t no_memory;
};

// Returns what the worker does for the first trip that fails, and then leaves that trip's details in `frame`.
extern "C" int32_t LoopgradRunStretches(Frame* frame, const Stretches* stretches, void* const* tensors);

// Frees the workers that runs of `frame` have made.
void ReleaseCrews(Frame* frame);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_SUPPORT_STRETCHES_H_
