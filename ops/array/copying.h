// Moving elements between arrays, for the kernels that compute nothing.

#ifndef LOOPGRAD_OPS_ARRAY_COPYING_H_
#define LOOPGRAD_OPS_ARRAY_COPYING_H_

#include <cstdint>

#include "absl/types/span.h"
#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

// Where a block's elements lie in an array, counted in elements. A stride may be zero or negative.
struct BlockLayout {
  Sizes strides;
  int64_t offset = 0;
};

// The layout of the block that starts at `corner` in a row-major array of `sizes`.
BlockLayout BlockAt(absl::Span<const int64_t> sizes, absl::Span<const int64_t> corner);

// Copies a block of `sizes` between two arrays of one dtype.
void CopyBlock(absl::Span<const int64_t> sizes, const Array& from, const BlockLayout& source, Array& to,
               const BlockLayout& target);
// Fills all of `to` from a block of `from`.
void ReadBlock(const Array& from, const BlockLayout& source, Array& to);
// Puts all of `from` in a block of `to`.
void WriteBlock(const Array& from, Array& to, const BlockLayout& target);

// Copies `count` adjacent elements.
void CopyRun(const Array& from, int64_t source, Array& to, int64_t target, int64_t count);
// Sets every element of `to` to the first of `value`.
void FillWith(const Array& value, Array& to);

// The number of elements that the axes from `first` to before `last` span.
int64_t CountBetween(const Array& array, int first, int last);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_ARRAY_COPYING_H_
