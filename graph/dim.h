// What is known of a size, or of any other integer.

#ifndef LOOPGRAD_GRAPH_DIM_H_
#define LOOPGRAD_GRAPH_DIM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace loopgrad::internal {

class Polynomial;

// Concrete sizes, strides or indices, one per dimension.
using Sizes = absl::InlinedVector<int64_t, 4>;

// An integer as inference sees it: a number, a formula of run-time sizes, a symbol, or unknown. Dims with one symbol
// are equal at run time. Numbers and formulas are *fixed*: a run knows them before it starts.
class Dim {
 public:
  // Unknown, and not known to equal anything.
  constexpr Dim() = default;
  constexpr Dim(int64_t value) : value_(value), symbol_(kKnown) {}  // NOLINT(google-explicit-constructor)
  // Unknown if it may not fit in an int64. The process keeps one copy of each formula, so that a Dim is cheap to copy
  // and to compare.
  explicit Dim(const Polynomial& formula);

  // A symbol that nothing has yet.
  static Dim Fresh();

  bool known() const { return symbol_ == kKnown; }
  // The number, if known().
  int64_t value() const { return value_; }
  bool is_symbol() const { return symbol_ > kKnown; }
  int64_t symbol() const { return symbol_; }
  bool is_formula() const { return symbol_ < kAnonymous; }
  bool is_fixed() const { return known() || is_formula(); }

  // Of a fixed Dim: itself as a formula, its value for the `sizes` of a run, and its value for typical ones.
  Polynomial polynomial() const;
  int64_t At(absl::Span<const int64_t> sizes) const;
  int64_t typical() const { return known() ? value_ : formula().typical; }
  // Of any.
  int64_t least() const;
  int64_t most() const;

  // Whether the two are sure to be equal at run time. Two unknown Dims are not.
  bool SameAs(Dim other) const { return symbol_ != kAnonymous && *this == other; }
  // Whether the two cannot be required to be equal. Code with run-time sizes must be right for all of them, so a
  // formula contradicts any other, and any number.
  bool Contradicts(Dim other) const { return is_fixed() && other.is_fixed() && *this != other; }

  std::string ToString() const;

  // Compares what is known, not the values at run time.
  friend bool operator==(Dim, Dim) = default;
  template <typename H>
  friend H AbslHashValue(H state, Dim dim) {
    return H::combine(std::move(state), dim.value_, dim.symbol_);
  }

 private:
  struct Formula {
    const Polynomial* polynomial;
    int64_t least;
    int64_t typical;
    int64_t most;
  };

  static constexpr int64_t kAnonymous = -1;
  static constexpr int64_t kKnown = 0;

  const Formula& formula() const;

  int64_t value_ = 0;
  int64_t symbol_ = kAnonymous;  // For a formula, minus its address.
};

using Dims = absl::InlinedVector<Dim, 3>;

// Arithmetic that keeps what can be known, symbols times one and plus zero included. Overflow gives unknown.
Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator*(Dim a, Dim b);
inline Dim& operator+=(Dim& a, Dim b) { return a = a + b; }
inline Dim& operator-=(Dim& a, Dim b) { return a = a - b; }
inline Dim& operator*=(Dim& a, Dim b) { return a = a * b; }
// Unknown unless `b` is positive and divides `a`.
Dim ExactQuotient(Dim a, Dim b);

// Whether that is sure to hold in every run.
bool IsAtMost(Dim a, Dim b);
// Unknown unless it is the same one in every run.
Dim Smaller(Dim a, Dim b);
Dim Larger(Dim a, Dim b);
bool FitsInInt32(Dim dim);

// The better known of two Dims that must be equal, or nothing if they cannot be.
std::optional<Dim> Merge(Dim a, Dim b);

// The numbers, if all are known.
std::optional<Sizes> KnownSizes(absl::Span<const Dim> dims);
bool AreFixed(absl::Span<const Dim> dims);
Dims ToDims(absl::Span<const int64_t> sizes);
// Of fixed Dims, in a run with these run-time `sizes`.
Sizes SizesAt(absl::Span<const Dim> dims, absl::Span<const int64_t> sizes);
// As in "[?,3]".
std::string DimsText(absl::Span<const Dim> dims);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_DIM_H_
