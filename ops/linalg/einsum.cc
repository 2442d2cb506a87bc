// Einstein summation, as transposes, sums and one product.

#include <algorithm>
#include <iterator>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/diagonals.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/products.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// A name for each axis: a letter, or for the axes of "..." a negative number, with -1 for the last of them.
using Labels = std::vector<int>;

constexpr std::string_view kEllipsis = "...";

bool Has(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

// Those of `labels` that are in `others`, or those that are not.
Labels Among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return !Has(others, label); });
  return labels;
}
Labels Without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return Has(others, label); });
  return labels;
}

Labels Joined(std::initializer_list<Labels> parts) {
  Labels all;
  for (const Labels& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// Each label once, in order of first appearance.
Labels Distinct(const Labels& labels) {
  Labels distinct;
  std::ranges::copy_if(labels, std::back_inserter(distinct), [&](int label) { return !Has(distinct, label); });
  return distinct;
}

// The text of one operand or of the result.
struct Subscripts {
  static absl::StatusOr<Subscripts> Parse(std::string_view text) {
    Subscripts parsed{.letters = std::string(text), .ellipsis = text.find(kEllipsis)};
    if (parsed.has_ellipsis()) parsed.letters.erase(parsed.ellipsis, kEllipsis.size());
    if (parsed.letters.size() > kMaxRank || !std::ranges::all_of(parsed.letters, absl::ascii_isalnum)) {
      return InvalidArgument("the subscripts ", Quoted(text), " must be one letter per axis, with at most one '...'");
    }
    return parsed;
  }

  bool has_ellipsis() const { return ellipsis != std::string_view::npos; }

  // The labels, if "..." stands for `count` axes.
  Labels With(int count) const {
    Labels labels(letters.begin(), letters.end());
    for (int back = 1; back <= count; ++back) labels.insert(labels.begin() + static_cast<int>(ellipsis), -back);
    return labels;
  }

  std::string letters;
  size_t ellipsis;  // The number of letters before "...".
};

// A tensor with a label on each axis.
struct Term {
  int64_t AxisOf(int label) const { return std::ranges::find(labels, label) - labels.begin(); }
  Tensor SizeOf(int label) const { return DimOf(tensor, static_cast<int>(AxisOf(label))); }

  // The tensor with its axes in `order`. Equal labels keep their order.
  Tensor Arranged(const Labels& order) const {
    if (order == labels) return tensor;
    std::vector<int64_t> axes;
    Term unused = *this;
    for (int label : order) {
      axes.push_back(unused.AxisOf(label));
      unused.labels[axes.back()] = 0;
    }
    return Op("Transpose", {tensor, axes});
  }

  Tensor tensor;
  Labels labels;
};

struct Equation {
  std::vector<Term> operands;
  Labels result;
};

absl::StatusOr<Term> Labelled(const Tensor& x, std::string_view text) {
  LG_ASSIGN_OR_RETURN(const Subscripts subscripts, Subscripts::Parse(text));
  const int rank = TypeOf(x).rank();
  const auto letters = static_cast<int>(subscripts.letters.size());
  if (rank < 0) {
    if (subscripts.has_ellipsis()) return NotKnownYet("the rank of an operand that has '...'");
    return Term{Op("EnsureShape", {x}, {{"shape", Shape(std::vector(letters, kUnknownDim))}}), subscripts.With(0)};
  }
  if (subscripts.has_ellipsis() ? rank < letters : rank != letters) {
    return InvalidArgument("the subscripts ", Quoted(text), " do not fit the shape ", x.shape());
  }
  return Term{x, subscripts.With(rank - letters)};
}

// Only the axes of "..." broadcast.
absl::Status CheckSizes(const std::vector<Term>& operands) {
  absl::flat_hash_map<int, Dim> sizes;
  for (const Term& term : operands) {
    const Type type = TypeOf(term.tensor);
    for (int axis = 0; axis < type.rank(); ++axis) {
      const int label = term.labels[axis];
      if (label < 0 || !type.dim(axis).known()) continue;
      if (const Dim first = sizes.try_emplace(label, type.dim(axis)).first->second; first != type.dim(axis)) {
        return InvalidArgument("the index '", std::string(1, static_cast<char>(label)), "' has the sizes ", first,
                               " and ", type.dim(axis));
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Equation> ParseEquation(const ExpandContext& c) {
  const std::string& text = c.attrs().String("equation");
  const std::vector<std::string> sides = absl::StrSplit(text, "->");
  const std::vector<std::string> operands = absl::StrSplit(sides[0], ',');
  if (c.input_count() > 2) return InvalidArgument("takes one or two operands, but has ", c.input_count());
  if (sides.size() != 2 || std::ssize(operands) != c.input_count()) {
    return InvalidArgument("the equation ", Quoted(text), " needs subscripts for ", c.input_count(),
                           " operand(s), and one '->'");
  }
  Equation equation;
  Labels all;
  for (int i = 0; i < c.input_count(); ++i) {
    LG_ASSIGN_OR_RETURN(Term term, Labelled(c.input(i), operands[i]));
    all = Distinct(Joined({all, term.labels}));
    equation.operands.push_back(std::move(term));
  }
  LG_RETURN_IF_ERROR(CheckSizes(equation.operands));
  LG_ASSIGN_OR_RETURN(const Subscripts result, Subscripts::Parse(sides[1]));
  const auto broadcast_rank = static_cast<int>(std::ranges::count_if(all, [](int label) { return label < 0; }));
  if (broadcast_rank > 0 && !result.has_ellipsis())
    return InvalidArgument("the result of ", Quoted(text), " needs '...'");
  equation.result = result.With(broadcast_rank);
  if (!Without(equation.result, all).empty()) {
    return InvalidArgument("the result of ", Quoted(text), " has an index that no operand has");
  }
  return equation;
}

// Takes the diagonal wherever a label is repeated.
Term WithoutRepeats(Term term) {
  for (int label : Distinct(term.labels)) {
    const auto count = std::ranges::count(term.labels, label);
    if (count == 1) continue;
    const Labels others = Without(term.labels, {label});
    Tensor tensor = term.Arranged(Joined({others, Labels(count, label)}));
    for (int i = 1; i < count; ++i) tensor = Diagonal(tensor);
    term = {tensor, Joined({others, {label}})};
  }
  return term;
}

// The opposite: puts the values on a diagonal wherever `result` repeats a label.
Term WithRepeats(Term term, const Labels& result) {
  for (int label : Distinct(result)) {
    const auto count = std::ranges::count(result, label);
    if (count == 1) continue;
    const Labels others = Without(term.labels, {label});
    Tensor tensor = term.Arranged(Joined({others, {label}}));
    for (int i = 1; i < count; ++i) tensor = Diag(tensor);
    term = {tensor, Joined({others, Labels(count, label)})};
  }
  return term;
}

Term SummedDownTo(const Term& term, const Labels& kept) {
  std::vector<int64_t> axes;
  for (int label : Without(term.labels, kept)) axes.push_back(term.AxisOf(label));
  return axes.empty() ? term : Term{Sum(term.tensor, axes), Among(term.labels, kept)};
}

// `term` with its axes where broadcasting to `labels` needs them.
Tensor Spread(const Term& term, const Labels& labels) {
  Tensor tensor = term.Arranged(Among(labels, term.labels));
  int axis = 0;
  for (int label : labels) {
    if (Has(term.labels, label)) {
      ++axis;
    } else if (axis > 0) {
      tensor = Op("ExpandDims", {tensor, axis++});
    }
  }
  return tensor;
}

// `term` as a batch of matrices, whose rows and columns each stand for any number of axes.
Tensor AsMatrices(const Term& term, const Labels& batch, const Labels& rows, const Labels& columns) {
  Tensor tensor = term.Arranged(Joined({batch, rows, columns}));
  if (rows.size() == 1 && columns.size() == 1) return tensor;
  Tensors sizes;
  for (int label : batch) sizes.push_back(term.SizeOf(label));
  for (const Labels& group : {rows, columns}) {
    sizes.push_back(IntScalar(1));
    for (int label : group) sizes.back() *= term.SizeOf(label);
  }
  return Op("Reshape", {tensor, PackInts(sizes)});
}

// The product of `a` and `b`, summed over their `inner` labels.
Term Contract(const Term& a, const Term& b, const Labels& inner) {
  const Labels batch = Without(Among(a.labels, b.labels), inner);
  const Labels left = Without(a.labels, b.labels);
  const Labels right = Without(b.labels, a.labels);
  // The product reads a transposed operand as it lies.
  const MatMulOptions options{.transpose_a = a.labels == Joined({batch, inner, left}),
                              .transpose_b = b.labels == Joined({batch, right, inner})};
  Tensor product =
      MatMul(options.transpose_a ? AsMatrices(a, batch, inner, left) : AsMatrices(a, batch, left, inner),
             options.transpose_b ? AsMatrices(b, batch, right, inner) : AsMatrices(b, batch, inner, right), options);
  if (left.size() != 1 || right.size() != 1) {
    Tensors sizes;
    for (int axis = 0; axis < std::ssize(batch); ++axis) sizes.push_back(DimOf(product, axis));
    for (int label : left) sizes.push_back(a.SizeOf(label));
    for (int label : right) sizes.push_back(b.SizeOf(label));
    product = Op("Reshape", {product, PackInts(sizes)});
  }
  return {product, Joined({batch, left, right})};
}

Term Multiply(const Term& first, const Term& second, const Labels& result) {
  const Term a = SummedDownTo(first, Joined({result, second.labels}));
  const Term b = SummedDownTo(second, Joined({result, first.labels}));
  const Labels inner = Without(a.labels, result);
  return inner.empty() ? Term{Spread(a, result) * Spread(b, result), result} : Contract(a, b, inner);
}

Tensors ExpandEinsum(const ExpandContext& c) {
  const absl::StatusOr<Equation> equation = ParseEquation(c);
  if (!equation.ok()) return {Tensor(equation.status())};
  const Labels result = Distinct(equation->result);
  const Term first = WithoutRepeats(equation->operands[0]);
  const Term term = c.input_count() == 1 ? SummedDownTo(first, result)
                                         : Multiply(first, WithoutRepeats(equation->operands[1]), result);
  return {WithRepeats(term, equation->result).Arranged(equation->result)};
}

// NumPy's notation as the op wants it: without spaces, and with the result spelled out.
std::string Explicit(std::string_view equation) {
  std::string text(equation);
  std::erase(text, ' ');
  if (text.find("->") != std::string::npos) return text;
  std::string result;
  std::ranges::copy_if(text, std::back_inserter(result),
                       [&](char c) { return c != ',' && std::ranges::count(text, c) == 1; });
  std::ranges::sort(result);
  return Text(text, "->", text.find(kEllipsis) == std::string::npos ? "" : kEllipsis, result);
}

}  // namespace

void AddEinsumOp(OpTable& table) {
  table.Add({.name = "Einsum",
             .signature = "inputs: N*T -> output: T; T in numeric, equation: string",
             .traits = kMultilinear,
             .cost = Cost::kHeavy,
             .expand = ExpandEinsum});
}

}  // namespace internal

Tensor Einsum(std::string_view equation, const Operand& x) {
  return internal::Op("Einsum", {x}, {{"equation", internal::Explicit(equation)}});
}

Tensor Einsum(std::string_view equation, const Operand& x, const Operand& y) {
  return internal::Op("Einsum", {x, y}, {{"equation", internal::Explicit(equation)}});
}

}  // namespace loopgrad
