// Making and passing on errors.

#ifndef LOOPGRAD_GRAPH_ERRORS_H_
#define LOOPGRAD_GRAPH_ERRORS_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "loopgrad/graph/dtype_util.h"

#define LG_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (absl::Status lg_status = (expression); !lg_status.ok()) return lg_status; \
  } while (false)

#define LG_PASTE_TOKENS(a, b) a##b
#define LG_PASTE(a, b) LG_PASTE_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define LG_ASSIGN_OR_RETURN(target, ...)                                                  \
  auto LG_PASTE(lg_result, __LINE__) = (__VA_ARGS__);                                     \
  if (!LG_PASTE(lg_result, __LINE__).ok()) return LG_PASTE(lg_result, __LINE__).status(); \
  target = *std::move(LG_PASTE(lg_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace loopgrad::internal {

// Appends a string, a number, a dtype, or anything that has a ToString method.
template <typename T>
void AppendText(std::string& text, const T& piece) {
  if constexpr (requires { piece.ToString(); }) {
    text += piece.ToString();
  } else if constexpr (std::same_as<T, DType>) {
    text += ToString(piece);
  } else if constexpr (std::convertible_to<const T&, std::string_view>) {
    text += std::string_view(piece);
  } else {
    absl::StrAppend(&text, piece);
  }
}

// The pieces, joined.
template <typename... Pieces>
std::string Text(const Pieces&... pieces) {
  std::string text;
  (AppendText(text, pieces), ...);
  return text;
}

// The input is wrong.
template <typename... Pieces>
[[gnu::cold, gnu::noinline]] absl::Status InvalidArgument(const Pieces&... pieces) {
  return absl::InvalidArgumentError(Text(pieces...));
}

// The input is valid TensorFlow that loopgrad does not support.
template <typename... Pieces>
[[gnu::cold, gnu::noinline]] absl::Status Unimplemented(const Pieces&... pieces) {
  return absl::UnimplementedError(Text(pieces...));
}

// `status` with "<context>: " before its message.
absl::Status WithContext(const absl::Status& status, std::string_view context);

// A user's name with its control characters escaped, so that it is safe on a terminal.
std::string Printable(std::string_view name);
// The same in single quotes.
std::string Quoted(std::string_view name);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_ERRORS_H_
