// The choice is a minimum cut, like that of a tape. Each term has a vertex for computing it and one for having it; on
// the sink's side the second kernel does so.

#include "loopgrad/compiler/planning/handover.h"

#include <algorithm>

#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/gradients/min_cut.h"

namespace loopgrad::internal::native {
namespace {

// In instructions of arithmetic. A processor does two to four of those beside one load, and a tensor that is stored
// also crowds others out of the cache.
constexpr int64_t kLoadCost = 3;
constexpr int64_t kStoreCost = 6;
// Among equal costs, things stay as they are.
constexpr int64_t kCostOfChange = 1;

int64_t CostWithMemory(const Formula& terms, const Term& term, const Dims& shape) {
  const Opcode code = term.operation.code;
  if (code == Opcode::kInside || code == Opcode::kNeg || IsSeam(terms, term)) return 0;
  if (!term.is_load()) return CostOf(code);
  const int64_t elements = ElementCount(Footprint(term.view, shape)).typical();
  if (elements == 1 && term.operands.empty()) return 0;
  return IsReused(term.view, shape) ? 1 : kLoadCost;
}

}  // namespace

std::vector<bool> ChooseLateTerms(const Handover& handover) {
  FlowNetwork network;
  std::vector<int> computes;
  std::vector<int> has;
  for (size_t i = 0; i < handover.terms.size(); ++i) {
    const Term& term = handover.terms[i];
    const Handover::Role& role = handover.roles[i];
    computes.push_back(network.AddVertex());
    has.push_back(network.AddVertex());
    const int64_t again = role.is_early ? CostWithMemory(handover.terms, term, handover.shape) : 0;
    network.AddEdge(FlowNetwork::kSource, computes[i], role.may_be_late ? again : FlowNetwork::kInfinite);
    const int64_t handing = kLoadCost + (role.is_stored ? 0 : kStoreCost) + (role.is_handed ? 0 : kCostOfChange);
    network.AddEdge(computes[i], has[i], role.may_be_early ? handing : FlowNetwork::kInfinite);
    for (int operand : term.operands) network.AddEdge(has[operand], computes[i], FlowNetwork::kInfinite);
  }
  for (int term : handover.needed) network.AddEdge(has[term], FlowNetwork::kSink, FlowNetwork::kInfinite);
  const FlowNetwork::Cut cut = std::move(network).MinimumCut();
  std::vector<bool> is_late;
  for (int vertex : computes) is_late.push_back(cut.on_sink_side[vertex]);
  return is_late;
}

int64_t CostWithMemory(const Kernel& kernel) {
  int64_t cost = 0;
  for (const Term& term : kernel.terms) cost += CostWithMemory(kernel.terms, term, kernel.shape);
  for (const Kernel::Output& output : kernel.outputs) cost += IsReused(output.view, kernel.shape) ? 1 : kStoreCost;
  return cost;
}

}  // namespace loopgrad::internal::native
