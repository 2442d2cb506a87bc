// Users' text, made safe to put inside other text.

#ifndef LOOPGRAD_GRAPH_TEXT_ESCAPE_H_
#define LOOPGRAD_GRAPH_TEXT_ESCAPE_H_

#include <string>
#include <string_view>

namespace loopgrad::internal {

// `text` with each byte of a control character, and each that is not UTF-8, as "\x1b".
std::string Legible(std::string_view text);

// `text` as a JSON string, quotes included. A byte that is not UTF-8 becomes U+FFFD.
std::string JsonString(std::string_view text);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_TEXT_ESCAPE_H_
