// Matrices are factored in float64, whatever their dtype.

#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <limits>
#include <new>

#include "loopgrad/graph/dtype_util.h"
#include "loopgrad/ops/library/library.h"

namespace loopgrad::internal {
namespace {

using Eigen::MatrixXd;

// One of an op's buffers, as matrices.
struct Matrices {
  void* start;
  DType dtype;
  int64_t rows;
  int64_t columns;

  template <typename T>
  auto At(int64_t i) const {
    using Stored = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    return Eigen::Map<Stored>(static_cast<T*>(start) + i * rows * columns, rows, columns);
  }
  MatrixXd Read(int64_t i) const {
    return DispatchFloat(dtype, [&]<typename T> { return MatrixXd(this->At<T>(i).template cast<double>()); });
  }
  void Write(int64_t i, const MatrixXd& matrix) const {
    DispatchFloat(dtype, [&]<typename T> { this->At<T>(i) = matrix.cast<T>(); });
  }
  void WriteNan(int64_t i) const {
    Write(i, MatrixXd::Constant(rows, columns, std::numeric_limits<double>::quiet_NaN()));
  }
  void WriteIdentity(int64_t i) const { Write(i, MatrixXd::Identity(rows, columns)); }
};

// No exception may pass through machine code.
template <typename Factor>
int ForEach(int64_t count, Factor factor) try {
  for (int64_t i = 0; i < count; ++i) factor(i);
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

}  // namespace

int LoopgradQr(void* const* buffers, const int64_t* parameters) {
  const auto dtype = static_cast<DType>(parameters[0]);
  const Matrices a{buffers[0], dtype, parameters[2], parameters[3]};
  const Matrices q{buffers[1], dtype, a.rows, parameters[4]};
  const Matrices r{buffers[2], dtype, q.columns, a.columns};
  return ForEach(parameters[1], [&](int64_t i) {
    if (a.rows == 0 || a.columns == 0) return q.WriteIdentity(i);
    const Eigen::HouseholderQR<MatrixXd> factors(a.Read(i));
    MatrixXd columns = MatrixXd::Identity(q.rows, q.columns);
    columns.applyOnTheLeft(factors.householderQ());
    q.Write(i, columns);
    r.Write(i, factors.matrixQR().topRows(r.rows).triangularView<Eigen::Upper>());
  });
}

int LoopgradSvd(void* const* buffers, const int64_t* parameters) {
  const auto dtype = static_cast<DType>(parameters[0]);
  const Matrices a{buffers[0], dtype, parameters[2], parameters[3]};
  const Matrices s{buffers[1], dtype, std::min(a.rows, a.columns), 1};
  const Matrices u{buffers[2], dtype, a.rows, parameters[4]};
  const Matrices v{buffers[3], dtype, a.columns, parameters[5]};
  const bool has_vectors = u.columns + v.columns > 0;
  const bool is_full = u.columns != v.columns;
  const unsigned vectors =
      is_full ? Eigen::ComputeFullU | Eigen::ComputeFullV : Eigen::ComputeThinU | Eigen::ComputeThinV;
  return ForEach(parameters[1], [&](int64_t i) {
    const MatrixXd matrix = a.Read(i);
    if (matrix.size() == 0) {
      for (const Matrices& factor : {u, v}) factor.WriteIdentity(i);
    } else if (!matrix.allFinite()) {
      for (const Matrices& factor : {s, u, v}) factor.WriteNan(i);
    } else {
      const Eigen::JacobiSVD<MatrixXd> factors(matrix, has_vectors ? vectors : 0);
      s.Write(i, factors.singularValues());
      if (!has_vectors) return;
      u.Write(i, factors.matrixU());
      v.Write(i, factors.matrixV());
    }
  });
}

int LoopgradEigh(void* const* buffers, const int64_t* parameters) {
  const auto dtype = static_cast<DType>(parameters[0]);
  const Matrices a{buffers[0], dtype, parameters[2], parameters[2]};
  const Matrices values{buffers[1], dtype, a.rows, 1};
  const bool has_vectors = parameters[3] != 0;
  const Matrices vectors{buffers[2], dtype, a.rows, has_vectors ? a.rows : 0};
  return ForEach(a.rows == 0 ? 0 : parameters[1], [&](int64_t i) {
    const MatrixXd lower = a.Read(i).triangularView<Eigen::Lower>();
    Eigen::SelfAdjointEigenSolver<MatrixXd> solver;
    const int wanted = has_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly;
    if (!lower.allFinite() || solver.compute(lower, wanted).info() != Eigen::Success) {
      for (const Matrices& result : {values, vectors}) result.WriteNan(i);
      return;
    }
    values.Write(i, solver.eigenvalues());
    if (has_vectors) vectors.Write(i, solver.eigenvectors());
  });
}

}  // namespace loopgrad::internal
