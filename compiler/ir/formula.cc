#include "loopgrad/compiler/ir/formula.h"

#include <algorithm>

namespace loopgrad::internal::native {
namespace {

// Has the users of each choice with a constant condition use what it chooses, and those of an integer plus zero use
// that.
void SkipIdleTerms(Formula& formula, absl::Span<int* const> roots) {
  std::vector<int> stand_ins;
  for (Term& term : formula) {
    for (int& operand : term.operands) operand = stand_ins[operand];
    if (term.operation.code == Opcode::kInside && term.view.bounds.empty()) term = {ConstantOf(kBool, 1)};
    stand_ins.push_back(static_cast<int>(stand_ins.size()));
    const DType dtype = term.operation.dtype;
    for (int side = 0; side < 2 && term.operation.code == Opcode::kAdd && IsInteger(dtype); ++side) {
      if (formula[term.operands[side]].operation == ConstantOf(dtype, 0)) stand_ins.back() = term.operands[1 - side];
    }
    if (term.operation.code != Opcode::kSelect) continue;
    const Operation& condition = formula[term.operands[0]].operation;
    if (condition.code == Opcode::kConstant) stand_ins.back() = term.operands[condition.immediate != 0 ? 1 : 2];
  }
  for (int* root : roots) *root = stand_ins[*root];
}

}  // namespace

int AddTerm(Formula& formula, Term term) {
  const auto index = static_cast<int>(std::ranges::find(formula, term) - formula.begin());
  if (index == std::ssize(formula)) formula.push_back(std::move(term));
  return index;
}

std::vector<int> AddTerms(Formula& formula, const Formula& other) {
  std::vector<int> indices;
  for (Term term : other) {
    for (int& operand : term.operands) operand = indices[operand];
    indices.push_back(AddTerm(formula, std::move(term)));
  }
  return indices;
}

Formula Remapped(Formula formula, const AxisMap& map) {
  for (Term& term : formula) {
    if (!term.has_view()) continue;
    const std::optional<View> view = Remapped(term.view, map);
    term = view ? Term{term.operation, term.operands, *view} : Term{ConstantOf(term.operation.dtype, 0)};
  }
  return formula;
}

bool IsSeam(const Formula& formula, const Term& term) {
  return term.operation.code == Opcode::kSelect && formula[term.operands[0]].operation.code == Opcode::kInside;
}

int CostOf(const Formula& formula) {
  int cost = 0;
  for (const Term& term : formula) cost += CostOf(term.operation.code);
  return cost;
}

void SimplifyTerms(Formula& formula, absl::Span<int* const> roots) {
  SkipIdleTerms(formula, roots);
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
