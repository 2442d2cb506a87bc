// How the stateful random ops of one session are told apart.

#ifndef LOOPGRAD_OPS_STATE_RANDOM_STREAM_H_
#define LOOPGRAD_OPS_STATE_RANDOM_STREAM_H_

#include <string_view>

namespace loopgrad::internal {

// On a node that is about to run, the name under which the session keeps its place in the stream of its seeds.
inline constexpr std::string_view kRandomStreamAttr = " stream";

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_STATE_RANDOM_STREAM_H_
