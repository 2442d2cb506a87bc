#include "loopgrad/formats/import.h"

#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/node_importer.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/specialize.h"

namespace loopgrad::internal {
namespace {

proto::GraphDef Extras(const proto::GraphDef& file, const FunctionLibrary& library) {
  proto::GraphDef extras;
  *extras.mutable_library() = library.Leftovers();
  if (file.has_versions()) *extras.mutable_versions() = file.versions();
  if (file.has_debug_info()) *extras.mutable_debug_info() = file.debug_info();
  return extras;
}

}  // namespace

absl::StatusOr<Graph> ImportGraphDef(const proto::GraphDef& file, const OpTable& ops) {
  LG_ASSIGN_OR_RETURN(FunctionLibrary library, FunctionLibrary::Create(file, ops));
  LG_ASSIGN_OR_RETURN(const Wiring wiring, Wiring::Create(file.node(), /*in_function=*/false));
  const SpecializationCache cache;
  Graph graph;
  NodeImporter importer(file.node(), wiring, library, RootOf(graph));
  absl::Status status = importer.AddNodes();
  if (status.ok()) status = importer.BindGradients();
  LG_RETURN_IF_ERROR(library.innermost_error());
  LG_RETURN_IF_ERROR(status);
  GraphAccess::State(graph).file_extras = CanonicalBytes(Extras(file, library));
  return graph;
}

}  // namespace loopgrad::internal
