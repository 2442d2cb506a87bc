// Where the stateful random ops are in their streams.

#ifndef LOOPGRAD_OPS_STATE_RANDOM_STREAMS_H_
#define LOOPGRAD_OPS_STATE_RANDOM_STREAMS_H_

#include <cstdint>

#include "loopgrad/graph/attrs.h"
#include "loopgrad/graph/rule_contexts.h"

namespace loopgrad::internal {

// Such an op moves its stream on by this many blocks for each number, as TensorFlow's do.
inline constexpr int64_t kBlocksPerNumber = 256;

inline bool HasSeeds(const Attrs& attrs) { return attrs.Int("seed") != 0 || attrs.Int("seed2") != 0; }

// The int64 number of the next block of an op that has seeds. All that draw from the stream add to it, atomically.
Array StreamPosition(Environment& environment, const Attrs& attrs);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_STATE_RANDOM_STREAMS_H_
