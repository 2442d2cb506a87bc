#include "loopgrad/ops/linalg/linear_algebra.h"

#include <algorithm>
#include <limits>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/factorizations.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/linalg/products.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/complex.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

absl::Status Singular() { return InvalidArgument("the matrix is not invertible"); }

absl::Status SquareShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const MatrixType a, MatrixType::OfSquare(c.input(0)));
  return c.Output(c.input(0).has_rank() ? a.type() : c.input(0));
}

absl::Status DeterminantShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const MatrixType a, MatrixType::OfSquare(c.input(0)));
  return c.Output(a.batch);
}

absl::Status LogDeterminantShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(DeterminantShape(c));
  return c.Output(c.outputs()[0]);
}

// The solutions of systems of `order` equations, in a `batch`, with the right-hand sides `b`.
absl::Status OutputSolutions(ShapeContext& c, Type batch, Dim order, const MatrixType& b) {
  const std::optional<Dim> rows = Merge(order, b.rows);
  if (!rows) return InvalidArgument("the matrix has ", order, " rows, but the right-hand side has ", b.rows);
  return c.Output(MatrixType{.batch = std::move(batch), .rows = *rows, .columns = b.columns}.type());
}

absl::Status SolveShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const MatrixType a, MatrixType::OfSquare(c.input(0)));
  LG_ASSIGN_OR_RETURN(const MatrixType b, MatrixType::Of(c.input(1)));
  const std::optional<Type> batch = Merge(a.batch, b.batch);
  if (!batch) return InvalidArgument("the batches ", a.batch.shape(), " and ", b.batch.shape(), " must be equal");
  return OutputSolutions(c, *batch, a.rows, b);
}

absl::Status BroadcastSolveShape(ShapeContext& c, const absl::StatusOr<MatrixType>& a) {
  LG_RETURN_IF_ERROR(a.status());
  LG_ASSIGN_OR_RETURN(const MatrixType b, MatrixType::Of(c.input(1)));
  LG_ASSIGN_OR_RETURN(Type batch, Broadcast(a->batch, b.batch));
  return OutputSolutions(c, std::move(batch), a->columns, b);
}

absl::Status BandedSolveShape(ShapeContext& c) {
  const absl::StatusOr<MatrixType> bands = MatrixType::Of(c.input(0));
  if (bands.ok() && bands->rows == 0) return InvalidArgument("its matrix must have at least one band");
  return BroadcastSolveShape(c, bands);
}

absl::Status CholeskyKernel(KernelContext& c) {
  Array& factors = c.output();
  std::copy_n(c.input(0).raw(), factors.bytes(), factors.raw());
  const int64_t order = Rows(factors);
  DispatchFloat(factors.dtype(), [&]<typename T> {
    for (int64_t start = 0; start < factors.size(); start += order * order) {
      SquareMatrix<T>{factors.data<T>() + start, order}.FactorCholesky();
    }
  });
  return absl::OkStatus();
}

absl::Status LogDeterminantKernel(KernelContext& c) {
  Array& a = c.value(0).array();
  LG_RETURN_IF_ERROR(a.MakeUnique());
  const int64_t order = Rows(a);
  DispatchFloat(a.dtype(), [&]<typename T> {
    for (int64_t i = 0; i < c.output().size(); ++i) {
      SquareMatrix<T>{a.data<T>() + i * order * order, order}.LogDeterminant(c.output(0).data<T>()[i],
                                                                             c.output(1).data<T>()[i]);
    }
  });
  return absl::OkStatus();
}

// Calls `solve(matrix, rhs)` for each system, with the right-hand sides copied to where their solutions belong. It
// returns false for a singular matrix.
template <typename Solver>
absl::Status SolveEach(KernelContext& c, Solver solve) {
  Array& x = c.output();
  bool invertible = true;
  DispatchFloat(x.dtype(), [&]<typename T> {
    ForEachMatrix(c.input(0), c.input(1), x, [&](int64_t a_start, int64_t b_start, int64_t x_start) {
      std::copy_n(c.input(1).data<T>() + b_start, Rows(x) * Columns(x), x.data<T>() + x_start);
      invertible = invertible && solve(c.input(0).data<T>() + a_start, x.data<T>() + x_start);
    });
  });
  return invertible ? absl::OkStatus() : Singular();
}

// The same, with a copy of each matrix that `solve` may overwrite, transposed if the op says so.
template <typename Solver>
absl::Status SolveEachSquare(KernelContext& c, Solver solve) {
  if (c.output().size() == 0) return absl::OkStatus();
  const int64_t order = Rows(c.output());
  LG_ASSIGN_OR_RETURN(Array scratch, Array::Allocate(c.output().dtype(), {order, order}));
  return SolveEach(c, [&]<typename T>(const T* a, T* rhs) {
    SquareMatrix<T> matrix{scratch.data<T>(), order};
    std::copy_n(a, scratch.size(), matrix.data);
    if (c.attrs().Bool("adjoint")) matrix.Transpose();
    return solve(matrix, rhs);
  });
}

absl::Status SolveKernel(KernelContext& c) {
  return SolveEachSquare(c, [&](auto matrix, auto* rhs) { return matrix.Solve(rhs, Columns(c.output())); });
}

absl::Status TriangularSolveKernel(KernelContext& c) {
  const bool lower = c.attrs().Bool("lower") != c.attrs().Bool("adjoint");
  return SolveEachSquare(c, [&](auto matrix, auto* rhs) {
    matrix.SolveTriangular(lower, rhs, Columns(c.output()));
    return true;
  });
}

// A triangular matrix stored by diagonals, the highest first. Column i of that storage holds the matrix's row i.
struct BandedSystem {
  template <typename T>
  bool operator()(const T* data, T* rhs) const {
    const int64_t main_band = lower ? 0 : bands - 1;
    const auto element = [&](int64_t i, int64_t j) { return data[(main_band + i - j) * order + i]; };
    const int64_t direction = lower != adjoint ? 1 : -1;
    for (int64_t done = 0; done < order; ++done) {
      const int64_t i = direction > 0 ? done : order - 1 - done;
      if (element(i, i) == 0) return false;
      for (int64_t column = 0; column < columns; ++column) {
        T rest = rhs[i * columns + column];
        for (int64_t back = 1; back < bands && back <= done; ++back) {
          const int64_t j = i - direction * back;
          rest -= (adjoint ? element(j, i) : element(i, j)) * rhs[j * columns + column];
        }
        rhs[i * columns + column] = rest / element(i, i);
      }
    }
    return true;
  }

  int64_t bands;
  int64_t order;
  int64_t columns;
  bool lower;
  bool adjoint;
};

absl::Status BandedSolveKernel(KernelContext& c) {
  return SolveEach(c, BandedSystem{.bands = Rows(c.input(0)),
                                   .order = Rows(c.output()),
                                   .columns = Columns(c.output()),
                                   .lower = c.attrs().Bool("lower"),
                                   .adjoint = c.attrs().Bool("adjoint")});
}

// The gradient of a solve's matrix is minus `left` times the transpose of `right`. This picks the stored elements.
using MatrixGradient = Tensor (*)(const VjpContext& c, const Tensor& left, const Tensor& right);

Tensor FullGradient(const VjpContext& /*c*/, const Tensor& left, const Tensor& right) {
  return MatMul(-left, right, {.transpose_b = true});
}

Tensor TriangularGradient(const VjpContext& c, const Tensor& left, const Tensor& right) {
  const Tensor full = FullGradient(c, left, right);
  return c.attrs().Bool("lower") ? Tril(full) : Triu(full);
}

// The full matrix is never formed, so the cost stays linear in its order.
Tensor BandedGradient(const VjpContext& c, const Tensor& left, const Tensor& right) {
  const Tensor bands = DimOf(c.input(0), -2);
  const Tensor order = DimOf(c.input(0), -1);
  const Tensor below = c.attrs().Bool("lower") ? Iota(bands) : Iota(bands) - (bands - 1);
  const Tensor column = Iota(order) - AlongAxis(below, 1);
  const Tensor stored = column >= 0 && column < order;
  const Tensor partners = Op("GatherV2", {right, Where(stored, column, 0), -2});
  return Where(stored, -Sum(Op("ExpandDims", {left, -3}) * partners, -1), 0);
}

void SolveVjp(VjpContext& c, const char* op, MatrixGradient matrix_gradient) {
  const bool adjoint = c.attrs().Bool("adjoint");
  Attrs transposed = c.attrs();
  transposed.Set("adjoint", !adjoint);
  const Tensor by_rhs = MaskedAlong(Op(op, {c.input(0), c.cotangent()}, transposed), c.cotangent(), -2);
  if (c.wants(1)) c.Add(1, Unbroadcast(by_rhs, c.input(1), by_rhs));
  if (!c.wants(0)) return;
  // A column of zeros in either of the two leaves that of the other unused.
  const Tensor solution = Masked(c.output(), [&] { return IsZeroAlong(by_rhs, -2); });
  const Tensor weights = Masked(by_rhs, [&] { return IsZeroAlong(c.output(), -2); });
  const Tensor by_matrix = adjoint ? matrix_gradient(c, solution, weights) : matrix_gradient(c, weights, solution);
  c.Add(0, Unbroadcast(by_matrix, c.input(0), by_matrix));
}

// Adds `gradient`, in which a matrix whose cotangent is all zeros has zeros too.
void AddByMatrices(VjpContext& c, const Tensor& gradient) { c.Add(0, MaskedAlong(gradient, c.cotangent(), {-2, -1})); }

// The gradient is that of a symmetric input, as in TensorFlow: it is shared equally between the two triangles.
void CholeskyVjp(VjpContext& c) {
  const Tensor& factor = c.output();
  const Tensor product = MatMul(factor, 0.5 * c.cotangent(), {.transpose_a = true});
  const Tensor symmetric = Tril(product) + MatrixTranspose(Tril(product, -1));
  const Tensor half_solved = SolveTriangular(factor, symmetric, {.transpose = true});
  AddByMatrices(c, SolveTriangular(factor, MatrixTranspose(half_solved), {.transpose = true}));
}

Tensors ExpandInverse(const ExpandContext& c) {
  const Tensor& a = c.input(0);
  const Tensor identities = BroadcastAs(Eye(DimOf(a, -1), a.dtype()), a);
  return {Op("MatrixSolve", {a, identities}, {{"adjoint", c.attrs().Bool("adjoint")}})};
}

void InverseVjp(VjpContext& c) {
  const Tensor& y = c.output();
  const bool adjoint = c.attrs().Bool("adjoint");
  const Tensor right = MatMul(c.cotangent(), y, {.transpose_a = adjoint, .transpose_b = !adjoint});
  AddByMatrices(c, -MatMul(y, right, {.transpose_a = !adjoint}));
}

Tensor AsMatrices(const Tensor& scalars) { return Op("ExpandDims", {Op("ExpandDims", {scalars, -1}), -1}); }

// The derivative of the logarithm of the determinant. Inverting a singular matrix fails, so each that `is_spared` gets
// NaNs instead.
Tensor LogDeterminantSlope(const Tensor& a, const Tensor& is_spared) {
  const Tensor spared = AsMatrices(is_spared);
  const Tensor invertible = Where(spared, Eye(DimOf(a, -1), a.dtype()), a);
  return Where(spared, std::numeric_limits<double>::quiet_NaN(),
               Op("MatrixInverse", {invertible}, {{"adjoint", true}}));
}

void LogDeterminantVjp(VjpContext& c) {
  if (!c.has_cotangent(1)) return;
  c.Add(0, Times(AsMatrices(c.cotangent(1)), LogDeterminantSlope(c.input(0), !IsFinite(c.output(1)))));
}

// Undefined unless the matrices are known to be of order 2 or 3.
Tensor Cofactors(const Tensor& a) {
  const Type type = TypeOf(a);
  if (type.rank() < 2 || (type.dims().back() != 2 && type.dims().back() != 3)) return {};
  const Tensors rows = Unstack(a, static_cast<int>(type.dims().back().value()), -2);
  if (rows.size() == 3) return Stack({Cross(rows[1], rows[2]), Cross(rows[2], rows[0]), Cross(rows[0], rows[1])}, -2);
  const Tensors top = Unstack(rows[0], 2, -1);
  const Tensors bottom = Unstack(rows[1], 2, -1);
  return ReshapeAs(Stack({bottom[1], -bottom[0], -top[1], top[0]}, -1), a);
}

// A larger matrix that is singular has a finite slope which its inverse cannot give, so one that is used is an error.
void DeterminantVjp(VjpContext& c) {
  const Tensor d = c.cotangent();
  if (const Tensor cofactors = Cofactors(c.input(0)); cofactors.defined())
    return c.Add(0, Times(AsMatrices(d), Conj(cofactors)));
  const Tensor slope = LogDeterminantSlope(c.input(0), d == 0 && !(Abs(c.output()) > 0));
  const Tensor determinant = IsComplex(d.dtype()) ? Conj(c.output()) : c.output();
  c.Add(0, Times(AsMatrices(Times(d, determinant)), slope));
}

Tensors ExpandDeterminant(const ExpandContext& c) {
  const Results parts = ApplyOp("LogMatrixDeterminant", {c.input(0)});
  return {parts[0] * Exp(parts[1])};
}

void AddSolves(OpTable& table) {
  constexpr const char* kTriangular =
      "matrix: T, rhs: T -> output: T; T in float, lower: bool = true, adjoint: bool = false";
  table.Add({.name = "MatrixSolve",
             .signature = "matrix: T, rhs: T -> output: T; T in float, adjoint: bool = false",
             .traits = kMayFail,
             .cost = Cost::kHeavy,
             .shape = SolveShape,
             .kernel = SolveKernel,
             .vjp = [](VjpContext& c) { SolveVjp(c, "MatrixSolve", FullGradient); }});
  table.Add({.name = "MatrixTriangularSolve",
             .signature = kTriangular,
             .cost = Cost::kHeavy,
             .shape = [](ShapeContext& c) { return BroadcastSolveShape(c, MatrixType::OfSquare(c.input(0))); },
             .kernel = TriangularSolveKernel,
             .vjp = [](VjpContext& c) { SolveVjp(c, "MatrixTriangularSolve", TriangularGradient); }});
  table.Add({.name = "BandedTriangularSolve",
             .signature = kTriangular,
             .traits = kMayFail,
             .cost = Cost::kHeavy,
             .shape = BandedSolveShape,
             .kernel = BandedSolveKernel,
             .vjp = [](VjpContext& c) { SolveVjp(c, "BandedTriangularSolve", BandedGradient); }});
  table.Add({.name = "MatrixInverse",
             .signature = "input: T -> output: T; T in float, adjoint: bool = false",
             .traits = kMayFail,
             .cost = Cost::kHeavy,
             .shape = SquareShape,
             .expand = ExpandInverse,
             .vjp = InverseVjp});
}

// Applies a solve, taking a vector `b` as one column.
Tensor SolveColumns(const char* op, const Operand& a, const Operand& b, Attrs attrs) {
  if (internal::TypeOf(b.tensor()).rank() != 1) return Op(op, {a, b}, std::move(attrs));
  const Tensor column = Op(op, {a, Op("ExpandDims", {b, 1})}, std::move(attrs));
  return Op("Squeeze", {column}, {{"squeeze_dims", std::vector<int64_t>{-1}}});
}

}  // namespace

void AddLinearAlgebraOps(OpTable& table) {
  AddSolves(table);
  table.Add({.name = "Cholesky",
             .signature = "input: T -> output: T; T in float",
             .cost = Cost::kHeavy,
             .shape = SquareShape,
             .kernel = CholeskyKernel,
             .vjp = CholeskyVjp});
  table.Add({.name = "LogMatrixDeterminant",
             .signature = "input: T -> sign: T, log_abs_determinant: T; T in float",
             .cost = Cost::kHeavy,
             .shape = LogDeterminantShape,
             .kernel = LogDeterminantKernel,
             .vjp = LogDeterminantVjp});
  table.Add({.name = "MatrixDeterminant",
             .signature = "input: T -> output: T; T in float",
             .cost = Cost::kHeavy,
             .shape = DeterminantShape,
             .expand = ExpandDeterminant,
             .vjp = DeterminantVjp});
}

}  // namespace internal

using internal::Op;

Tensor MatrixTranspose(const Operand& a) { return internal::SwapWithLast(a, internal::IntScalar(-2)); }

Tensor Solve(const Operand& a, const Operand& b) { return internal::SolveColumns("MatrixSolve", a, b, {}); }

Tensor Inverse(const Operand& a) { return Op("MatrixInverse", {a}); }

Tensor SolveTriangular(const Operand& a, const Operand& b, TriangularOptions options) {
  // The op's transpose is a conjugate one.
  const bool conjugates = options.transpose && internal::IsComplex(a.tensor().dtype());
  return internal::SolveColumns("MatrixTriangularSolve", conjugates ? Conj(a) : a, b,
                                {{"lower", options.lower}, {"adjoint", options.transpose}});
}

Tensor Cholesky(const Operand& a) { return Op("Cholesky", {a}); }

Tensor CholeskySolve(const Operand& factor, const Operand& b) {
  // Between the two solves a vector stays a column, lest a batch of vectors be taken for a matrix.
  if (internal::TypeOf(b.tensor()).rank() == 1) return Sum(CholeskySolve(factor, Op("ExpandDims", {b, 1})), -1);
  return SolveTriangular(Conj(factor), SolveTriangular(factor, b), {.transpose = true});
}

Tensor Det(const Operand& a) { return Op("MatrixDeterminant", {a}); }

Tensor LogAbsDet(const Operand& a) {
  const Tensor logarithm = internal::ApplyOp("LogMatrixDeterminant", {a})[1];
  return internal::IsComplex(logarithm.dtype()) ? Real(logarithm) : logarithm;
}

}  // namespace loopgrad
