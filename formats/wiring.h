// The edges between the nodes of a file, which are given by name.

#ifndef LOOPGRAD_FORMATS_WIRING_H_
#define LOOPGRAD_FORMATS_WIRING_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// The nodes of a graph or of a function.
using NodeDefs = google::protobuf::RepeatedPtrField<proto::NodeDef>;

// "^node", "node" or "node:2"; in a function also "node:output" or "node:output:2". It points into its text.
struct InputName {
  static constexpr int kNoIndex = -1;

  // Nothing if `text` has none of those forms.
  static std::optional<InputName> Parse(std::string_view text);

  std::string_view node;
  std::string_view output;
  int index = kNoIndex;
  bool is_control = false;
};

// On a Placeholder that stands for a node which could not be loaded: why not. Only a run that needs it fails.
inline constexpr char kUnavailableAttr[] = "_unavailable";

// Whether a file may call a node `name`. Unlike users, TensorFlow's own passes start names with an underscore.
bool IsReadableNodeName(std::string_view name);

// As in "Mul 'scale'", for messages.
std::string Describe(const proto::NodeDef& node);

// Finds nodes by name, and sorts them. The nodes must outlive it.
class Wiring {
 public:
  static constexpr int kNotANode = -1;

  // Fails on a name that is invalid or used twice, and on an input that cannot be parsed.
  static absl::StatusOr<Wiring> Create(const NodeDefs& nodes, bool in_function);

  // The inputs of the node at `position`.
  const std::vector<InputName>& inputs(int position) const { return inputs_[position]; }
  // The position of the node that `input` comes from; kNotANode for a function's argument, or if there is none.
  int Producer(const InputName& input) const;
  // Whether a node has this name.
  bool Contains(std::string_view name) const { return positions_.contains(name); }
  // The positions, each after those of its inputs and otherwise in the file's order. Fails on a cycle.
  absl::StatusOr<std::vector<int>> Sort() const;

 private:
  Wiring(const NodeDefs& nodes, bool in_function) : nodes_(&nodes), in_function_(in_function) {}

  const NodeDefs* nodes_;
  bool in_function_;
  absl::flat_hash_map<std::string_view, int> positions_;
  std::vector<std::vector<InputName>> inputs_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_WIRING_H_
