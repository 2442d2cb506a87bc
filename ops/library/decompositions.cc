// Matrices are factored in double precision, whatever their dtype.

#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <complex>
#include <limits>
#include <new>
#include <type_traits>

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/library/library.h"

namespace loopgrad::internal {
namespace {

using Eigen::MatrixXcd;
using Eigen::MatrixXd;

// One of an op's buffers, as matrices that are read and written as a MatrixXd or a MatrixXcd.
template <typename Matrix>
struct Matrices {
  using Scalar = typename Matrix::Scalar;
  template <typename Float>
  using Element = std::conditional_t<std::is_same_v<Scalar, double>, Float, std::complex<Float>>;

  void* start;
  DType dtype;
  int64_t rows;
  int64_t columns;

  template <typename T>
  auto At(int64_t i) const {
    using Stored = Eigen::Matrix<Element<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    return Eigen::Map<Stored>(static_cast<Element<T>*>(start) + i * rows * columns, rows, columns);
  }
  Matrix Read(int64_t i) const {
    return DispatchFloat(HeldAs(dtype), [&]<typename T> { return Matrix(this->At<T>(i).template cast<Scalar>()); });
  }
  void Write(int64_t i, const Matrix& matrix) const {
    DispatchFloat(HeldAs(dtype), [&]<typename T> { this->At<T>(i) = matrix.template cast<Element<T>>(); });
  }
  void WriteNan(int64_t i) const {
    Write(i, Matrix::Constant(rows, columns, std::numeric_limits<double>::quiet_NaN()));
  }
  void WriteIdentity(int64_t i) const { Write(i, Matrix::Identity(rows, columns)); }
};

// No exception may pass through machine code.
template <typename Factor>
int ForEach(int64_t count, Factor factor) try {
  for (int64_t i = 0; i < count; ++i) factor(i);
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

DType DTypeAmong(const int64_t* parameters) { return static_cast<DType>(parameters[0]); }

// Makes the largest element of each of the first `count` columns real and positive. Those of `partner` turn with them.
void SettlePhases(Eigen::Index count, MatrixXcd& columns, MatrixXcd* partner = nullptr) {
  for (Eigen::Index j = 0; j < count; ++j) {
    const double least = kNearlyLargest * columns.col(j).cwiseAbs().maxCoeff();
    Eigen::Index anchor = 0;
    while (std::abs(columns(anchor, j)) < least) ++anchor;
    const double size = std::abs(columns(anchor, j));
    const std::complex<double> factor = std::conj(columns(anchor, j)) / size;
    columns.col(j) *= factor;
    columns(anchor, j) = size;
    if (partner != nullptr) partner->col(j) *= factor;
  }
}

// Real vectors keep their signs, which are TensorFlow's.
void SettlePhases(Eigen::Index /*count*/, MatrixXd& /*columns*/, MatrixXd* /*partner*/ = nullptr) {}

template <typename Matrix>
int Qr(void* const* buffers, const int64_t* parameters) {
  const DType dtype = DTypeAmong(parameters);
  const Matrices<Matrix> a{buffers[0], dtype, parameters[2], parameters[3]};
  const Matrices<Matrix> q{buffers[1], dtype, a.rows, parameters[4]};
  const Matrices<Matrix> r{buffers[2], dtype, q.columns, a.columns};
  return ForEach(parameters[1], [&](int64_t i) {
    if (a.rows == 0 || a.columns == 0) return q.WriteIdentity(i);
    const Eigen::HouseholderQR<Matrix> factors(a.Read(i));
    Matrix columns = Matrix::Identity(q.rows, q.columns);
    columns.applyOnTheLeft(factors.householderQ());
    q.Write(i, columns);
    r.Write(i, factors.matrixQR().topRows(r.rows).template triangularView<Eigen::Upper>());
  });
}

template <typename Matrix>
int Svd(void* const* buffers, const int64_t* parameters) {
  const DType dtype = DTypeAmong(parameters);
  const Matrices<Matrix> a{buffers[0], dtype, parameters[2], parameters[3]};
  const Matrices<Matrix> s{buffers[1], dtype, std::min(a.rows, a.columns), 1};
  const Matrices<Matrix> u{buffers[2], dtype, a.rows, parameters[4]};
  const Matrices<Matrix> v{buffers[3], dtype, a.columns, parameters[5]};
  const bool has_vectors = u.columns + v.columns > 0;
  const bool is_full = u.columns != v.columns;
  const unsigned vectors =
      is_full ? Eigen::ComputeFullU | Eigen::ComputeFullV : Eigen::ComputeThinU | Eigen::ComputeThinV;
  return ForEach(parameters[1], [&](int64_t i) {
    const Matrix matrix = a.Read(i);
    if (matrix.size() == 0) {
      for (const auto& factor : {u, v}) factor.WriteIdentity(i);
    } else if (!matrix.allFinite()) {
      for (const auto& factor : {s, u, v}) factor.WriteNan(i);
    } else {
      const Eigen::JacobiSVD<Matrix> factors(matrix, has_vectors ? vectors : 0);
      s.Write(i, factors.singularValues());
      if (!has_vectors) return;
      Matrix left = factors.matrixU();
      Matrix right = factors.matrixV();
      SettlePhases(s.rows, right, &left);
      u.Write(i, left);
      v.Write(i, right);
    }
  });
}

template <typename Matrix>
int Eigh(void* const* buffers, const int64_t* parameters) {
  const DType dtype = DTypeAmong(parameters);
  const Matrices<Matrix> a{buffers[0], dtype, parameters[2], parameters[2]};
  const Matrices<Matrix> values{buffers[1], dtype, a.rows, 1};
  const bool has_vectors = parameters[3] != 0;
  const Matrices<Matrix> vectors{buffers[2], dtype, a.rows, has_vectors ? a.rows : 0};
  return ForEach(a.rows == 0 ? 0 : parameters[1], [&](int64_t i) {
    Matrix lower = a.Read(i).template triangularView<Eigen::Lower>();
    lower.diagonal() = lower.diagonal().real();
    Eigen::SelfAdjointEigenSolver<Matrix> solver;
    const int wanted = has_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly;
    if (!lower.allFinite() || solver.compute(lower, wanted).info() != Eigen::Success) {
      for (const auto& result : {values, vectors}) result.WriteNan(i);
      return;
    }
    values.Write(i, solver.eigenvalues());
    if (!has_vectors) return;
    Matrix columns = solver.eigenvectors();
    SettlePhases(a.rows, columns);
    vectors.Write(i, columns);
  });
}

}  // namespace

int LoopgradQr(void* const* buffers, const int64_t* parameters) {
  return (IsComplex(DTypeAmong(parameters)) ? Qr<MatrixXcd> : Qr<MatrixXd>)(buffers, parameters);
}

int LoopgradSvd(void* const* buffers, const int64_t* parameters) {
  return (IsComplex(DTypeAmong(parameters)) ? Svd<MatrixXcd> : Svd<MatrixXd>)(buffers, parameters);
}

int LoopgradEigh(void* const* buffers, const int64_t* parameters) {
  return (IsComplex(DTypeAmong(parameters)) ? Eigh<MatrixXcd> : Eigh<MatrixXd>)(buffers, parameters);
}

}  // namespace loopgrad::internal
