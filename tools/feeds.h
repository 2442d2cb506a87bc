// The values that a run starts from.

#ifndef TOOLS_FEEDS_H_
#define TOOLS_FEEDS_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/session.h"
#include "tools/flags.h"

namespace loopgrad::internal::cli {

// Reads each file or literal as the dtype of the tensor that it feeds.
absl::StatusOr<Feeds> ReadFeeds(const Graph& graph, absl::Span<const FeedText> texts);

}  // namespace loopgrad::internal::cli

#endif  // TOOLS_FEEDS_H_
