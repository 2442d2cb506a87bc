#include "loopgrad/formats/reference_variables.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/export_names.h"
#include "loopgrad/formats/wiring.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

bool IsReferenceVariable(const proto::NodeDef& node) { return node.op() == "VariableV2" || node.op() == "Variable"; }

// The op that does on a handle what `op` does on its first input; empty unless that is a write.
std::string WriteOnHandles(const std::string& op) {
  if (op == "Assign" || op == "AssignAdd" || op == "AssignSub") return op + "VariableOp";
  const bool scatters = op.starts_with("Scatter") && op != "ScatterNd" && op != "ScatterNdNonAliasingAdd";
  return scatters || op.starts_with("Apply") || op.starts_with("SparseApply") || op == "StridedSliceAssign"
             ? "Resource" + op
             : "";
}

// Whether `node` takes the variable itself as input `i`, rather than its value.
bool TakesReference(const proto::NodeDef& node, int i) {
  const std::string& op = node.op();
  if (op == "RefMerge" || op.starts_with("Apply") || op.starts_with("SparseApply")) return true;
  return i == 0 && (op.starts_with("Ref") || op == "IsVariableInitialized" || !WriteOnHandles(op).empty());
}

class VariableConverter {
 public:
  VariableConverter(const NodeDefs& nodes, const Wiring& wiring)
      : nodes_(nodes), wiring_(wiring), variable_of_(nodes.size(), kNoVariable) {
    for (const proto::NodeDef& node : nodes) names_.Claim(node.name());
  }

  NodeDefs Run() && {
    FollowReferences();
    for (int position = 0; position < nodes_.size(); ++position) Convert(position);
    return std::move(converted_);
  }

 private:
  static constexpr int kNoVariable = -1;

  // The position of the variable that `input` refers to.
  int VariableOf(const InputName& input) const {
    const int producer = wiring_.Producer(input);
    return input.is_control || producer == Wiring::kNotANode ? kNoVariable : variable_of_[producer];
  }

  void FollowReferences() {
    std::vector<std::vector<int>> takers(nodes_.size());
    std::vector<int> pending;
    for (int position = 0; position < nodes_.size(); ++position) {
      const proto::NodeDef& node = nodes_[position];
      if (IsReferenceVariable(node)) pending.push_back(variable_of_[position] = position);
      if (IsReferenceVariable(node) || node.input().empty() || !TakesReference(node, 0) ||
          node.op() == "IsVariableInitialized")
        continue;
      if (const int producer = wiring_.Producer(wiring_.inputs(position)[0]); producer != Wiring::kNotANode)
        takers[producer].push_back(position);
    }
    while (!pending.empty()) {
      const int position = pending.back();
      pending.pop_back();
      for (const int taker : takers[position]) {
        variable_of_[taker] = variable_of_[position];
        pending.push_back(taker);
        const proto::AttrValue* validates = FindAttr(nodes_[taker], "validate_shape");
        if (validates && !validates->b()) changes_shape_.insert(variable_of_[taker]);
      }
    }
  }

  proto::DataType DTypeOf(int variable) const {
    const proto::AttrValue* dtype = FindAttr(nodes_[variable], "dtype");
    return dtype ? dtype->type() : proto::DT_INVALID;
  }

  // Gives the name of a read of `input` that waits for all that `reader` does.
  std::string AddRead(const proto::NodeDef& reader, const std::string& input, int variable) {
    proto::NodeDef& read = *converted_.Add();
    read.set_name(names_.Claim(reader.name() + "/ReadVariableOp"));
    read.set_op("ReadVariableOp");
    read.add_input(input);
    for (const std::string& before : reader.input()) {
      if (before.starts_with('^')) read.add_input(before);
    }
    (*read.mutable_attr())["dtype"].set_type(DTypeOf(variable));
    return read.name();
  }

  void AddWrite(proto::NodeDef write, int variable) {
    proto::NodeDef after;
    after.set_name(write.name());
    after.set_op("Identity");
    write.set_name(names_.Claim(write.name() + "/write"));
    after.add_input(write.input(0));
    after.add_input("^" + write.name());
    (*after.mutable_attr())["T"].set_type(proto::DT_RESOURCE);
    const bool keeps_attributes =
        write.op().starts_with("ScatterNd") || !(write.op().starts_with("Assign") || write.op().starts_with("Scatter"));
    if (!keeps_attributes) {
      for (const char* name : {"T", "use_locking", "validate_shape"}) write.mutable_attr()->erase(name);
      (*write.mutable_attr())["dtype"].set_type(DTypeOf(variable));
    }
    write.set_op(WriteOnHandles(write.op()));
    converted_.Add(std::move(write));
    converted_.Add(std::move(after));
  }

  void Convert(int position) {
    proto::NodeDef node = nodes_[position];
    node.mutable_attr()->erase("_class");
    for (int i = 0; i < node.input_size(); ++i) {
      const int variable = VariableOf(wiring_.inputs(position)[i]);
      if (variable != kNoVariable && !TakesReference(node, i))
        node.set_input(i, AddRead(node, node.input(i), variable));
    }
    const int variable = variable_of_[position];
    if (IsReferenceVariable(node)) {
      // The older op cannot tell a scalar from an unknown shape.
      proto::TensorShapeProto& shape = *(*node.mutable_attr())["shape"].mutable_shape();
      if (changes_shape_.contains(position) || (node.op() == "Variable" && shape.dim().empty()))
        shape = ToProto(Shape::UnknownRank());
      node.set_op("VarHandleOp");
    } else if (node.op() == "IsVariableInitialized") {
      node.set_op("VarIsInitializedOp");
      node.clear_attr();
    } else if (variable != kNoVariable && node.op().starts_with("Ref")) {
      node.set_op(node.op().substr(3));
      (*node.mutable_attr())["T"].set_type(proto::DT_RESOURCE);
    } else if (variable != kNoVariable) {
      return AddWrite(std::move(node), variable);
    }
    converted_.Add(std::move(node));
  }

  const NodeDefs& nodes_;
  const Wiring& wiring_;
  std::vector<int> variable_of_;
  std::set<int> changes_shape_;
  NamePool names_;
  NodeDefs converted_;
};

}  // namespace

absl::Status ReplaceReferenceVariables(proto::GraphDef& file) {
  if (std::ranges::none_of(file.node(), IsReferenceVariable)) return absl::OkStatus();
  LG_ASSIGN_OR_RETURN(const Wiring wiring, Wiring::Create(file.node(), /*in_function=*/false));
  *file.mutable_node() = VariableConverter(file.node(), wiring).Run();
  return absl::OkStatus();
}

}  // namespace loopgrad::internal
