// The nodes of a graph or of one function, in a form that is easy to rewrite.

#ifndef LOOPGRAD_TRANSFORMS_RAISE_V1_FLOW_GRAPH_H_
#define LOOPGRAD_TRANSFORMS_RAISE_V1_FLOW_GRAPH_H_

#include <compare>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/formats/export_names.h"
#include "loopgrad/formats/wiring.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal::raise_v1 {

// What the rewrites of one file share.
class File {
 public:
  File(proto::GraphDef& def, const OpTable& ops);

  const OpTable& ops() const { return ops_; }
  // The signature of a function of the library, or null.
  const proto::OpDef* FindFunction(const std::string& name) const;
  // Whether `node` is known to read or write state, itself or in a function that it calls.
  bool HasState(const proto::NodeDef& node) const;
  // Adds `function` to the library under a free name like `name`, and returns that.
  std::string AddFunction(std::string_view name, proto::FunctionDef function);

 private:
  proto::GraphDef& def_;
  const OpTable& ops_;
  absl::flat_hash_map<std::string, const proto::OpDef*> signatures_;
  NamePool function_names_;
};

// The ops that the rewrites tell apart. The Ref forms count as the plain ones, and _SwitchN as a Switch.
enum class Kind : uint8_t { kOther, kArgument, kIdentity, kSwitch, kMerge, kEnter, kExit, kNextIteration, kLoopCond };

Kind KindOf(std::string_view op);

// A tensor.
struct Edge {
  int node = 0;
  int port = 0;
  // Of an op that no rewrite touches, in a function: what follows the node's name, as in ":z:0". It overrides `port`.
  std::string suffix;

  friend auto operator<=>(const Edge&, const Edge&) = default;
};

struct FlowNode {
  proto::NodeDef def;  // Without its inputs.
  Kind kind = Kind::kOther;
  std::vector<Edge> inputs;
  std::vector<int> controls;
  // The innermost loop or branch that holds it. A branch's Switch and Merge, and a loop's Exit, lie outside it.
  int scope = 0;
  // Its place in an order in which inputs come first.
  int rank = 0;
  // Whether it only marks the start of its scope, so that waiting for it means nothing inside a body.
  bool is_pivot = false;

  // Whether it is a Switch that picks among any number of outputs by an integer.
  bool is_indexed() const { return def.op() == "_SwitchN"; }
  // Of a node whose kind is not kOther.
  int64_t output_count() const;

  // Makes it another op on `new_inputs`, with no attributes but the name of a custom gradient.
  void Become(const std::string& op, std::vector<Edge> new_inputs);
  // Takes over the name of the custom gradient of `other`, which it replaces, so that derivatives still heed it.
  void InheritGradientName(const proto::NodeDef& other);
  // Makes it an Identity of `input`, of the dtype that it has.
  void BecomeIdentity(const Edge& input);
  proto::AttrValue& attr(const std::string& name) { return (*def.mutable_attr())[name]; }
  // DT_INVALID if there is no such attribute.
  proto::DataType dtype(const std::string& name = "T") const;
};

class FlowGraph {
 public:
  // `signature` is null for the top level. A function's arguments become nodes, after the others.
  static absl::StatusOr<FlowGraph> Create(const NodeDefs& nodes, const proto::OpDef* signature, File& file);

  File& file() const { return *file_; }
  bool is_top_level() const { return is_top_level_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  // References stay valid as nodes are added.
  FlowNode& operator[](int id) { return nodes_[id]; }
  const FlowNode& operator[](int id) const { return nodes_[id]; }

  // A name like `base` that nothing in this graph has.
  std::string NewName(const std::string& base) { return names_.Claim(base); }
  // Adds a node with the scope and the rank of `beside`.
  int Add(const std::string& name, const std::string& op, std::vector<Edge> inputs, int beside);
  // The same for a constant of integers.
  int AddConstant(const std::string& name, const Array& value, int beside);

  // The tensor behind any chain of Identity.
  Edge SkipIdentities(Edge edge) const;
  // The dtype that the producer of `edge` declares for it.
  absl::StatusOr<proto::DataType> DTypeOf(const Edge& edge) const;
  // What the top level, or a function, calls `edge`.
  std::string TensorName(const Edge& edge, bool in_function) const;

 private:
  explicit FlowGraph(File& file) : file_(&file) {}

  int Append(proto::NodeDef def);
  Edge ToEdge(int producer, const InputName& input, const std::string& text) const;
  std::string OutputLabel(const FlowNode& node, int port) const;

  File* file_;
  bool is_top_level_ = false;
  std::deque<FlowNode> nodes_;
  NamePool names_;
};

}  // namespace loopgrad::internal::raise_v1

#endif  // LOOPGRAD_TRANSFORMS_RAISE_V1_FLOW_GRAPH_H_
