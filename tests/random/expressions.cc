#include "tests/random/expressions.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "loopgrad/loopgrad.h"

namespace loopgrad::testing {
namespace {

// No step makes a tensor that has many more elements.
constexpr int64_t kMostElements = 1000;

int64_t Count(const Extents& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Extents With(Extents sizes, int axis, int64_t size) {
  sizes[axis] = size;
  return sizes;
}

Extents Without(Extents sizes, int axis) {
  sizes.erase(sizes.begin() + axis);
  return sizes;
}

Extents WithNew(Extents sizes, int axis, int64_t size) {
  sizes.insert(sizes.begin() + axis, size);
  return sizes;
}

Term AsTensor(const Term& term) { return term.is_list ? Term{StackList(term.tensor), term.sizes} : term; }

Tensor PadAxis(const Term& x, int axis, Margin margin, double value = 0) {
  std::vector<Margin> margins(x.rank());
  margins[axis] = margin;
  return Pad(x.tensor, margins, value);
}

}  // namespace

Tensor RandomConstant(Dice& dice, const Extents& sizes) {
  std::vector<double> elements(Count(sizes));
  for (double& element : elements) element = dice.Number();
  return Constant(elements, sizes);
}

Term Expressions::AnyTerm() {
  const int64_t count = std::ssize(visible_.terms);
  return visible_.terms[count - 1 - dice_.Below(dice_.OneIn(2) ? count : std::min<int64_t>(count, 3))];
}

Term Expressions::AnyTensor(int min_rank) {
  Term term = AnyTerm();
  for (int tries = 0; tries < 3 && term.rank() < min_rank; ++tries) term = AnyTerm();
  if (term.rank() >= min_rank) return AsTensor(term);
  Extents sizes = term.sizes;
  while (std::ssize(sizes) < min_rank) sizes = WithNew(sizes, 0, 1 + dice_.Below(3));
  return {Fit(term, sizes), sizes};
}

Tensor Expressions::Index(int64_t size) {
  if (dice_.OneIn(4)) return Constant(dice_.Below(size));
  const Tensor count = dice_.Pick(visible_.counts);
  return (dice_.OneIn(2) ? count : count * 5 + dice_.Below(7)) % size;
}

// They may repeat.
Tensor Expressions::Indices(int64_t count, int64_t size) {
  std::vector<int32_t> offsets(count);
  for (int32_t& offset : offsets) offset = dice_.Below(size);
  const Tensor constant = Constant(offsets, {count});
  return dice_.OneIn(3) ? constant : (constant + dice_.Pick(visible_.counts)) % size;
}

Tensor Expressions::Condition() {
  if (dice_.OneIn(3)) return Index(2) == 0;
  // Against a random number, as two terms may be equal but for rounding.
  const double threshold = 0.3 * dice_.Number();
  return Fitted({}) > threshold;
}

Tensor Expressions::Combine(const Tensor& a, const Tensor& b) {
  switch (dice_.Below(9)) {
    case 0:
      return 0.7 * (a + b);
    case 1:
      return 0.6 * a - 0.5 * b;
    case 2:
      return Tanh(a * b);
    case 3:
      return a * Cos(b);
    case 4:
      return a + Sin(b);
    case 5:
      return a / (1 + b * b);
    case 6:
      return Maximum(a, b + 0.1 * dice_.Number());
    case 7:
      return Where(a > 0.3 * dice_.Number(), b, -a);
    default:
      return Sigmoid(a) * b;
  }
}

Term Expressions::UseVariable() {
  const Variable& variable = *visible_.variable;
  const Extents& sizes = visible_.variable_sizes;
  const int choice = dice_.Below(4);
  if (choice == 0) variable.Assign(Fitted(sizes));
  if (choice == 1) variable.AssignAdd(0.1 * Sin(Fitted(sizes)));
  if (choice == 2) variable.Assign(Combine(variable.Read(), Fitted(sizes)));
  return {Tanh(variable.Read()), sizes};
}

Term Expressions::MaskNans() {
  const Term term = AnyTensor(/*min_rank=*/2);
  const double threshold = 0.3 * dice_.Number();
  if (term.rank() > 2 || dice_.OneIn(2)) {
    const Tensor root = Sqrt(term.tensor - threshold + 0.2);
    return {Where(term.tensor > threshold, Combine(root, Fitted(term.sizes)), -term.tensor), term.sizes};
  }
  const Tensor is_real = Fitted({term.sizes[0], 1}) > threshold;
  const Tensor padded = term.tensor * Where(is_real, 1.0, NAN);
  const Tensor weights = Fitted({term.sizes[1], 2}) / std::sqrt(term.sizes[1]);
  return {Where(is_real, Tanh(MatMul(padded, weights)), 0), {term.sizes[0], 2}};
}

Term Expressions::Reduce(Term term, int axis, bool keep_dims) {
  const double scale = 1 / std::sqrt(static_cast<double>(term.sizes[axis]));
  const ReduceOptions options = {keep_dims};
  const Tensor& x = term.tensor;
  const int choice = dice_.Below(6);
  return {choice == 0   ? Mean(x, axis, options)
          : choice == 1 ? Max(x, axis, options)
                        : Sum(x, axis, options) * scale,
          keep_dims ? With(term.sizes, axis, 1) : Without(term.sizes, axis)};
}

Tensor Expressions::Resize(const Tensor& x, Extents sizes, int axis, int64_t size) {
  const int64_t old = sizes[axis];
  if (old == size) return x;
  if (size == 1 && dice_.OneIn(2)) return Reduce({x, sizes}, axis, /*keep_dims=*/true).tensor;
  if (old == 1 && !dice_.OneIn(4)) return BroadcastTo(x, With(sizes, axis, size));
  if (dice_.OneIn(3)) return Take(x, Indices(size, old), axis);
  if (size < old) return Window(x, Index(old - size + 1), size, axis);
  if (size % old == 0) return Tile(x, With(Extents(sizes.size(), 1), axis, size / old));
  const int64_t before = dice_.Below(size - old + 1);
  return PadAxis({x, sizes}, axis, {before, size - old - before});
}

Tensor Expressions::Fit(const Term& term, const Extents& sizes) {
  Term x = AsTensor(term);
  if (x.sizes == sizes) return x.tensor;
  if (Count(x.sizes) == Count(sizes)) {
    const bool is_reversed = x.sizes == Extents(sizes.rbegin(), sizes.rend());
    return is_reversed && dice_.OneIn(2) ? Transpose(x.tensor) : Reshape(x.tensor, sizes);
  }
  while (x.sizes.size() > sizes.size()) x = Reduce(x, dice_.Below(x.rank()), /*keep_dims=*/false);
  if (x.rank() == 0) return sizes.empty() ? x.tensor : BroadcastTo(x.tensor, sizes);
  while (x.sizes.size() < sizes.size()) {
    const int axis = x.sizes[0] == sizes[0] ? x.rank() : 0;
    x = {ExpandDims(x.tensor, axis), WithNew(x.sizes, axis, 1)};
  }
  for (const bool shrinks : {true, false}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if ((sizes[axis] < x.sizes[axis]) != shrinks) continue;
      x = {Resize(x.tensor, x.sizes, axis, sizes[axis]), With(x.sizes, axis, sizes[axis])};
    }
  }
  return x.tensor;
}

Term Expressions::Update(const Term& old) {
  const Tensor& x = old.tensor;
  if (old.rank() == 0) return {x + Sin(Fitted({})), {}};
  const Tensor row = Fitted(Without(old.sizes, 0));
  const Tensor index = Index(old.sizes[0]);
  if (old.is_list) return {SetItem(x, index, row), old.sizes, true};
  switch (dice_.Below(5)) {
    case 0:
      return {SetRow(x, index, row), old.sizes};
    case 1:
      return {AddToRow(x, index, Tanh(row)), old.sizes};
    case 2:
      return {SetRow(x, index, Combine(x[Index(old.sizes[0])], row)), old.sizes};
    case 3: {
      const Tensor indices = ExpandDims(Indices(2, old.sizes[0]), 1);
      const Tensor rows = Sin(Fitted(With(old.sizes, 0, 2)));
      return {dice_.OneIn(2) ? ScatterAdd(x, indices, rows) : ScatterSet(x, indices, rows), old.sizes};
    }
    default:
      return {x + Tanh(row), old.sizes};
  }
}

Term Expressions::Unary() {
  const auto [x, sizes, is_list] = AnyTensor();
  switch (dice_.Below(10)) {
    case 0:
      return {Tanh(x), sizes};
    case 1:
      return {Sin(x), sizes};
    case 2:
      return {Exp(-Square(x)), sizes};
    case 3:
      return {Log1p(x * x), sizes};
    case 4:
      return {Sqrt(x * x + 1) - 1, sizes};
    case 5:
      return {Abs(x - 0.2 * dice_.Number()), sizes};
    case 6:
      return {x * Cos(Cast(dice_.Pick(visible_.counts), kFloat64)), sizes};
    case 7:
      return {sizes.empty() ? Softplus(x) : Softmax(x), sizes};
    case 8:
      return {-x, sizes};
    default:
      return {Identity(x), sizes};
  }
}

Term Expressions::Binary() {
  const Term a = AnyTensor();
  Extents sizes = a.sizes;
  if (dice_.OneIn(2)) {
    sizes.erase(sizes.begin(), sizes.begin() + dice_.Below(a.rank() + 1));
    for (int64_t& size : sizes) size = dice_.OneIn(3) ? 1 : size;
  }
  const Tensor b = dice_.OneIn(6) ? RandomConstant(dice_, sizes) : Fitted(sizes);
  return {dice_.OneIn(2) ? Combine(a.tensor, b) : Combine(b, a.tensor), a.sizes};
}

Term Expressions::Rearrangement() {
  const Term x = AnyTensor(1);
  const int axis = dice_.Below(x.rank());
  switch (dice_.Below(6)) {
    case 0:
      return {Flip(x.tensor, axis), x.sizes};
    case 1:
      return {Roll(x.tensor, Index(x.sizes[axis]), axis), x.sizes};
    case 2:
      return {Reshape(x.tensor, {-1}), {Count(x.sizes)}};
    case 3:
      return {Cumsum(x.tensor, axis, {dice_.OneIn(2), dice_.OneIn(2)}) / x.sizes[axis], x.sizes};
    default: {
      Extents axes(x.rank());
      std::iota(axes.begin(), axes.end(), 0);
      Extents sizes = x.sizes;
      const int other = (axis + 1) % x.rank();
      std::swap(axes[axis], axes[other]);
      std::swap(sizes[axis], sizes[other]);
      return {Transpose(x.tensor, axes), sizes};
    }
  }
}

Term Expressions::Part() {
  const Term x = AnyTensor(1);
  const int axis = dice_.Below(x.rank());
  const int last = x.rank() - 1;
  switch (dice_.Below(7)) {
    case 0:
      return {x.tensor[Index(x.sizes[0])], Without(x.sizes, 0)};
    case 1:
      return {Take(x.tensor, Index(x.sizes[axis]), axis), Without(x.sizes, axis)};
    case 2:
      return {x.tensor(kEllipsis, Slice(kOpen, kOpen, -2)), With(x.sizes, last, (x.sizes[last] + 1) / 2)};
    case 3: {
      if (x.sizes[axis] == 1) return {Squeeze(x.tensor, axis), Without(x.sizes, axis)};
      const int64_t size = x.sizes[axis] - 1;
      const Tensor left = Window(x.tensor, 0, size, axis);
      return {Combine(left, SplitInto(x.tensor, {1, size}, axis)[1]), With(x.sizes, axis, size)};
    }
    case 4: {
      const int64_t size = 1 + dice_.Below(x.sizes[axis]);
      return {Resize(x.tensor, x.sizes, axis, size), With(x.sizes, axis, size)};
    }
    default:
      return Reduce(x, axis, dice_.OneIn(2));
  }
}

Term Expressions::Join() {
  const Term x = AnyTensor(1);
  if (Count(x.sizes) > kMostElements / 2) return Part();
  const int axis = dice_.Below(x.rank());
  if (x.rank() < 3 && dice_.OneIn(3)) return {Stack({x.tensor, Fitted(x.sizes)}, axis), WithNew(x.sizes, axis, 2)};
  const int64_t extra = 1 + dice_.Below(std::min<int64_t>(x.sizes[axis], 3));
  const Extents sizes = With(x.sizes, axis, x.sizes[axis] + extra);
  if (dice_.OneIn(3)) return {PadAxis(x, axis, {1, extra - 1}, dice_.Number()), sizes};
  return {Concatenate({Fitted(With(x.sizes, axis, extra)), x.tensor}, axis), sizes};
}

Term Expressions::Product() {
  const Term a = AnyTensor(1);
  const int last = a.rank() - 1;
  const MatMulOptions options = {a.rank() == 2 && dice_.OneIn(3), dice_.OneIn(3)};
  const Extents left = options.transpose_a ? Extents{a.sizes[1], a.sizes[0]} : a.sizes;
  const int64_t inner = left[last];
  // The other operand keeps its shape where it can, so that captured matrices are used as they are.
  const Term b = AnyTerm();
  int64_t columns = b.rank() == 2 ? b.sizes[options.transpose_b ? 0 : 1] : 1 + dice_.Below(4);
  if (columns * std::max(inner, Count(left) / inner) > kMostElements) columns = 1;
  const Tensor right = Fit(b, options.transpose_b ? Extents{columns, inner} : Extents{inner, columns});
  return {Tanh(MatMul(a.tensor, right, options) / std::sqrt(static_cast<double>(inner))), With(left, last, columns)};
}

Term Expressions::ListStep() {
  Term list = AnyTerm();
  if (!list.is_list) {
    const Term rows = AnyTensor(1);
    list = {UnstackList(rows.tensor), rows.sizes, true};
  }
  const Extents row = Without(list.sizes, 0);
  switch (dice_.Below(4)) {
    case 0:
      return {GetItem(list.tensor, Index(list.sizes[0])), row};
    case 1: {
      const auto [shorter, last] = PopBack(list.tensor);
      return {PushBack(shorter, Combine(last, Fitted(row))), list.sizes, true};
    }
    case 2:
      return Update(list);
    default:
      return list;
  }
}

Term Expressions::Step() {
  switch (dice_.Below(12)) {
    case 0:
    case 1:
      return Unary();
    case 2:
      return Rearrangement();
    case 3:
    case 4:
      return Part();
    case 5:
      return Join();
    case 6:
      return Product();
    case 7:
      return ListStep();
    case 8:
      return Update(AnyTerm());
    default:
      return Binary();
  }
}

}  // namespace loopgrad::testing
