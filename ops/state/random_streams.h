// Where the random ops are in their streams.

#ifndef LOOPGRAD_OPS_STATE_RANDOM_STREAMS_H_
#define LOOPGRAD_OPS_STATE_RANDOM_STREAMS_H_

#include <cstdint>

#include "loopgrad/graph/attrs.h"
#include "loopgrad/graph/rule_contexts.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal {

// Such an op moves its stream on by this many blocks for each number, as TensorFlow's do.
inline constexpr int64_t kBlocksPerNumber = 256;

inline bool HasSeeds(const Attrs& attrs) { return attrs.Int("seed") != 0 || attrs.Int("seed2") != 0; }

// The int64 number of the next block of an op that has seeds. All that draw from the stream add to it, atomically.
Array StreamPosition(Environment& environment, const Attrs& attrs);

// On an op that takes a seed: the seed is three int64, which are the bits of its key and of its counter.
inline constexpr std::string_view kKeyedAttr = " keyed";

// For the V2 of such an op, with a known algorithm: that op itself, on a keyed seed. The key and the counter
// among `inputs` are int64. Undefined for any other node.
Tensor WithKeyedSeed(const Node& node, const Tensors& inputs);

// The state of a tf.random.Generator, whose first two words are its counter, after it has drawn `count` numbers.
Tensor Skipped(const Tensor& state, const Tensor& count);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_STATE_RANDOM_STREAMS_H_
