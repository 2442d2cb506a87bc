#include "loopgrad/formats/literal.h"

#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

constexpr size_t kLongestExcerpt = 32;

std::string Excerpt(std::string_view text) {
  return Quoted(text.size() <= kLongestExcerpt ? std::string(text) : Text(text.substr(0, kLongestExcerpt), "..."));
}

// A literal taken apart, with its elements still text.
struct Layout {
  Sizes sizes;
  std::vector<std::string_view> words;
};

class LayoutParser {
 public:
  explicit LayoutParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<Layout> Parse() {
    LG_RETURN_IF_ERROR(Item(/*depth=*/0));
    SkipSpace();
    if (!rest_.empty()) return Expected("the end");
    return std::move(layout_);
  }

 private:
  absl::Status Item(int depth) { return Take('[') ? List(depth) : Word(depth); }

  absl::Status Word(int depth) {
    const std::string_view word = rest_.substr(0, rest_.find_first_of("[], \t\r\n"));
    if (word.empty()) return Expected("a value");
    if (depth != std::ssize(layout_.sizes)) return Ragged();
    layout_.words.push_back(word);
    rest_.remove_prefix(word.size());
    return absl::OkStatus();
  }

  // The first list at each depth sets the size there, and the first word sets the rank.
  absl::Status List(int depth) {
    if (depth == kMaxRank) return InvalidArgument("lists nest more than ", kMaxRank, " deep");
    const bool is_first = depth == std::ssize(layout_.sizes);
    if (is_first && !layout_.words.empty()) return Ragged();
    if (is_first) layout_.sizes.push_back(0);
    int64_t count = 0;
    for (; !Take(']'); ++count) {
      if (count > 0 && !Take(',')) return Expected("',' or ']'");
      LG_RETURN_IF_ERROR(Item(depth + 1));
    }
    if (is_first) layout_.sizes[depth] = count;
    return layout_.sizes[depth] == count ? absl::OkStatus() : Ragged();
  }

  void SkipSpace() {
    while (!rest_.empty() && absl::ascii_isspace(rest_[0])) rest_.remove_prefix(1);
  }

  bool Take(char symbol) {
    SkipSpace();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  absl::Status Expected(std::string_view wanted) const {
    return InvalidArgument("expected ", wanted, ", but found ", rest_.empty() ? "the end" : Excerpt(rest_));
  }

  static absl::Status Ragged() { return InvalidArgument("its lists differ in length or depth"); }

  std::string_view rest_;
  Layout layout_;
};

absl::Status ParseWord(std::string_view word, bool& value) {
  const std::string lower = absl::AsciiStrToLower(std::string(word));
  value = lower == "true";
  return value || lower == "false" ? absl::OkStatus() : InvalidArgument(Excerpt(word), " is neither true nor false");
}

template <typename T>
absl::Status ParseWord(std::string_view word, T& value) {
  const char* start = word.begin() + (word.starts_with('+') && !word.starts_with("+-") ? 1 : 0);
  bool whole = false;
  bool overflows = false;
  if constexpr (std::floating_point<T>) {
    // Unlike the standard's, Abseil's parser tells underflow, which gives zero, from overflow.
    const auto [end, error] = absl::from_chars(start, word.end(), value);
    whole = end == word.end() && error != std::errc::invalid_argument;
    overflows = error == std::errc::result_out_of_range && std::abs(value) > 1;
  } else {
    const auto [end, error] = std::from_chars(start, word.end(), value);
    whole = end == word.end() && error != std::errc::invalid_argument;
    overflows = error == std::errc::result_out_of_range;
  }
  if (std::unsigned_integral<T> && word.starts_with('-')) whole = overflows = true;
  if (!whole) return InvalidArgument(Excerpt(word), " is not ", std::floating_point<T> ? "a number" : "an integer");
  return overflows ? InvalidArgument(Excerpt(word), " does not fit in ", kDTypeOf<T>) : absl::OkStatus();
}

// As Python writes one: 1, 2j or 1-2j.
template <typename T>
absl::Status ParseWord(std::string_view word, std::complex<T>& value) {
  std::string_view real = word;
  std::string_view imaginary = "0";
  if (word.ends_with('j')) {
    size_t sign = word.find_last_of("+-");
    while (sign != std::string_view::npos && sign > 0 && absl::ascii_tolower(word[sign - 1]) == 'e')
      sign = word.find_last_of("+-", sign - 1);
    const size_t split = sign == std::string_view::npos ? 0 : sign;
    real = split == 0 ? "0" : word.substr(0, split);
    imaginary = word.substr(split, word.size() - split - 1);
  }
  std::array<T, 2> parts{};
  LG_RETURN_IF_ERROR(ParseWord(real, parts[0]));
  LG_RETURN_IF_ERROR(ParseWord(imaginary, parts[1]));
  value = {parts[0], parts[1]};
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseElement(std::string_view word, Array& array, int64_t i) {
  return DispatchDense(array.dtype(), [&]<typename T> { return ParseWord(word, array.data<T>()[i]); });
}

absl::StatusOr<Array> ParseLiteral(std::string_view text, DType dtype) {
  LG_ASSIGN_OR_RETURN(const Layout layout, LayoutParser(text).Parse());
  LG_ASSIGN_OR_RETURN(Array array, Array::Allocate(dtype, layout.sizes));
  for (int64_t i = 0; i < array.size(); ++i) {
    LG_RETURN_IF_ERROR(ParseElement(layout.words[i], array, i));
  }
  return array;
}

}  // namespace loopgrad::internal
