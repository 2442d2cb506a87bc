#include "loopgrad/ops/linalg/sparse.h"

#include <optional>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reordering.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/library/library.h"
#include "loopgrad/ops/linalg/linear_algebra.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/recurrences.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// The type of `sides`, for matrices that are given as `count` diagonals.
absl::StatusOr<Type> FitDiagonals(const Type& diagonals, int count, const Type& sides) {
  LG_ASSIGN_OR_RETURN(const MatrixType bands, MatrixType::Of(diagonals));
  LG_ASSIGN_OR_RETURN(const MatrixType b, MatrixType::Of(sides));
  const std::optional<Type> batch = Merge(bands.batch, b.batch);
  const std::optional<Dim> order = Merge(bands.columns, b.rows);
  if (bands.rows.Contradicts(count) || !batch || !order) {
    return InvalidArgument("needs diagonals of shape [..., ", count, ", n] and a right-hand side of shape [..., n, k]");
  }
  return MatrixType{*batch, *order, b.columns}.type();
}

LibraryCall SolveCall(absl::Span<const Type> inputs, absl::Span<const Type> /*outputs*/, const Attrs& attrs) {
  const MatrixType b = *MatrixType::Of(inputs[1]);
  return {LoopgradTridiagonalSolve,
          "LoopgradTridiagonalSolve",
          {AsParameter(b.batch.dtype()), b.batch.element_count(), b.rows, b.columns, attrs.Bool("partial_pivoting")},
          (IsComplex(b.batch.dtype()) ? 6 : 3) * b.rows};
}

absl::Status SolveShape(ShapeContext& c) {
  if (c.attrs().Bool("perturb_singular")) return Unimplemented("perturb_singular=true is not supported");
  return c.Output(FitDiagonals(c.input(0), 3, c.input(1)));
}

// For each row of `x`, the one before it if `from_above`, and else the one after it; zeros past the ends.
Tensor Neighbours(const Tensor& x, bool from_above) { return MatrixTranspose(Shifted(MatrixTranspose(x), from_above)); }

void SolveVjp(VjpContext& c) {
  const Tensors bands = Unstack(c.input(0), 3, -2);
  const Tensor transposed =
      Stack({Shifted(bands[2], /*upward=*/false), bands[1], Shifted(bands[0], /*upward=*/true)}, -2);
  const Tensor by_sides =
      MaskedAlong(Op("TridiagonalSolve", {Conj(transposed), c.cotangent()}, c.attrs()), c.cotangent(), -2);
  c.Add(1, by_sides);
  if (!c.wants(0)) return;
  const auto by_band = [&](const Tensor& x) { return -Sum(Times(by_sides, x), -1); };
  const Tensor x = Conj(c.output());
  c.Add(0,
        Stack({by_band(Neighbours(x, /*from_above=*/false)), by_band(x), by_band(Neighbours(x, /*from_above=*/true))},
              -2));
}

absl::Status ProductShape(ShapeContext& c) {
  Type result = c.input(3);
  for (const Type& diagonal : c.inputs().first(3)) {
    LG_ASSIGN_OR_RETURN(result, FitDiagonals(diagonal, 1, result));
  }
  return c.Output(result);
}

// The corners that are not read may hold anything.
Tensors ExpandProduct(const ExpandContext& c) {
  const Tensor& x = c.input(3);
  const Tensor column = Iota(DimOf(x, -2));
  const Tensor upper = MatrixTranspose(Where(column == DimOf(x, -2) - 1, 0, c.input(0)));
  const Tensor lower = MatrixTranspose(Where(column == 0, 0, c.input(2)));
  return {lower * Neighbours(x, /*from_above=*/true) + MatrixTranspose(c.input(1)) * x +
          upper * Neighbours(x, /*from_above=*/false)};
}

Tensors ExpandSparseProduct(const ExpandContext& c) {
  absl::Status status = CheckRank(c.type(0), 2, "its indices");
  status.Update(CheckRank(c.type(1), 1, "its values"));
  status.Update(CheckRank(c.type(3), 2, "its dense matrix"));
  if (!status.ok()) return {Tensor(status)};
  const bool is_adjoint = c.attrs().Bool("adjoint_a");
  const Tensor values = is_adjoint ? Conj(c.input(1)) : c.input(1);
  const Tensors places = Unstack(c.input(0), 2, 1);
  const Tensors sizes = Unstack(c.input(2), 2);
  Tensor b = c.attrs().Bool("adjoint_b") ? Conj(Transpose(c.input(3), {1, 0})) : c.input(3);
  const Tensor columns = DimOf(b, 1, kInt64);
  // These fail unless the inner sizes agree, and there is a value for each place.
  b = Reshape(b, PackInts({sizes[is_adjoint ? 0 : 1], columns}));
  const Tensor weights = Reshape(values, PackInts({DimOf(c.input(0), 0), IntScalar(1)}));
  const Tensor zeros = Zeros(PackInts({sizes[is_adjoint ? 1 : 0], columns}), b.dtype());
  return {ScatterAdd(zeros, ExpandDims(places[is_adjoint ? 1 : 0], -1), weights * Take(b, places[is_adjoint ? 0 : 1]))};
}

// Calls `function` on `b` as columns, which it already is unless it has `vector_rank`.
Tensor OnColumns(const Tensor& b, int vector_rank, absl::FunctionRef<Tensor(const Tensor&)> function) {
  const bool is_vector = vector_rank > 0 && TypeOf(b).rank() == vector_rank;
  return is_vector ? Squeeze(function(ExpandDims(b, -1)), -1) : function(b);
}

}  // namespace

void AddSparseMatrixOps(OpTable& table) {
  table.Add({.name = "TridiagonalSolve",
             .signature = "diagonals: T, rhs: T -> output: T; T in float, partial_pivoting: bool = true, "
                          "perturb_singular: bool = false",
             .traits = kTakesEveryDType,
             .cost = Cost::kHeavy,
             .shape = SolveShape,
             .vjp = SolveVjp,
             .library_call = SolveCall});
  table.Add({.name = "TridiagonalMatMul",
             .signature = "superdiag: T, maindiag: T, subdiag: T, rhs: T -> output: T; T in float",
             .traits = kTakesEveryDType,
             .shape = ProductShape,
             .expand = ExpandProduct});
  table.Add({.name = "SparseTensorDenseMatMul",
             .signature = "a_indices: Tindices, a_values: T, a_shape: int64, b: T -> product: T; T in numeric, "
                          "Tindices in integer, adjoint_a: bool = false, adjoint_b: bool = false",
             .traits = kMayFail | kTakesEveryDType,
             .cost = Cost::kHeavy,
             .expand = ExpandSparseProduct});
}

}  // namespace internal

using internal::OnColumns;
using internal::Op;
using internal::TypeOf;

Tensor TridiagonalMatMul(const Tridiagonal& a, const Operand& b) {
  return OnColumns(b.tensor(), TypeOf(a.main).rank(), [&](const Tensor& columns) {
    return Op("TridiagonalMatMul", {ExpandDims(a.upper, -2), ExpandDims(a.main, -2), ExpandDims(a.lower, -2), columns});
  });
}

Tensor TridiagonalSolve(const Tridiagonal& a, const Operand& b) {
  return OnColumns(b.tensor(), TypeOf(a.main).rank(), [&](const Tensor& columns) {
    return Op("TridiagonalSolve", {Stack({a.upper, a.main, a.lower}, -2), columns});
  });
}

Tensor SparseMatMul(const Operand& indices, const Operand& values, const Operand& rows, const Operand& b) {
  return OnColumns(b.tensor(), 1, [&](const Tensor& columns) {
    const Tensor sizes = internal::PackInts({Constant(rows, kInt64), internal::DimOf(columns, 0, kInt64)});
    return Op("SparseTensorDenseMatMul", {indices, values, sizes, columns});
  });
}

}  // namespace loopgrad
