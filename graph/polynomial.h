// Formulas of the sizes that code takes at run time.

#ifndef LOOPGRAD_GRAPH_POLYNOMIAL_H_
#define LOOPGRAD_GRAPH_POLYNOMIAL_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace loopgrad::internal {

// A size that is no constant of the code, but that a run's arguments give before anything runs.
struct RunTimeSize {
  // Among the sizes of its function.
  int index;
  // The code is right for the sizes from `least` to `most`, and tuned for `typical`.
  int64_t least;
  int64_t typical;
  int64_t most;

  friend auto operator<=>(const RunTimeSize&, const RunTimeSize&) = default;
};

// Of one function.
inline constexpr int kMaxRunTimeSizes = 8;

// Its coefficients are integers. Arithmetic gives nothing if one would overflow.
class Polynomial {
 public:
  // The factors of one term, sorted.
  using Monomial = std::vector<RunTimeSize>;
  struct ByDegree {
    bool operator()(const Monomial& a, const Monomial& b) const;
  };
  using Terms = std::map<Monomial, int64_t, ByDegree>;

  explicit Polynomial(int64_t number);
  explicit Polynomial(const RunTimeSize& size) : terms_{{{size}, 1}} {}

  // No coefficient is zero.
  const Terms& terms() const { return terms_; }
  // Nothing if it depends on a size.
  std::optional<int64_t> number() const;

  std::optional<Polynomial> Plus(const Polynomial& other, int64_t times = 1) const;
  std::optional<Polynomial> Times(const Polynomial& other) const;
  // Nothing if the division leaves a remainder.
  std::optional<Polynomial> Over(const Polynomial& divisor) const;

  // Its value, modulo 2^64.
  int64_t At(absl::FunctionRef<int64_t(const RunTimeSize&)> size) const;

  struct Bounds {
    int64_t least;
    int64_t most;
  };
  // Of its values while each size is within its own. They may be wider than need be.
  std::optional<Bounds> FindBounds() const;

  // As in "3*n-1".
  std::string ToString(absl::FunctionRef<std::string(const RunTimeSize&)> name) const;

  friend auto operator<=>(const Polynomial& a, const Polynomial& b) = default;

 private:
  // False if that overflows.
  bool Add(const Monomial& monomial, int64_t coefficient, int64_t times);
  // In terms of how far each size is above its least.
  std::optional<Polynomial> Shifted() const;

  Terms terms_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_POLYNOMIAL_H_
