#include "loopgrad/compiler/support/small_systems.h"

#include "loopgrad/ops/linalg/elimination.h"

namespace loopgrad::internal::native {
namespace {

using Method = SmallSystems::Method;

template <typename T>
bool FactorAll(const SmallSystems& systems, T* a, T* b) {
  const auto [method, count, n, m] = systems;
  for (int64_t i = 0; i < count; ++i, a += n * n, b += n * m) {
    if (method == Method::kCholesky) {
      elimination::Cholesky(a, n);
    } else if (method == Method::kDeterminant) {
      elimination::LogDeterminant(a, n, b[0], b[1]);
    } else if (method != Method::kGeneral) {
      elimination::SolveTriangular(a, b, n, m, method == Method::kLower);
    } else if (!elimination::Solve(a, b, n, m)) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool LoopgradFactor(int64_t method, int64_t count, int64_t order, int64_t columns, int64_t element_bytes,
                    void* matrices, void* sides) {
  const SmallSystems systems{static_cast<Method>(method), count, order, columns};
  return element_bytes == sizeof(float)
             ? FactorAll(systems, static_cast<float*>(matrices), static_cast<float*>(sides))
             : FactorAll(systems, static_cast<double*>(matrices), static_cast<double*>(sides));
}

}  // namespace loopgrad::internal::native
