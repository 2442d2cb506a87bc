#include "tools/feeds.h"

#include <unistd.h>

#include <set>
#include <string>

#include "absl/strings/match.h"
#include "loopgrad/formats/literal.h"
#include "loopgrad/formats/npy.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_state.h"
#include "loopgrad/graph/tensor_state.h"

namespace loopgrad::internal::cli {
namespace {

// A valid literal is never a path, whatever files there are.
absl::StatusOr<Array> ReadValue(const std::string& text, DType dtype) {
  absl::StatusOr<Array> literal = ParseLiteral(text, dtype);
  if (literal.ok()) return literal;
  const bool is_path = absl::EndsWithIgnoreCase(text, ".npy") || access(text.c_str(), F_OK) == 0;
  return is_path ? ReadNpyFile(text, dtype) : literal;
}

absl::StatusOr<Array> ReadFeed(const FuncGraph& graph, const FeedText& text, std::set<Port>& fed) {
  LG_ASSIGN_OR_RETURN(const Port port, graph.FindTensor(text.name));
  if (!fed.insert(port).second) return InvalidArgument("the tensor is fed twice");
  const Type& type = graph.type(port);
  if (!type.is_tensor()) return InvalidArgument("only numbers and bools can be fed, and the tensor is ", type);
  return ReadValue(text.value, type.dtype());
}

}  // namespace

absl::StatusOr<Feeds> ReadFeeds(const Graph& graph, absl::Span<const FeedText> texts) {
  Feeds feeds;
  std::set<Port> fed;
  for (const FeedText& text : texts) {
    absl::StatusOr<Array> value = ReadFeed(RootOf(graph), text, fed);
    if (!value.ok()) return WithContext(value.status(), Text("--feed ", text.name));
    feeds.emplace_back(text.name, EagerTensor(*std::move(value)));
  }
  return feeds;
}

}  // namespace loopgrad::internal::cli
