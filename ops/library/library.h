// The kernels that machine code calls, each a LibraryCall::Function. They are part of the runtime library too, and so
// use nothing else of loopgrad. The first parameter of each is the dtype; the comments give the buffers, then the
// others.

#ifndef LOOPGRAD_OPS_LIBRARY_LIBRARY_H_
#define LOOPGRAD_OPS_LIBRARY_LIBRARY_H_

#include <cstdint>

namespace loopgrad::internal {

// The element that settles the phase of a complex vector is the first whose magnitude is at least this part of the
// largest. Those that a symmetry makes equal so count as equal, and rounding does not choose among them.
inline constexpr double kNearlyLargest = 0.999;

extern "C" {

// a, q, r; the number of matrices, their rows, their columns, and the columns of q.
int LoopgradQr(void* const* buffers, const int64_t* parameters);
// a, s, u, v; the number of matrices, their rows, their columns, the columns of u, and those of v.
int LoopgradSvd(void* const* buffers, const int64_t* parameters);
// a, eigenvalues, eigenvectors; the number of matrices, their order, and whether the vectors are wanted.
int LoopgradEigh(void* const* buffers, const int64_t* parameters);

// x, y, as pairs of the float dtype; the number of rows, their length, and whether it is the inverse transform.
int LoopgradFft(void* const* buffers, const int64_t* parameters);

// diagonals, right-hand sides, solutions, scratch of 3 * order; the number of systems, their order, the columns of the
// sides, and whether to exchange rows.
int LoopgradTridiagonalSolve(void* const* buffers, const int64_t* parameters);
// x, k, values, indices, scratch of a row; the number of rows, their length, k, and the dtype of the indices.
int LoopgradTopK(void* const* buffers, const int64_t* parameters);
// x, axis, y; the elements before the axis, along it and after it, and whether it is exclusive, and in reverse.
int LoopgradCumulativeLogSumExp(void* const* buffers, const int64_t* parameters);
// data, labels, count, products; the number of labels, the elements for each, the count, and the dtype of the labels.
int LoopgradSegmentProd(void* const* buffers, const int64_t* parameters);
}

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_LIBRARY_LIBRARY_H_
