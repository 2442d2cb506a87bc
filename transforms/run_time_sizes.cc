#include "loopgrad/transforms/run_time_sizes.h"

#include <algorithm>
#include <map>
#include <string>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/transforms/simplify.h"
#include "loopgrad/transforms/whole_windows.h"

namespace loopgrad::internal {
namespace {

constexpr int64_t kMaxDenseElements = int64_t{1} << 28;
// For the largest run-time sizes. No count of bytes then overflows, even for all the lanes of a gang.
constexpr int64_t kMaxConceivableElements = int64_t{1} << 48;
constexpr int64_t kLeastSizes[] = {1, 2, 3, 4, 8, 16, 64, 256};

// The size that `dim` is, or is a number more than.
const RunTimeSize* SizeIn(const Polynomial& dim) {
  const auto term = std::ranges::find_if(dim.terms(), [](const auto& each) { return each.first.size() == 1; });
  return term == dim.terms().end() ? nullptr : term->first.data();
}

// `leasts` has one for each size.
Dim WithLeast(Dim dim, const Sizes& leasts) {
  if (!dim.is_formula()) return dim;
  const Polynomial formula = dim.polynomial();
  const RunTimeSize& size = *SizeIn(formula);
  return dim - Dim(Polynomial(size)) +
         Dim(Polynomial({size.index, std::max(size.least, leasts[size.index]), size.typical, size.most}));
}

std::vector<Type> MapAll(absl::Span<const Type> types, absl::FunctionRef<Dim(Dim)> map) {
  std::vector<Type> mapped;
  for (const Type& type : types) mapped.push_back(type.MapDims(map));
  return mapped;
}

bool MayBeEmpty(const Type& type) {
  return std::ranges::any_of(type.dims(), [](Dim size) { return size.is_formula() && size.least() < 1; });
}

// What shows only once `general` is simplified: the tensors inside composite ops, and which `windows` are whole.
absl::Status CheckSimplified(const FuncGraph& general, int windows) {
  const absl::StatusOr<Function> simple = Simplify(general);
  if (!simple.ok()) return absl::OkStatus();
  if ((*simple)->HasNode([](const Node& node) { return std::ranges::any_of(node.outputs, MayBeEmpty); }))
    return Unimplemented("a tensor is empty for some sizes");
  if (windows > 0 && CountMovingWindows(**simple) < windows)
    return Unimplemented("a slice that moves is longer than its tensor for some sizes");
  return absl::OkStatus();
}

bool IsLoose(const Type& type) { return type.is_tensor() && !type.is_static() && !IsDenseType(type); }

// By their names and those of the nodes around them.
void FindLooseNodes(const FuncGraph& graph, const std::string& path, std::map<std::string, const Node*>& found) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (node.typing == Typing::kDeferred || std::ranges::any_of(node.outputs, IsLoose)) found[path + node.name] = &node;
    int index = 0;
    for (const Function& body : node.functions())
      FindLooseNodes(*body, Text(path, node.name, " ", index++, " "), found);
  }
}

void AddLoopState(const FuncGraph& graph, bool in_loop, std::vector<Dim>& counts) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    for (const Function& body : node.functions()) AddLoopState(*body, in_loop || node.op->role == Role::kWhile, counts);
    if (!in_loop || !node.op->has(kElementwise)) continue;
    const Dim count = node.outputs[0].element_count();
    if (count.is_formula() && std::ranges::count(counts, count) == 0) counts.push_back(count);
  }
}

}  // namespace

bool IsDenseType(const Type& type) {
  if (!type.is_fixed() || MayBeEmpty(type) || IsEmulated(type.dtype())) return false;
  const Dim count = type.element_count();
  return count.most() <= kMaxConceivableElements && count.typical() <= kMaxDenseElements;
}

std::vector<SizeSource> SizeSourcesOf(const FuncGraph& function) {
  std::vector<SizeSource> sources;
  for (int i = 0; i < function.argument_count(); ++i) {
    const Type& type = function.type(function.argument(i));
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (!type.dim(axis).is_formula()) continue;
      const Polynomial formula = type.dim(axis).polynomial();
      if (formula.terms().size() > 1) continue;
      const RunTimeSize& size = *SizeIn(formula);
      if (std::ranges::count(sources, size, &SizeSource::size) == 0) sources.push_back({size, i, axis});
    }
  }
  std::ranges::sort(sources, {}, &SizeSource::size);
  return sources;
}

absl::StatusOr<Function> Generalize(TypeFunction typed_for, absl::Span<const Type> arguments) {
  int count = 0;
  const auto typical = [&](Dim dim) {
    if (dim.is_formula()) count = std::max(count, SizeIn(dim.polynomial())->index + 1);
    return dim.is_formula() ? dim.typical() : dim;
  };
  const absl::StatusOr<Function> example = typed_for(MapAll(arguments, typical));
  std::map<std::string, const Node*> loose_anyway;
  if (example.ok()) FindLooseNodes(**example, "", loose_anyway);
  // A window's shape is among the loose ones.
  const absl::StatusOr<Function> simple = loose_anyway.empty() ? absl::StatusOr<Function>() : Simplify(**example);
  const int windows = simple.ok() ? CountMovingWindows(**simple) : 0;
  const auto attempt = [&](const Sizes& leasts) -> absl::StatusOr<Function> {
    LG_ASSIGN_OR_RETURN(Function general,
                        typed_for(MapAll(arguments, [&](Dim dim) { return WithLeast(dim, leasts); })));
    std::map<std::string, const Node*> loose;
    FindLooseNodes(*general, "", loose);
    std::erase_if(loose, [&](const auto& each) { return loose_anyway.contains(each.first); });
    if (!loose.empty())
      return Unimplemented(loose.begin()->second->Describe(), " has a shape that is no sum or product of the sizes");
    LG_RETURN_IF_ERROR(CheckSimplified(*general, windows));
    return general;
  };
  Sizes leasts;
  absl::StatusOr<Function> general;
  for (const auto* least = std::begin(kLeastSizes); !general.ok() && least != std::end(kLeastSizes); ++least) {
    leasts.assign(count, *least);
    general = attempt(leasts);
  }
  // Not every size need be the cause of that.
  for (int i = 0; general.ok() && count > 1 && i < count && leasts[i] > 1; ++i) {
    const int64_t raised = std::exchange(leasts[i], 1);
    if (absl::StatusOr<Function> wider = attempt(leasts); wider.ok()) {
      general = std::move(wider);
    } else {
      leasts[i] = raised;
    }
  }
  return general;
}

std::vector<Dim> SizesOfLoopState(const FuncGraph& function) {
  std::vector<Dim> counts;
  AddLoopState(function, /*in_loop=*/false, counts);
  return counts;
}

}  // namespace loopgrad::internal
