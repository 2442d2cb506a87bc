// What is known of a tensor's shape.

#ifndef LOOPGRAD_GRAPH_SHAPE_H_
#define LOOPGRAD_GRAPH_SHAPE_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace loopgrad {

// A dimension whose size is known only at run time.
inline constexpr int64_t kUnknownDim = -1;

// A shape that may be partial: `{}` is a scalar's, `{kUnknownDim, 3}` has any number of rows.
class Shape {
 public:
  // A scalar's, or one with the given sizes.
  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}
  Shape(std::vector<int64_t> dims) : dims_(std::move(dims)) {}  // NOLINT(google-explicit-constructor)

  // The shape that admits every tensor.
  static Shape UnknownRank();

  // Whether the number of dimensions is known.
  bool has_rank() const { return has_rank_; }
  // The number of dimensions, or -1.
  int rank() const { return has_rank_ ? static_cast<int>(dims_.size()) : -1; }
  // Each size, or kUnknownDim. Empty if the rank is unknown.
  const std::vector<int64_t>& dims() const { return dims_; }
  // Whether every size is known.
  bool is_static() const;
  // As in "[?,3]", or "[*]" for an unknown rank.
  std::string ToString() const;

  // Whether the two say the same, of unknown sizes too.
  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::vector<int64_t> dims_;
  bool has_rank_ = true;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_GRAPH_SHAPE_H_
