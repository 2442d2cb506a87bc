// Which sizes of a function's arguments vary from call to call.

#ifndef LOOPGRAD_SIZE_PATTERN_H_
#define LOOPGRAD_SIZE_PATTERN_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "loopgrad/graph/type.h"

namespace loopgrad::internal {

// Axes that have always changed by the same amount, as those of inputs and their labels do, share a run-time size.
class SizePattern {
 public:
  // The axes that `declared` leaves unknown count as varying from the start. It may be empty.
  SizePattern(absl::Span<const Type> first, absl::Span<const Type> declared);

  struct General {
    // The run-time sizes of one call.
    Sizes sizes;
    // For each axis, the index of its run-time size and how much longer it is; or kConstant and its size.
    absl::InlinedVector<std::pair<int, int64_t>, 8> axes;

    // Makes numbers of the run-time size `index`.
    void Fix(int index);
    // Equal for the calls that one piece of code serves.
    void AppendKey(std::vector<int64_t>& key) const;
    // The call's `arguments`, with formulas for the axes that vary.
    std::vector<Type> WithFormulas(absl::Span<const Type> arguments) const;
  };
  // Takes note of a call, whose static `arguments` differ from the first ones only in their sizes. Gives nothing if no
  // axis has varied, or the sizes are too many, zero or huge.
  std::optional<General> Note(absl::Span<const Type> arguments);

 private:
  static constexpr int kConstant = -1;

  // For each axis of each argument: its first size, and the index of its run-time size or kConstant.
  std::vector<int64_t> first_;
  std::vector<int> groups_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_SIZE_PATTERN_H_
