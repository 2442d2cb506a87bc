#include "loopgrad/transforms/same_structure.h"

#include <algorithm>

namespace loopgrad::internal {
namespace {

bool AreAlike(const Node& a, const Node& b) {
  if (a.op != b.op || a.inputs != b.inputs || a.control_inputs != b.control_inputs) return false;
  const auto alike = [](const Function& f, const Function& g) { return f == g || HaveSameStructure(*f, *g); };
  if (!std::ranges::equal(a.functions(), b.functions(), alike)) return false;
  if (a.functions().empty()) return a.attrs == b.attrs;
  Node with_their_bodies = a;
  with_their_bodies.set_functions(b.functions());
  return with_their_bodies.attrs == b.attrs;
}

}  // namespace

bool HaveSameStructure(const FuncGraph& a, const FuncGraph& b) {
  if (a.size() != b.size() || !std::ranges::equal(a.arguments(), b.arguments()) ||
      !std::ranges::equal(a.results(), b.results()))
    return false;
  for (NodeId id = 0; id < a.size(); ++id) {
    if (!AreAlike(a.node(id), b.node(id))) return false;
  }
  return std::ranges::equal(a.argument_types(), b.argument_types(), {}, &Type::WithoutSymbols, &Type::WithoutSymbols);
}

}  // namespace loopgrad::internal
