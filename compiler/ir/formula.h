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

  bool has_view() const { return operation.code == Opcode::kLoad || operation.code == Opcode::kIndex; }
  // Whether it is a load that reads each element straight from its view.
  bool is_plain_load() const { return operation.code == Opcode::kLoad && operands.empty() && view.bounds.empty(); }

  friend bool operator==(const Term&, const Term&) = default;
};

// Terms, each after its operands.
using Formula = std::vector<Term>;

// Appends `term` unless it is there already, and returns its index.
int AddTerm(Formula& formula, Term term);

// The same for all of `other`. Returns the index of its last term.
int AddFormula(Formula& formula, const Formula& other);

// The sum of its terms' costs.
int CostOf(const Formula& formula);

// Removes the terms that `roots` do not need, and renumbers the roots.
void PruneTerms(Formula& formula, absl::Span<int* const> roots);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_IR_FORMULA_H_
