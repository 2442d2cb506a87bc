#include "loopgrad/formats/debug_info.h"

#include <algorithm>
#include <array>

#include "google/protobuf/stubs/common.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

using Frame = proto::GraphDebugInfo::FileLineCol;
using Trace = proto::GraphDebugInfo::StackTrace;

// Null if there is none.
template <typename Key, typename Value>
const Value* Lookup(const google::protobuf::Map<Key, Value>& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

std::string KeyOf(std::string_view node, std::string_view function) { return Text(node, "@", function); }

const Trace* FindTrace(const proto::GraphDebugInfo& info, const std::string& key) {
  const uint64_t* id = Lookup(info.name_to_trace_id(), key);
  return id ? Lookup(info.traces_by_id(), *id) : Lookup(info.traces(), key);
}

// Whether `file` is part of TensorFlow, Keras or another installed Python package.
bool IsInstalled(std::string_view file) {
  constexpr std::array<std::string_view, 3> kFolders = {"site-packages", "dist-packages", "tensorflow/python/"};
  return std::ranges::any_of(kFolders,
                             [&](std::string_view folder) { return file.find(folder) != std::string_view::npos; });
}

// Frames go from the outermost to the innermost. If all lie in installed packages, the innermost serves.
SourceLine UserLine(const proto::GraphDebugInfo& info, const Trace& trace) {
  const Frame* best = nullptr;
  const auto consider = [&](const Frame* frame) {
    if (!frame || frame->line() <= 0 || frame->file_index() < 0 || frame->file_index() >= info.files_size()) return;
    if (!best || IsInstalled(info.files(best->file_index())) || !IsInstalled(info.files(frame->file_index()))) {
      best = frame;
    }
  };
  for (const Frame& frame : trace.file_line_cols()) consider(&frame);
  for (uint64_t id : trace.frame_id()) consider(Lookup(info.frames_by_id(), id));
  return best ? SourceLine(Printable(info.files(best->file_index())), best->line()) : SourceLine();
}

SourceLine FindByName(const proto::GraphDebugInfo& info, std::string_view node, std::string_view function) {
  const Trace* trace = FindTrace(info, KeyOf(node, function));
  if (trace == nullptr && function.empty()) trace = FindTrace(info, std::string(node));
  return trace ? UserLine(info, *trace) : SourceLine();
}

// A file's strings must be UTF-8, and a path need not be.
std::string AsUtf8(std::string path) {
  if (google::protobuf::internal::IsStructurallyValidUTF8(path)) return path;
  std::ranges::replace_if(path, [](unsigned char c) { return c >= 0x80; }, '?');
  return path;
}

}  // namespace

SourceLine FindSourceLine(const proto::GraphDebugInfo& info, const proto::NodeDef& node, std::string_view function) {
  if (info.files().empty()) return {};
  const SourceLine own = FindByName(info, node.name(), function);
  const proto::NodeDef::ExperimentalDebugInfo& origin = node.experimental_debug_info();
  if (own.line() > 0 || origin.original_node_names().empty()) return own;
  return FindByName(info, origin.original_node_names(0),
                    origin.original_func_names().empty() ? std::string_view() : origin.original_func_names(0));
}

void DebugInfoWriter::Set(std::string_view node, std::string_view function, const SourceLine& location) {
  const SourceLine known = FindByName(file_.debug_info(), node, function);
  if (known.line() == location.line() && std::string_view(known.file_name()) == location.file_name()) return;
  // An empty trace hides the one that another node of this name had.
  const uint64_t trace = TraceOf(location);
  (*file_.mutable_debug_info()->mutable_name_to_trace_id())[KeyOf(node, function)] = trace;
}

uint64_t DebugInfoWriter::TraceOf(const SourceLine& location) {
  const auto [entry, is_new] = traces_.try_emplace({location.file_name(), location.line()});
  if (!is_new) return entry->second;
  proto::GraphDebugInfo& info = *file_.mutable_debug_info();
  do {
    entry->second = ++last_id_;
  } while (info.traces_by_id().contains(last_id_) || info.frames_by_id().contains(last_id_));
  Trace& trace = (*info.mutable_traces_by_id())[last_id_];
  if (location.line() == 0) return last_id_;

  const std::string path = AsUtf8(location.file_name());
  const auto index = static_cast<int>(std::ranges::find(info.files(), path) - info.files().begin());
  if (index == info.files_size()) info.add_files(path);
  Frame& frame = (*info.mutable_frames_by_id())[last_id_];
  frame.set_file_index(index);
  frame.set_line(static_cast<int32_t>(location.line()));
  trace.add_frame_id(last_id_);
  return last_id_;
}

}  // namespace loopgrad::internal
