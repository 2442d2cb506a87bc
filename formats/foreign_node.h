// Nodes that cannot run here, which are kept to be written back.

#ifndef LOOPGRAD_FORMATS_FOREIGN_NODE_H_
#define LOOPGRAD_FORMATS_FOREIGN_NODE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// A run of a node's outputs, which a function body refers to by one name.
struct OutputGroup {
  std::string name;
  int count = 0;
};

// The groups of a node of a known op that has `count` outputs.
std::vector<OutputGroup> OutputGroups(const Signature& signature, int count);

// Why `op` cannot run on these dtypes, those among `attrs` included. Nothing if it can.
std::optional<std::string> UnsupportedDTypes(const OpDef& op, absl::Span<const DType> inputs, const Attrs& attrs);

// Makes `node`, which has its name and edges, a ForeignOp that stands for `def`.
void MakeForeign(const proto::NodeDef& def, std::string reason, absl::Span<const DType> outputs,
                 absl::Span<const OutputGroup> groups, Node& node);

// What a function body calls each output of `node`, foreign or not, as in "z:0".
std::vector<std::string> OutputLabels(const Node& node);

// Whether a foreign node's attribute is from its file, rather than one that MakeForeign added.
inline bool IsFromFile(std::string_view attribute) { return !attribute.starts_with(' '); }

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_FOREIGN_NODE_H_
