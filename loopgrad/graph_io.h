// Graphs to and from TensorFlow's GraphDef files.

#ifndef LOOPGRAD_GRAPH_IO_H_
#define LOOPGRAD_GRAPH_IO_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/graph.h"

namespace loopgrad {

// Loads a binary or text GraphDef with its functions. Switch and Merge become While and If. A node that loopgrad
// cannot run is kept, and fails only a run that needs it. Errors name the path.
//
// It also opens a SavedModel (its folder or its saved_model.pb), and a MetaGraph with the checkpoint beside it. Their
// variables start from their saved values. The keys of `signature`, or else of the default one, name the inputs and
// outputs.
absl::StatusOr<Graph> ReadGraphDef(const std::string& path, std::string_view signature = {});

// Saves atomically: as text if the path ends in .pbtxt, and otherwise as binary. Equal graphs give equal bytes. A
// graph that has an error is not written, and the error is returned.
absl::Status WriteGraphDef(const Graph& graph, const std::string& path);

// ReadGraphDef for a file's content, binary or text.
absl::StatusOr<Graph> FromGraphDef(std::string_view bytes);

// What WriteGraphDef puts in a binary file.
absl::StatusOr<std::string> ToGraphDef(const Graph& graph);

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAPH_IO_H_
