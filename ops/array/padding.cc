#include "loopgrad/ops/array/padding.h"

#include <algorithm>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/copying.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// The sizes before and after each axis in turn, if the rank is known.
absl::StatusOr<std::optional<Dims>> MarginsInput(ShapeContext& c) {
  const Type& x = c.input(0);
  const Type wanted = Type::Tensor(c.input(1).dtype(), {x.has_rank() ? Dim(x.rank()) : Dim(), 2});
  if (!Merge(wanted, c.input(1))) {
    return InvalidArgument("its paddings must have shape ", wanted.shape(), ", but have ", c.input(1).shape());
  }
  std::optional<Dims> margins = c.PartialInts(1);
  if (!margins && x.has_rank()) margins.emplace(2 * x.rank());
  for (Dim margin : margins.value_or(Dims())) {
    if (margin.is_fixed() && (margin.least() < 0 || margin.most() > kMaxElements)) {
      return InvalidArgument("cannot pad by ", margin, " elements");
    }
  }
  return margins;
}

absl::Status PadShape(ShapeContext& c) {
  const Type& x = c.input(0);
  if (c.input_count() > 2) LG_RETURN_IF_ERROR(CheckRank(c.input(2), 0, "the value to pad with"));
  LG_ASSIGN_OR_RETURN(const std::optional<Dims> margins, MarginsInput(c));
  if (!margins) return c.Output(Type::Any(x.dtype()));
  Dims dims;
  for (size_t i = 0; i < margins->size(); i += 2) {
    dims.push_back((*margins)[i] + x.dim(static_cast<int>(i / 2)) + (*margins)[i + 1]);
  }
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

absl::Status PadKernel(KernelContext& c) {
  Sizes corner;
  for (int64_t axis = 0; axis < c.input(0).rank(); ++axis) corner.push_back(c.input(1).IntAt(2 * axis));
  FillWith(c.input(2), c.output());
  WriteBlock(c.input(0), c.output(), BlockAt(c.output().sizes(), corner));
  return absl::OkStatus();
}

Tensors ExpandPad(const ExpandContext& c) {
  return {Op("PadV2", {c.input(0), c.input(1), EagerTensor(Array::Scalar(c.input(0).dtype(), 0))})};
}

// The part of `padded` that came from the input.
Tensor Interior(const OpValues& c, const Tensor& padded) {
  const DType dtype = c.input(1).dtype();
  const std::optional<Sizes> margins = c.Ints(1);
  if (!margins) {
    const Tensor corner = Op("Unpack", {c.input(1)}, {{"num", int64_t{2}}, {"axis", int64_t{1}}});
    return Op("Slice", {padded, corner, ShapeOf(c.input(0), dtype)});
  }
  // Bounds that count from each end need no shape.
  Sizes begin;
  Sizes end;
  uint64_t to_the_end = 0;
  for (size_t axis = 0; axis < margins->size() / 2; ++axis) {
    begin.push_back((*margins)[2 * axis]);
    end.push_back(-(*margins)[2 * axis + 1]);
    if (end.back() == 0) to_the_end |= uint64_t{1} << axis % 64;
  }
  const Type x = c.type(0);
  if (x.is_static() || begin.empty() || begin.size() > 31) {
    return Op("Slice", {padded, IntVector(begin, dtype), ShapeOf(c.input(0), dtype)});
  }
  const Tensor strides = IntVector(Sizes(begin.size(), 1), dtype);
  return Op("StridedSlice", {padded, IntVector(begin, dtype), IntVector(end, dtype), strides},
            {{"end_mask", static_cast<int64_t>(to_the_end)}});
}

void PadVjp(VjpContext& c) {
  if (c.wants(0)) c.Add(0, Interior(c, c.cotangent()));
  if (c.input_count() > 2 && c.wants(2)) {
    const Tensor in_margin = Op("PadV2", {Op("Fill", {ShapeOf(c.input(0)), false}), c.input(1), true});
    c.Add(2, SumOfAll(Op("SelectV2", {in_margin, c.cotangent(), 0})));
  }
}

// How many elements at each end a mirror leaves out.
absl::StatusOr<int> MirrorGap(const Attrs& attrs) {
  const std::string& mode = attrs.String("mode");
  if (mode == "REFLECT" || mode == "SYMMETRIC") return mode == "REFLECT" ? 1 : 0;
  return InvalidArgument("its mode must be REFLECT or SYMMETRIC, but is ", Quoted(mode));
}

// MirrorPad's input is the inner tensor, and MirrorPadGrad's the padded one.
template <bool kPads>
absl::Status MirrorShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_ASSIGN_OR_RETURN(const int gap, MirrorGap(c.attrs()));
  LG_ASSIGN_OR_RETURN(const std::optional<Dims> margins, MarginsInput(c));
  if (!margins) return c.Output(Type::Any(x.dtype()));
  Dims dims;
  for (size_t i = 0; i < margins->size(); i += 2) {
    const Dim given = x.dim(static_cast<int>(i / 2));
    const Dim both = (*margins)[i] + (*margins)[i + 1];
    const Dim inner = kPads ? given : given - both;
    for (Dim margin : {(*margins)[i], (*margins)[i + 1]}) {
      if (margin.is_fixed() && inner.is_fixed() && margin != 0 && !IsAtMost(margin, inner - gap)) {
        return InvalidArgument("cannot mirror ", margin, " elements of axis ", i / 2, " of size ", inner);
      }
    }
    dims.push_back(kPads ? given + both : inner);
  }
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

// `count` elements of the fixed `x` from `first` on along `axis`.
Tensor Stretch(const Tensor& x, int axis, Dim first, Dim count) {
  if (!x.ok()) return x;
  const Type type = TypeOf(x);
  Dims size(type.dims().begin(), type.dims().end());
  Dims begin(size.size(), 0);
  begin[axis] = first;
  size[axis] = count;
  return Op("Slice", {x, DimVector(begin, kInt64), DimVector(size, kInt64)});
}

Tensor Mirrored(const Tensor& x, int axis, Dim first, Dim count) {
  return Op("ReverseV2", {Stretch(x, axis, first, count), {axis}});
}

Tensors ExpandMirrorPad(const ExpandContext& c, const Types&) {
  const int gap = *MirrorGap(c.attrs());
  if (!c.Ints(1)) return {Tensor(NotKnownYet("its paddings"))};
  const Sizes margins = *c.Ints(1);
  Tensor x = c.input(0);
  for (int axis = 0; axis < c.type(0).rank(); ++axis) {
    const int64_t before = margins[size_t{2} * axis];
    const int64_t after = margins[size_t{2} * axis + 1];
    if (before == 0 && after == 0) continue;
    x = Op("ConcatV2",
           {Mirrored(x, axis, gap, before), x, Mirrored(x, axis, c.type(0).dim(axis) - gap - after, after), axis});
  }
  return {x};
}

// The fixed `part`, with zeros around it so that it starts at `first` of `size` elements along `axis`.
Tensor PlacedAt(const Tensor& part, int axis, Dim first, Dim size) {
  if (!part.ok()) return part;
  const Type type = TypeOf(part);
  Dims margins(size_t{2} * type.rank(), 0);
  margins[size_t{2} * axis] = first;
  margins[size_t{2} * axis + 1] = size - first - type.dim(axis);
  return Op("Pad", {part, Op("Reshape", {DimVector(margins, kInt64), {type.rank(), 2}})});
}

// Folds each margin back onto the elements that it mirrors.
Tensors ExpandMirrorPadGrad(const ExpandContext& c, const Types& outputs) {
  if (!c.Ints(1)) return {Tensor(NotKnownYet("its paddings"))};
  const int gap = *MirrorGap(c.attrs());
  const Sizes margins = *c.Ints(1);
  Tensor x = c.input(0);
  for (int axis = 0; axis < outputs[0].rank(); ++axis) {
    const int64_t before = margins[size_t{2} * axis];
    const int64_t after = margins[size_t{2} * axis + 1];
    const Dim size = outputs[0].dim(axis);
    if (before == 0 && after == 0) continue;
    Tensor sum = Stretch(x, axis, before, size);
    if (before > 0) sum += PlacedAt(Mirrored(x, axis, 0, before), axis, gap, size);
    if (after > 0) sum += PlacedAt(Mirrored(x, axis, before + size, after), axis, size - gap - after, size);
    x = sum;
  }
  return {x};
}

Tensor MarginsTensor(const std::vector<Margin>& margins) {
  Sizes sizes;
  for (const Margin& margin : margins) sizes.insert(sizes.end(), {margin.before, margin.after});
  const bool narrow = std::ranges::all_of(sizes, [](int64_t size) { return std::in_range<int32_t>(size); });
  return EagerTensor(Array::FromInts(narrow ? kInt32 : kInt64, {std::ssize(margins), 2}, sizes));
}

}  // namespace

void AddPaddingOps(OpTable& table) {
  table.Add({.name = "PadV2",
             .signature = "input: T, paddings: Tpaddings, constant_values: T -> output: T; Tpaddings in integer",
             .traits = kMovesData | kLinear,
             .data_inputs = [](int i, int) { return i != 1; },
             .shape = PadShape,
             .kernel = PadKernel,
             .vjp = PadVjp});
  table.Add({.name = "Pad",
             .signature = "input: T, paddings: Tpaddings -> output: T; Tpaddings in integer",
             .traits = kLinear,
             .expand = ExpandPad,
             .vjp = PadVjp});
  table.Add({.name = "MirrorPad",
             .signature = "input: T, paddings: Tpaddings -> output: T; Tpaddings in integer, mode: string",
             .traits = kLinear,
             .shape = MirrorShape<true>,
             .expand = OnceFixed(MirrorShape<true>, ExpandMirrorPad),
             .vjp = [](VjpContext& c) { c.Add(0, Op("MirrorPadGrad", {c.cotangent(), c.input(1)}, c.attrs())); }});
  table.Add(
      {.name = "MirrorPadGrad",
       .signature = "input: T, paddings: Tpaddings -> output: T; T in numeric, Tpaddings in integer, mode: string",
       .traits = kLinear,
       .shape = MirrorShape<false>,
       .expand = OnceFixed(MirrorShape<false>, ExpandMirrorPadGrad),
       .vjp = [](VjpContext& c) { c.Add(0, Op("MirrorPad", {c.cotangent(), c.input(1)}, c.attrs())); }});
}

}  // namespace internal

using internal::MarginsTensor;
using internal::Op;

Tensor Pad(const Operand& x, const std::vector<Margin>& margins, const Operand& value) {
  return Op("PadV2", {x, MarginsTensor(margins), value});
}

Tensor PadReflect(const Operand& x, const std::vector<Margin>& margins) {
  return Op("MirrorPad", {x, MarginsTensor(margins)}, {{"mode", std::string("REFLECT")}});
}

Tensor PadSymmetric(const Operand& x, const std::vector<Margin>& margins) {
  return Op("MirrorPad", {x, MarginsTensor(margins)}, {{"mode", std::string("SYMMETRIC")}});
}

}  // namespace loopgrad
