#include "loopgrad/graph_io.h"

#include "loopgrad/formats/export.h"
#include "loopgrad/formats/graph_def_file.h"
#include "loopgrad/formats/import.h"
#include "loopgrad/formats/models/model.h"
#include "loopgrad/formats/reference_variables.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/raise_v1/raise_v1.h"

namespace loopgrad {
namespace {

using internal::CatchOutOfMemory;

absl::StatusOr<Graph> Load(proto::GraphDef file) {
  LG_RETURN_IF_ERROR(internal::ReplaceReferenceVariables(file));
  LG_RETURN_IF_ERROR(internal::RaiseV1ControlFlow(file, internal::StandardOps()));
  return internal::ImportGraphDef(file, internal::StandardOps());
}

}  // namespace

absl::StatusOr<Graph> ReadGraphDef(const std::string& path, std::string_view signature) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Graph> {
    const bool is_model = internal::IsModel(path);
    LG_ASSIGN_OR_RETURN(proto::GraphDef file,
                        is_model ? internal::ReadModel(path, signature) : internal::ReadGraphDefFile(path));
    if (!is_model && !signature.empty()) return internal::InvalidArgument(path, ": a GraphDef has no signatures");
    absl::StatusOr<Graph> graph = Load(std::move(file));
    if (!graph.ok()) return internal::WithContext(graph.status(), path);
    return graph;
  });
}

absl::Status WriteGraphDef(const Graph& graph, const std::string& path) {
  return CatchOutOfMemory([&]() -> absl::Status {
    LG_ASSIGN_OR_RETURN(const proto::GraphDef file, internal::ExportGraphDef(graph));
    return internal::WriteGraphDefFile(file, path);
  });
}

absl::StatusOr<Graph> FromGraphDef(std::string_view bytes) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Graph> {
    LG_ASSIGN_OR_RETURN(proto::GraphDef file, internal::ParseGraphDef(bytes));
    return Load(std::move(file));
  });
}

absl::StatusOr<std::string> ToGraphDef(const Graph& graph) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<std::string> {
    LG_ASSIGN_OR_RETURN(const proto::GraphDef file, internal::ExportGraphDef(graph));
    return internal::SerializeGraphDef(file, internal::GraphDefFormat::kBinary);
  });
}

}  // namespace loopgrad
