#include "loopgrad/formats/models/model.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "loopgrad/formats/graph_def_file.h"
#include "loopgrad/formats/models/steps.h"
#include "loopgrad/formats/reference_variables.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

namespace fs = std::filesystem;

bool IsFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// A pipe is never looked into, as that would take from it.
Container ContainerAt(const fs::path& path) {
  if (!IsFile(path)) return Container::kNone;
  std::array<char, 256> start{};
  const std::streamsize count = std::ifstream(path, std::ios::binary).read(start.data(), start.size()).gcount();
  const Container container = ContainerOf({start.data(), static_cast<size_t>(count)});
  return container == Container::kNone && path.extension() == ".meta" ? Container::kMetaGraph : container;
}

// The file that `path` stands for; itself if there is no other.
fs::path MainFileOf(const fs::path& path) {
  std::vector<fs::path> candidates = {path / "saved_model.pb", path / "saved_model.pbtxt"};
  if (path.extension() == ".index") candidates.push_back(fs::path(path).replace_extension(".meta"));
  if (!IsFile(path)) candidates.push_back(fs::path(path) += ".meta");
  const auto found = std::ranges::find_if(candidates, IsFile);
  return found == candidates.end() || path.empty() ? path : *found;
}

// The one for serving, or else the first.
absl::StatusOr<proto::MetaGraphDef> ReadMetaGraph(const fs::path& file, Container container) {
  proto::SavedModel model;
  LG_RETURN_IF_ERROR(container == Container::kSavedModel ? ReadMessageFile(file, model)
                                                         : ReadMessageFile(file, *model.add_meta_graphs()));
  auto& graphs = *model.mutable_meta_graphs();
  auto chosen = std::ranges::find_if(
      graphs, [](const auto& graph) { return std::ranges::count(graph.meta_info_def().tags(), "serve") > 0; });
  if (chosen == graphs.end()) chosen = graphs.begin();
  if (graphs.empty() || chosen->graph_def().node().empty())
    return InvalidArgument(file.string(), ": it holds no graph");
  return std::move(*chosen);
}

// A MetaGraph by itself is a graph whose variables need their initializers.
absl::StatusOr<bool> HasCheckpoint(const std::string& prefix) {
  if (IsFile(prefix + ".index") || IsFile(prefix + ".data-00000-of-00001")) return true;
  if (!IsFile(prefix) || fs::path(prefix).extension() != ".ckpt") return false;
  return Unimplemented(Quoted(prefix),
                       " is a checkpoint of the format before TensorFlow 1.0; restore it there, and save it again");
}

absl::Status Assemble(proto::MetaGraphDef& model, std::string_view signature, const fs::path& file,
                      Container container) {
  LG_RETURN_IF_ERROR(ReplaceReferenceVariables(*model.mutable_graph_def()));
  CheckpointKeys keys = FindCheckpointKeys(model.graph_def());
  DescribeRegisteredGradients(model, keys);
  LG_ASSIGN_OR_RETURN(const proto::SignatureDef* chosen, FindSignature(model, signature));
  if (chosen != nullptr) LG_RETURN_IF_ERROR(ApplySignature(*chosen, model, keys));
  if (keys.empty()) return absl::OkStatus();
  const bool is_saved_model = container == Container::kSavedModel;
  const std::string prefix =
      is_saved_model ? file.parent_path() / "variables" / "variables" : fs::path(file).replace_extension();
  LG_ASSIGN_OR_RETURN(const bool has_values, is_saved_model ? true : HasCheckpoint(prefix));
  if (!has_values) return absl::OkStatus();
  LG_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(prefix));
  return AddSavedValues(keys, checkpoint, *model.mutable_graph_def());
}

}  // namespace

bool IsModel(const std::string& path) { return IsFolder(path) || ContainerAt(MainFileOf(path)) != Container::kNone; }

absl::StatusOr<proto::GraphDef> ReadModel(const std::string& path, std::string_view signature) {
  const fs::path file = MainFileOf(path);
  if (IsFolder(file))
    return InvalidArgument("cannot read ", Quoted(path),
                           ": it is a directory without a saved_model.pb; for a checkpoint, give its .meta file");
  const Container container = IsFolder(path) ? Container::kSavedModel : ContainerAt(file);
  LG_ASSIGN_OR_RETURN(proto::MetaGraphDef model, ReadMetaGraph(file, container));
  LG_RETURN_IF_ERROR(WithContext(Assemble(model, signature, file, container), path));
  return std::move(*model.mutable_graph_def());
}

}  // namespace loopgrad::internal
