#include "tools/fetches.h"

#include <unistd.h>

#include <filesystem>
#include <map>
#include <optional>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "loopgrad/formats/file.h"
#include "loopgrad/formats/npy.h"
#include "loopgrad/formats/npz.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/graph/text/escape.h"
#include "tools/interrupt.h"
#include "tools/names.h"

namespace loopgrad::internal::cli {
namespace {

namespace fs = std::filesystem;

std::string FileFor(const std::string& fetch, const fs::path& folder) { return folder / (FlatName(fetch) + ".npy"); }

// The part of `folder` and the folders above it that does not exist, innermost first.
std::vector<fs::path> MissingFolders(fs::path folder) {
  std::vector<fs::path> missing;
  std::error_code ignored;
  while (!folder.empty() && fs::symlink_status(folder, ignored).type() == fs::file_type::not_found) {
    missing.push_back(folder);
    folder = folder.parent_path();
  }
  return missing;
}

absl::Status WriteIntoFolder(const std::string& folder, absl::Span<const OutputFile> files) {
  const std::vector<fs::path> created = MissingFolders(folder);
  // Ctrl-C must not leave a new folder behind. An old one may hold a pipe, whose reader may never come.
  std::optional<DeferInterrupts> deferred;
  if (!created.empty()) deferred.emplace();
  std::error_code error;
  fs::create_directories(folder, error);
  absl::Status status = error ? absl::ErrnoToStatus(error.value(), Text("cannot create the folder ", Quoted(folder)))
                              : CatchOutOfMemory([&] { return WriteFiles(files); });
  if (status.ok()) return status;
  for (const fs::path& path : created) rmdir(path.c_str());
  return status;
}

bool WritesArchive(const Options& options) { return absl::EndsWithIgnoreCase(options.output, ".npz"); }

}  // namespace

absl::Status CheckFetchFiles(const Options& options) {
  if (options.output.empty() || WritesArchive(options)) return absl::OkStatus();
  std::map<std::string, std::string> owners;
  for (const std::string& fetch : options.fetches) {
    const auto& [file, owner] = *owners.emplace(FileFor(fetch, options.output), fetch).first;
    if (owner != fetch) {
      return InvalidArgument("the fetches ", Quoted(owner), " and ", Quoted(fetch), " would share ", Quoted(file));
    }
  }
  return absl::OkStatus();
}

absl::Status WriteFetches(const Options& options, absl::Span<const Tensor> values) {
  std::vector<OutputFile> files;
  std::map<std::string, Array> arrays;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& fetch = options.fetches[i];
    const Value& value = *ValueOf(values[i]);
    if (!value.is_array()) return InvalidArgument("--fetch ", fetch, ": a .npy file cannot hold a ", value.type());
    if (arrays.emplace(fetch, value.array()).second)
      files.push_back(NpyFile(FileFor(fetch, options.output), value.array()));
  }
  return WritesArchive(options) ? WriteNpzFile(arrays, options.output) : WriteIntoFolder(options.output, files);
}

std::string FetchesAsText(const Options& options, absl::Span<const Tensor> values) {
  std::string text;
  for (size_t i = 0; i < values.size(); ++i) {
    const Value& value = *ValueOf(values[i]);
    text += Text(Legible(options.fetches[i]), ": ", value.type());
    if (value.is_array()) text += " = " + value.array().ToString(value.array().size());
    if (value.foreign()) text += " = " + Legible(value.foreign()->text);
    text += '\n';
  }
  return text;
}

}  // namespace loopgrad::internal::cli
