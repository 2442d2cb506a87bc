#include "loopgrad/transforms/padding/padded_op.h"

#include <algorithm>
#include <limits>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal::padding {
namespace {

using Pairs = std::vector<std::pair<Dim, Dim>>;

// Axis by axis from the end, but for the `skipped` last ones.
void AddBroadcast(absl::Span<const Dims> shapes, size_t skipped, Pairs& pairs) {
  Dims common;
  for (const Dims& shape : shapes) {
    common.resize(std::max(common.size(), shape.size()), 1);
    for (size_t back = skipped; back < shape.size(); ++back) {
      const Dim dim = shape[shape.size() - 1 - back];
      if (common[back] == 1) common[back] = dim;
      if (dim != 1) pairs.emplace_back(common[back], dim);
    }
  }
}

void AddEqual(absl::Span<const Dim> a, absl::Span<const Dim> b, Pairs& pairs) {
  for (size_t axis = 0; a.size() == b.size() && axis < a.size(); ++axis) pairs.emplace_back(a[axis], b[axis]);
}

Dims SymbolsAmong(Dims dims) {
  dims.erase(std::ranges::remove_if(dims, &Dim::is_fixed).begin(), dims.end());
  return dims;
}

// If only one side has a size that varies, that must be what the others leave.
void AddReshaped(const Dims& from, const Dims& to, Pairs& pairs) {
  const Dims symbols = SymbolsAmong(from);
  if (std::ranges::count(to, Dim(-1)) > 0) return;
  if (symbols.size() == 1 && AreFixed(to)) {
    Dims others = from;
    std::ranges::replace(others, symbols[0], Dim(1));
    const auto count = [](const Dims& dims) { return Type::Tensor(kBool, dims).element_count(); };
    pairs.emplace_back(symbols[0], ExactQuotient(count(to), count(others)));
    return;
  }
  const auto may_be_equal = [](Dim a, Dim b) { return !a.Contradicts(b); };
  if (std::ranges::equal(LayoutOfSymbols(from), LayoutOfSymbols(to), may_be_equal))
    AddEqual(symbols, SymbolsAmong(to), pairs);
}

}  // namespace

Tensor PaddedOp::Int32(int input, int index) const {
  Tensor number = types[input].rank() == 0 ? inputs[input] : ElementOf(Reshape(inputs[input], {-1}), index);
  if (number.dtype() == kInt32) return number;
  using Limits = std::numeric_limits<int32_t>;
  return CastTo(Clip(number, Limits::min(), Limits::max()), kInt32);
}

Dims LayoutOfSymbols(absl::Span<const Dim> dims) {
  Dims layout = {1};
  for (Dim dim : dims) {
    if (dim.is_fixed()) {
      layout.back() *= dim;
    } else {
      layout.insert(layout.end(), {dim, 1});
    }
  }
  return layout;
}

std::vector<std::pair<Dim, Dim>> SizesThatMeet(const Node& node, absl::Span<const Type> types) {
  std::vector<Dims> shapes;
  for (const Type& type : types) shapes.push_back(DimsOf(type));
  const auto values = [&](int i) { return PeekInts(types[i]).value_or(Dims()); };
  Pairs pairs;
  if (node.op->has(kElementwise) || Is(node, "AddN")) {
    AddBroadcast(shapes, 0, pairs);
  } else if (Is(node, "BroadcastTo")) {
    AddBroadcast({values(1), shapes[0]}, 0, pairs);
  } else if (Is(node, "BroadcastGradientArgs")) {
    AddBroadcast({values(0), values(1)}, 0, pairs);
  } else if (IsMatrixProduct(node) && types[0].rank() >= 2 && types[1].rank() >= 2) {
    AddBroadcast(shapes, 2, pairs);
    pairs.emplace_back(types[0].dim(DepthAxis(node, 0, types[0].rank())),
                       types[1].dim(DepthAxis(node, 1, types[1].rank())));
  } else if (Is(node, "Reshape") && PeekInts(types[1])) {
    AddReshaped(shapes[0], values(1), pairs);
  } else if (Is(node, "EnsureShape")) {
    AddEqual(shapes[0], Type::OfShape(kBool, node.attrs.Get<Shape>("shape")).dims(), pairs);
  } else if (Is(node, "Pack")) {
    for (const Dims& shape : shapes) AddEqual(shapes[0], shape, pairs);
  } else if (Is(node, "ConcatV2") && types.back().known_values()) {
    const absl::StatusOr<int> axis = NormalizeAxis(types.back().known_values()->front(), types[0].rank());
    for (const Type& part : types.first(types.size() - 1)) {
      if (axis.ok() && part.rank() == types[0].rank()) AddEqual(shapes[0], WithSize(part, *axis, Dim()).dims(), pairs);
    }
  } else if (Is(node, {"TensorScatterAdd", "TensorScatterUpdate"})) {
    for (int axis = 0; axis < std::min(types[1].rank() - 1, types[2].rank()); ++axis)
      pairs.emplace_back(shapes[1][axis], shapes[2][axis]);
  }
  return pairs;
}

}  // namespace loopgrad::internal::padding
