#include "loopgrad/size_pattern.h"

#include <algorithm>

#include "loopgrad/graph/polynomial.h"

namespace loopgrad::internal {
namespace {

// One piece of code serves the sizes of one class. docs/performance.md states them.
constexpr RunTimeSize kClasses[] = {{.least = 1, .typical = 256, .most = 1024},
                                    {.least = 1025, .typical = 1 << 14, .most = 1 << 17},
                                    {.least = (1 << 17) + 1, .typical = 1 << 20, .most = 1 << 24}};

// Many short rows, such as the coordinates of points, are many times faster in code for their length.
constexpr int64_t kMaxShortRow = 32;
constexpr int64_t kManyRows = 64;

bool HasManyShortRows(const Type& type) {
  const int64_t length = type.rank() < 2 ? 0 : type.dims().back().value();
  return length > 0 && length <= kMaxShortRow && type.element_count().value() >= kManyRows * length;
}

const RunTimeSize* ClassOf(int64_t size) {
  const auto* found = std::ranges::find_if(kClasses, [&](const RunTimeSize& each) { return size <= each.most; });
  return size == 0 || found == std::end(kClasses) ? nullptr : found;
}

}  // namespace

SizePattern::SizePattern(absl::Span<const Type> first, absl::Span<const Type> declared) {
  for (size_t i = 0; i < first.size(); ++i) {
    for (int axis = 0; axis < first[i].rank(); ++axis) {
      first_.push_back(first[i].dim(axis).value());
      groups_.push_back(declared.empty() || declared[i].dim(axis).known() ? kConstant : 0);
    }
  }
}

std::optional<SizePattern::General> SizePattern::Note(absl::Span<const Type> arguments) {
  General general;
  // What the axes of each group have in common: the group that they were in, and how far they are from their first
  // size.
  absl::InlinedVector<std::pair<int, int64_t>, 4> marks;
  for (const Type& type : arguments) {
    for (const Dim size : type.dims()) {
      int& group = groups_[general.axes.size()];
      const std::pair mark(group, size.value() - first_[general.axes.size()]);
      if (group != kConstant || mark.second != 0) {
        group = static_cast<int>(std::ranges::find(marks, mark) - marks.begin());
        if (group == std::ssize(marks)) {
          marks.push_back(mark);
          general.sizes.push_back(size.value());
        }
        general.sizes[group] = std::min(general.sizes[group], size.value());
      }
      general.axes.emplace_back(group, size.value());
    }
  }
  for (auto& [group, excess] : general.axes) excess -= group == kConstant ? 0 : general.sizes[group];
  size_t axis_count = 0;
  for (const Type& type : arguments) {
    axis_count += type.dims().size();
    if (HasManyShortRows(type) && general.axes[axis_count - 1].first != kConstant)
      general.Fix(general.axes[axis_count - 1].first);
  }
  if (general.sizes.empty() || general.sizes.size() > kMaxRunTimeSizes || !std::ranges::all_of(general.sizes, ClassOf))
    return std::nullopt;
  return general;
}

void SizePattern::General::Fix(int index) {
  for (auto& [group, excess] : axes) {
    if (group == index) excess += sizes[index];
    if (group >= index) group = group == index ? kConstant : group - 1;
  }
  sizes.erase(sizes.begin() + index);
}

void SizePattern::General::AppendKey(std::vector<int64_t>& key) const {
  for (const auto& [group, excess] : axes) key.insert(key.end(), {group, excess});
  for (const int64_t size : sizes) key.push_back(ClassOf(size)->most);
}

std::vector<Type> SizePattern::General::WithFormulas(absl::Span<const Type> arguments) const {
  std::vector<Type> types;
  const auto* axis = axes.begin();
  for (const Type& type : arguments) {
    Dims dims;
    while (std::ssize(dims) < type.rank()) {
      const auto [group, excess] = *axis++;
      dims.push_back(excess);
      if (group == kConstant) continue;
      RunTimeSize size = *ClassOf(sizes[group]);
      size.index = group;
      dims.back() += Dim(Polynomial(size));
    }
    types.push_back(type.is_tensor() ? Type::Tensor(type.dtype(), dims) : type);
  }
  return types;
}

}  // namespace loopgrad::internal
