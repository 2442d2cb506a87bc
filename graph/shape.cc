#include "loopgrad/graph/shape.h"

#include <algorithm>

namespace loopgrad {

Shape Shape::UnknownRank() {
  Shape shape;
  shape.has_rank_ = false;
  return shape;
}

bool Shape::is_static() const {
  return has_rank_ && std::ranges::all_of(dims_, [](int64_t size) { return size >= 0; });
}

std::string Shape::ToString() const {
  if (!has_rank_) return "[*]";
  std::string text = "[";
  for (int64_t size : dims_) {
    if (text.size() > 1) text += ',';
    text += size == kUnknownDim ? "?" : std::to_string(size);
  }
  return text + "]";
}

}  // namespace loopgrad
