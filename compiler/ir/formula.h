// What a fused loop computes for each element.
#ifndef LOOPGRAD_COMPILER_IR_FORMULA_H_
#define LOOPGRAD_COMPILER_IR_FORMULA_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/compiler/ir/operation.h"
#include "loopgrad/compiler/ir/view.h"

namespace loopgrad::internal::native {

struct Term {
  Operation operation;
  // Earlier terms. A load may have one, an int64 that is added to its offset.
  absl::InlinedVector<int, 3> operands;
  View view;

  bool has_view() const {
    return has_storage() || operation.code == Opcode::kIndex || operation.code == Opcode::kInside;
  }
  bool has_storage() const { return is_load() || operation.code == Opcode::kPrefetch; }
  bool is_load() const { return operation.code == Opcode::kLoad; }
  // Whether it is a load that reads each element straight from its view.
  bool is_plain_load() const { return is_load() && operands.empty() && view.bounds.empty(); }

  friend bool operator==(const Term&, const Term&) = default;
};

// Terms, each after its operands.
using Formula = std::vector<Term>;

// Appends `term` unless it is there already, and returns its index.
int AddTerm(Formula& formula, Term term);

// The same for all of `other`. Returns the index of each of its terms, or of the last.
std::vector<int> AddTerms(Formula& formula, const Formula& other);
inline int AddFormula(Formula& formula, const Formula& other) { return AddTerms(formula, other).back(); }

// The formula of the rearranged tensor, term for term.
Formula Remapped(Formula formula, const AxisMap& map);

// Whether a term of `formula` chooses a piece of a concatenation. Only the steps at a seam make that choice.
bool IsSeam(const Formula& formula, const Term& term);

// The sum of its terms' costs.
int CostOf(const Formula& formula);

// Makes the choices that are settled, removes the terms that `roots` then do not need, and renumbers the roots.
void SimplifyTerms(Formula& formula, absl::Span<int* const> roots);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_IR_FORMULA_H_
