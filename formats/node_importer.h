// Adding the nodes of a graph or of one function to a FuncGraph.

#ifndef LOOPGRAD_FORMATS_NODE_IMPORTER_H_
#define LOOPGRAD_FORMATS_NODE_IMPORTER_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "loopgrad/formats/function_library.h"
#include "loopgrad/formats/wiring.h"
#include "loopgrad/graph/graph_builder.h"

namespace loopgrad::internal {

// All that it is given must outlive it.
class NodeImporter {
 public:
  NodeImporter(const NodeDefs& nodes, const Wiring& wiring, FunctionLibrary& library, GraphBuilder& graph);

  // Adds an argument of the widest type for each of `dtypes`. Nodes refer to them all as `name`.
  absl::Status AddArgument(const std::string& name, absl::Span<const DType> dtypes);
  // Says that `input` is read as `dtype`, which may be kNoDType. Nothing else tells the outputs of an unknown op.
  absl::Status NoteUse(const InputName& input, DType dtype);
  // Adds every node, under its own name.
  absl::Status AddNodes();
  // Appends the tensors that `input` stands for.
  absl::Status Resolve(const InputName& input, Ports& ports) const;
  // Gives each node that names a registered gradient that rule, where it can. It comes last, as it must know all that
  // reads such a node.
  absl::Status BindGradients();

 private:
  // The outputs of an unknown op that are read under one name.
  struct UsedOutputs {
    std::string_view name;
    std::vector<DType> dtypes;
  };

  // What became of one of the file's nodes.
  struct Imported {
    NodeId id = kNoNode;
    std::vector<OutputGroup> groups;
  };

  bool IsUnknown(const proto::NodeDef& def) const;
  absl::Status NoteUses(int position);
  absl::Status Connect(int position, Node& node) const;
  absl::StatusOr<Imported> AddNode(int position);
  absl::StatusOr<Imported> AddKnown(const proto::NodeDef& def, const OpDef& op, Node node);
  absl::StatusOr<Imported> AddFor(const proto::NodeDef& def, Node node);
  absl::StatusOr<Imported> AddCall(const proto::NodeDef& def, Node node);
  absl::StatusOr<Imported> AddUnknown(int position, Node node);
  absl::StatusOr<Imported> AddForeign(const proto::NodeDef& def, std::string reason, absl::Span<const DType> outputs,
                                      std::vector<OutputGroup> groups, Node node);

  const NodeDefs& nodes_;
  const Wiring& wiring_;
  FunctionLibrary& library_;
  GraphBuilder& graph_;
  absl::flat_hash_map<std::string_view, Ports> arguments_;
  absl::flat_hash_map<int, std::vector<UsedOutputs>> used_outputs_;
  std::vector<Imported> imported_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_NODE_IMPORTER_H_
