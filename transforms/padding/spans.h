// How large and how small an integer can be that is computed from counters, from the sizes of padded tensors, or from
// the labels that Unique gives.
#ifndef LOOPGRAD_TRANSFORMS_PADDING_SPANS_H_
#define LOOPGRAD_TRANSFORMS_PADDING_SPANS_H_

#include <functional>
#include <optional>
#include <utility>

#include "loopgrad/transforms/linear_sum.h"
#include "loopgrad/transforms/padding/extents.h"

namespace loopgrad::internal::padding {

// Both ends count, and either may be unknown.
struct Span {
  Dim least;
  Dim most;
};

class Spans {
 public:
  // The room of the axis whose size an integer is, if it is one.
  using RoomOfSize = std::function<std::optional<Room>(const IntElement&)>;

  explicit Spans(RoomOfSize room_of_size) : room_of_size_(std::move(room_of_size)) {}

  // Over all the trips of the loops around `sum`.
  Span Of(const LinearSum& sum) const;
  // For an axis of that size, or of one element for each trip of `loop`. Nothing if there is no bound.
  std::optional<Room> RoomFor(const LinearSum& size) const;
  std::optional<Room> RoomForTrips(const GraphInPlace& place, const Node& loop) const;

 private:
  RoomOfSize room_of_size_;
};

}  // namespace loopgrad::internal::padding

#endif  // LOOPGRAD_TRANSFORMS_PADDING_SPANS_H_
