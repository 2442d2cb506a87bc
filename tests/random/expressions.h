// Random straight-line code. No step can fail, and none makes its operands much larger, so any nest of them stays in
// the range where finite differences are accurate.

#ifndef LOOPGRAD_TESTS_RANDOM_EXPRESSIONS_H_
#define LOOPGRAD_TESTS_RANDOM_EXPRESSIONS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "loopgrad/graph/tensor.h"
#include "loopgrad/ops/state/variables.h"
#include "tests/random/dice.h"

namespace loopgrad::testing {

using Extents = std::vector<int64_t>;

// A float64 tensor with the sizes that it will have, which its graph may not know. A list has those of its stack.
struct Term {
  Tensor tensor;
  Extents sizes;
  bool is_list = false;

  int rank() const { return static_cast<int>(sizes.size()); }
};

// What the code at some point of a program can see.
struct Visible {
  std::vector<Term> terms;
  // Int32 scalars from 0 to 5.
  std::vector<Tensor> counts;
  // In some programs, a variable that has been assigned, and its sizes.
  std::optional<Variable> variable;
  Extents variable_sizes;
};

Tensor RandomConstant(Dice& dice, const Extents& sizes);

// Makes expressions of what is visible.
class Expressions {
 public:
  Expressions(Dice& dice, const Visible& visible) : dice_(dice), visible_(visible) {}

  // A few ops on visible terms.
  Term Step();
  // A visible term, more likely a recent one.
  Term AnyTerm();
  // The same, but no list, and with at least `min_rank` axes.
  Term AnyTensor(int min_rank = 0);
  // `term` as a tensor of `sizes`.
  Tensor Fit(const Term& term, const Extents& sizes);
  // Writes the variable, or not, and reads it.
  Term UseVariable();
  // A term in whose making there are NaNs that do not reach it.
  Term MaskNans();
  // `old` with a part changed, which an engine may do in place.
  Term Update(const Term& old);
  // A smooth function of the two, which broadcast, or one with a kink.
  Tensor Combine(const Tensor& a, const Tensor& b);
  // An int32 scalar from 0 up to but without `size`.
  Tensor Index(int64_t size);
  // A bool scalar.
  Tensor Condition();

 private:
  Tensor Fitted(const Extents& sizes) { return Fit(AnyTerm(), sizes); }
  Tensor Indices(int64_t count, int64_t size);
  Term Reduce(Term term, int axis, bool keep_dims);
  Tensor Resize(const Tensor& x, Extents sizes, int axis, int64_t size);

  Term Unary();
  Term Binary();
  Term Rearrangement();
  Term Part();
  Term Join();
  Term Product();
  Term ListStep();

  Dice& dice_;
  const Visible& visible_;
};

}  // namespace loopgrad::testing

#endif  // LOOPGRAD_TESTS_RANDOM_EXPRESSIONS_H_
