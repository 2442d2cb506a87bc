// Any bytes, as a SavedModel or a MetaGraph, are refused or become a GraphDef that can be written.

#include "loopgrad/formats/graph_def_file.h"
#include "loopgrad/formats/models/steps.h"
#include "loopgrad/formats/reference_variables.h"
#include "tests/fuzz/target.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace lg = loopgrad::internal;
  const google::protobuf::LogSilencer silencer;
  loopgrad::proto::SavedModel saved;
  const bool is_saved_model = lg::ContainerOf(loopgrad::fuzz::AsText(data, size)) == lg::Container::kSavedModel;
  const int count = static_cast<int>(size);
  if (!(is_saved_model ? saved.ParseFromArray(data, count) : saved.add_meta_graphs()->ParseFromArray(data, count)))
    return 0;
  for (loopgrad::proto::MetaGraphDef& model : *saved.mutable_meta_graphs()) {
    if (!lg::ReplaceReferenceVariables(*model.mutable_graph_def()).ok()) continue;
    lg::CheckpointKeys keys = lg::FindCheckpointKeys(model.graph_def());
    lg::DescribeRegisteredGradients(model, keys);
    if (model.signature_def().empty() || !lg::ApplySignature(model.signature_def().begin()->second, model, keys).ok())
      continue;
    const auto bytes = lg::SerializeGraphDef(model.graph_def(), lg::GraphDefFormat::kText);
    loopgrad::fuzz::Require(bytes.status(), "it can be written");
  }
  return 0;
}
