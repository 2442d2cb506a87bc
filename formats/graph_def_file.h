// GraphDef messages to and from bytes and files. Nothing here asks whether the graph makes sense.

#ifndef LOOPGRAD_FORMATS_GRAPH_DEF_FILE_H_
#define LOOPGRAD_FORMATS_GRAPH_DEF_FILE_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// The two encodings of Protocol Buffers.
enum class GraphDefFormat { kBinary, kText };

// The files that hold a GraphDef among other things.
enum class Container { kNone, kSavedModel, kMetaGraph };

// What the first bytes of a file say.
Container ContainerOf(std::string_view start);

// Reads one of those, binary or text. Errors name the path.
absl::Status ReadMessageFile(const std::string& path, google::protobuf::Message& message);

// Parses binary or text, whichever the bytes are. Text is UTF-8, or UTF-16 with a byte order mark. Unknown fields are
// ignored. The limits are 2 GiB, and 100 levels of messages within messages.
absl::StatusOr<proto::GraphDef> ParseGraphDef(std::string_view bytes);

// ParseGraphDef on a file's content. Errors name the path.
absl::StatusOr<proto::GraphDef> ReadGraphDefFile(const std::string& path);

// Equal graphs give equal bytes.
absl::StatusOr<std::string> SerializeGraphDef(const proto::GraphDef& graph, GraphDefFormat format);

// Writes atomically, as text if the path ends in .pbtxt and otherwise as binary.
absl::Status WriteGraphDefFile(const proto::GraphDef& graph, const std::string& path);

// Rewrites a file in the format that `to` asks for, and refuses if a field or a value would be lost.
absl::Status ConvertGraphDefFile(const std::string& from, const std::string& to);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_GRAPH_DEF_FILE_H_
