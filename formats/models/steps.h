// What makes one GraphDef of a MetaGraph and its checkpoint.

#ifndef LOOPGRAD_FORMATS_MODELS_STEPS_H_
#define LOOPGRAD_FORMATS_MODELS_STEPS_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "loopgrad/formats/models/checkpoint.h"
#include "loopgrad/proto/model.pb.h"

namespace loopgrad::internal {

// By the names of the variables' nodes.
using CheckpointKeys = std::map<std::string, std::string>;

// The keys that the graph's own ops would restore its variables from.
CheckpointKeys FindCheckpointKeys(const proto::GraphDef& graph);

// Adds nodes that give each variable of `graph` that has a key its saved value, and a NoOp that runs them all.
absl::Status AddSavedValues(const CheckpointKeys& keys, const Checkpoint& checkpoint, proto::GraphDef& graph);

// Notes on each registered gradient what the object graph says that it captures, and which inputs its results are for.
void DescribeRegisteredGradients(proto::MetaGraphDef& model, const CheckpointKeys& keys);

// The argument by which `function` gets the variable or the constant that is the object `id`; empty if there is none.
std::string ArgumentBoundTo(const proto::MetaGraphDef& model, int id, const proto::FunctionDef& function);

// Gives `function` a last argument for the variable that is the object `id` and the top level's node `handle`. All that
// lead to it pass that on.
void PassVariable(proto::MetaGraphDef& model, const std::string& function, int id, const std::string& handle);

// For a node that comes to read a variable: keeps it in its place among the nodes of `function` that may write one.
void OrderAmongWrites(proto::NodeDef& node, proto::FunctionDef& function);

// The one called `name`; if that is empty, the default or the only one. Null if the model needs none.
absl::StatusOr<const proto::SignatureDef*> FindSignature(const proto::MetaGraphDef& model, std::string_view name);

// Gives the inputs and the outputs of `signature` their keys as names, and variables those that Python knew. Of a model
// of TensorFlow 2 it keeps only what the outputs need. `keys` follow the variables.
absl::Status ApplySignature(const proto::SignatureDef& signature, proto::MetaGraphDef& model, CheckpointKeys& keys);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_MODELS_STEPS_H_
