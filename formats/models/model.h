// SavedModels, and MetaGraphs with their checkpoints.

#ifndef LOOPGRAD_FORMATS_MODELS_MODEL_H_
#define LOOPGRAD_FORMATS_MODELS_MODEL_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// Whether `path` is a folder, the file of either, or a checkpoint that has a MetaGraph beside it.
bool IsModel(const std::string& path);

// The model as one GraphDef, which holds the values of its variables. `signature` may be empty. Errors name a path.
absl::StatusOr<proto::GraphDef> ReadModel(const std::string& path, std::string_view signature);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_MODELS_MODEL_H_
