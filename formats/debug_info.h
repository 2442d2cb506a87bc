// The user's lines in a GraphDef's `debug_info`, which holds a stack trace for "node@function".

#ifndef LOOPGRAD_FORMATS_DEBUG_INFO_H_
#define LOOPGRAD_FORMATS_DEBUG_INFO_H_

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include "loopgrad/graph/node.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// The innermost line of the user's own code that made `node`, or the node that it was rewritten from. `function` is
// empty at the top level.
SourceLine FindSourceLine(const proto::GraphDebugInfo& info, const proto::NodeDef& node, std::string_view function);

// Adds lines to the debug info of a file, which must outlive it.
class DebugInfoWriter {
 public:
  explicit DebugInfoWriter(proto::GraphDef& file) : file_(file) {}

  // Makes `location`, which may be empty, that of the node. A whole trace that says the same is kept.
  void Set(std::string_view node, std::string_view function, const SourceLine& location);

 private:
  uint64_t TraceOf(const SourceLine& location);

  proto::GraphDef& file_;
  std::map<std::pair<std::string_view, uint32_t>, uint64_t> traces_;
  uint64_t last_id_ = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_DEBUG_INFO_H_
