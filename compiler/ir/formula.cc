#include "loopgrad/compiler/ir/formula.h"

#include <algorithm>

namespace loopgrad::internal::native {

int AddTerm(Formula& formula, Term term) {
  const auto index = static_cast<int>(std::ranges::find(formula, term) - formula.begin());
  if (index == std::ssize(formula)) formula.push_back(std::move(term));
  return index;
}

int AddFormula(Formula& formula, const Formula& other) {
  std::vector<int> indices;
  for (Term term : other) {
    for (int& operand : term.operands) operand = indices[operand];
    indices.push_back(AddTerm(formula, std::move(term)));
  }
  return indices.back();
}

int CostOf(const Formula& formula) {
  int cost = 0;
  for (const Term& term : formula) cost += CostOf(term.operation.code);
  return cost;
}

void PruneTerms(Formula& formula, absl::Span<int* const> roots) {
  std::vector<bool> needed(formula.size());
  for (const int* root : roots) needed[*root] = true;
  for (size_t i = formula.size(); i-- > 0;) {
    for (int operand : formula[i].operands) needed[operand] = needed[operand] || needed[i];
  }
  Formula pruned;
  std::vector<int> indices(formula.size());
  for (size_t i = 0; i < formula.size(); ++i) {
    if (!needed[i]) continue;
    for (int& operand : formula[i].operands) operand = indices[operand];
    indices[i] = AddTerm(pruned, std::move(formula[i]));
  }
  for (int* root : roots) *root = indices[*root];
  formula = std::move(pruned);
}

}  // namespace loopgrad::internal::native
