#include "loopgrad/ops/array/reshaping.h"

#include <algorithm>
#include <utility>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// The result of Shape or Size, which holds `values`.
absl::Status OutputSizes(ShapeContext& c, Dims dims, absl::Span<const Dim> values) {
  LG_ASSIGN_OR_RETURN(const DType dtype, IndexTypeAttr(c.attrs(), "out_type"));
  for (Dim value : values) {
    if (dtype == kInt32 && value.known() && !std::in_range<int32_t>(value.value())) {
      return InvalidArgument("the size ", value, " does not fit in int32");
    }
  }
  return c.Output(Type::Tensor(dtype, std::move(dims)).WithValues(values));
}

absl::Status ShapeShape(ShapeContext& c) {
  const Type& x = c.input(0);
  return OutputSizes(c, {x.has_rank() ? Dim(x.rank()) : Dim()}, x.dims());
}

absl::Status ShapeKernel(KernelContext& c) {
  const Array& x = c.input(0);
  return c.SetOutput(0, Array::FromInts(c.output_type().dtype(), {x.rank()}, x.sizes()));
}

Tensors ExpandShapeN(const ExpandContext& c) {
  Tensors shapes;
  for (const Tensor& x : c.inputs()) shapes.push_back(Op("Shape", {x}, {{"out_type", *c.attrs().Find("out_type")}}));
  return shapes;
}

absl::Status SizeShape(ShapeContext& c) { return OutputSizes(c, {}, {c.input(0).element_count()}); }

absl::Status RankShape(ShapeContext& c) {
  return c.Output(Type::Scalar(kInt32).WithValues({c.input(0).has_rank() ? Dim(c.input(0).rank()) : Dim()}));
}

// Size and Rank are settled by their shape rules.
Array KnownScalar(const Type& type) { return Array::FromInts(type.dtype(), {}, *type.known_values()); }

absl::Status KnownScalarKernel(KernelContext& c) { return c.SetOutput(0, KnownScalar(c.output_type())); }

Tensors ExpandKnownScalar(const ExpandContext&, const Types& outputs) {
  if (outputs[0].values() == nullptr) return {Tensor(NotKnownYet("the sizes of its input"))};
  return {DimScalar(outputs[0].values()->front(), outputs[0].dtype())};
}

// What -1 stands for when a tensor of sizes `have` is reshaped to it and `others`, if that can be told.
Dim MissingSize(Dims have, const Dims& others) {
  const Dim total = Type::Tensor(kBool, have).element_count();
  const Dim given = Type::Tensor(kBool, others).element_count();
  if (total.is_formula() || given.is_formula()) return ExactQuotient(total, given);

  // As in TensorFlow, zeros cancel when both sides have one.
  const bool empty = std::ranges::count(others, Dim(0)) > 0;
  bool may_be_empty = empty;
  Dim divisor = 1;
  for (Dim dim : others) {
    if (dim.known()) {
      divisor = divisor * (dim == 0 ? 1 : dim);
      continue;
    }
    auto* same = std::ranges::find_if(have, [&](Dim own) { return own.SameAs(dim); });
    if (same == have.end()) return {};
    have.erase(same);
    may_be_empty = true;
  }
  Dim numbers = 1;
  Dim symbols = 1;
  for (Dim dim : have) {
    if (may_be_empty && (!dim.known() || (dim == 0 && !empty))) return {};
    if (dim == 0 && empty) continue;
    Dim& product = dim.known() ? numbers : symbols;
    product = product * dim;
  }
  if (!numbers.known() || !divisor.known() || (symbols != 1 && numbers != divisor)) return {};
  return symbols * (numbers.value() / divisor.value());
}

absl::Status ReshapeShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 1, "the shape"));
  const std::optional<Dims> wanted = c.PartialInts(1);
  if (!wanted) return c.Output(Type::Any(x.dtype()));
  Dims dims = *wanted;
  const auto position = std::ranges::find(dims, Dim(-1)) - dims.begin();
  const bool has_missing = position < std::ssize(dims);
  if (has_missing) dims.erase(dims.begin() + position);
  Sizes known;
  for (Dim dim : dims) known.push_back(dim.known() ? dim.value() : 1);
  if (std::ranges::any_of(known, [](int64_t size) { return size < 0; })) {
    return InvalidArgument("the shape ", DimsText(*wanted), " may have one -1 and no other negative size");
  }
  LG_RETURN_IF_ERROR(CountElements(known).status());
  if (has_missing) {
    const Dim missing = x.has_rank() ? MissingSize({x.dims().begin(), x.dims().end()}, dims) : Dim();
    dims.insert(dims.begin() + position, missing);
  }
  Type result = Type::Tensor(x.dtype(), std::move(dims));
  if (result.is_static()) LG_RETURN_IF_ERROR(CountElements(result.sizes()).status());
  if (result.element_count().Contradicts(x.element_count())) {
    return InvalidArgument("cannot give ", x.element_count(), " elements the shape ", DimsText(*wanted));
  }
  return c.Output(std::move(result));
}

absl::Status ShareElements(KernelContext& c) {
  return c.SetOutput(0, std::move(c.value(0).array()).Reshaped(c.output_type().sizes()));
}

void ReshapeBack(VjpContext& c) { c.Add(0, ReshapeAs(c.cotangent(), c.input(0))); }

Tensors ExpandToReshape(const ExpandContext& c, const Types& outputs) {
  if (c.type(0).SameShape(outputs[0])) return {c.input(0)};
  return {Reshape(c.input(0), FixedShape(outputs[0]))};
}

absl::Status ExpandDimsShape(ShapeContext& c) {
  const Type& x = c.input(0);
  LG_ASSIGN_OR_RETURN(const std::optional<int64_t> given, SingleInt(c, 1, "the axis"));
  if (!x.has_rank()) return c.Output(Type::Any(x.dtype()));
  if (x.rank() >= kMaxRank) return InvalidArgument("its input already has the most dimensions that a tensor can");
  if (!given) return c.Output(OfRank(x.dtype(), x.rank() + 1));
  LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(*given, x.rank() + 1));
  Dims dims(x.dims().begin(), x.dims().end());
  dims.insert(dims.begin() + axis, 1);
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

// Where they can, this and SqueezeVjp undo each other without a shape, which a loop might have to store.
void ExpandDimsVjp(VjpContext& c) {
  const std::optional<Sizes> axis = c.Ints(1);
  if (!axis) return ReshapeBack(c);
  c.Add(0, Squeeze(c.cotangent(), static_cast<int>(axis->front())));
}

bool MayBeOne(Dim size) { return !size.known() && size.least() <= 1; }

absl::Status SqueezeShape(ShapeContext& c) {
  const Type& x = c.input(0);
  const std::vector<int64_t>& axes = c.attrs().Ints("squeeze_dims");
  if (!x.has_rank() || (axes.empty() && std::ranges::any_of(x.dims(), MayBeOne))) return c.Output(Type::Any(x.dtype()));
  std::vector<bool> named(x.rank());
  for (int64_t given : axes) {
    LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, x.rank()));
    if (x.dim(axis).Contradicts(1)) return InvalidArgument("axis ", given, " has size ", x.dim(axis), ", not 1");
    named[axis] = true;
  }
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.dim(axis) != 1 : !named[axis]) dims.push_back(x.dim(axis));
  }
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

void SqueezeVjp(VjpContext& c) {
  const std::vector<int64_t>& axes = c.attrs().Ints("squeeze_dims");
  if (axes.size() != 1) return ReshapeBack(c);
  c.Add(0, ExpandDims(c.cotangent(), static_cast<int>(axes[0])));
}

absl::Status EnsureShapeShape(ShapeContext& c) {
  const auto& shape = c.attrs().Get<Shape>("shape");
  const std::optional<Type> merged = Merge(c.input(0), Type::OfShape(c.input(0).dtype(), shape));
  if (!merged) return InvalidArgument("the shape ", c.input(0).shape(), " does not fit ", shape);
  return c.Output(*merged);
}

void AddShapeReaders(OpTable& table) {
  constexpr uint32_t kTraits = kReadsShapeOnly | kZeroDerivative | kSetsOutputs;
  table.Add({.name = "Shape",
             .signature = "input: T -> output: out_type; out_type: type = int32",
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = ShapeShape,
             .kernel = ShapeKernel});
  table.Add({.name = "ShapeN",
             .signature = "input: N*T -> output: N*out_type; out_type: type = int32",
             .traits = kTraits,
             .cost = Cost::kFree,
             .expand = ExpandShapeN});
  table.Add({.name = "Size",
             .signature = "input: T -> output: out_type; out_type: type = int32",
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = SizeShape,
             .kernel = KnownScalarKernel,
             .expand = OnceFixed(SizeShape, ExpandKnownScalar)});
  table.Add({.name = "Rank",
             .signature = "input: T -> output: int32",
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = RankShape,
             .kernel = KnownScalarKernel,
             .expand = OnceFixed(RankShape, ExpandKnownScalar)});
}

}  // namespace

void AddReshapingOps(OpTable& table) {
  AddShapeReaders(table);
  constexpr uint32_t kTraits = kMovesData | kLinear | kSetsOutputs;
  table.Add({.name = "Reshape",
             .signature = "tensor: T, shape: Tshape -> output: T; Tshape in integer",
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = ReshapeShape,
             .kernel = ShareElements,
             .vjp = ReshapeBack});
  table.Add({.name = "ExpandDims",
             .signature = "input: T, dim: Tdim -> output: T; Tdim in integer",
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = ExpandDimsShape,
             .kernel = ShareElements,
             .expand = OnceFixed(ExpandDimsShape, ExpandToReshape),
             .vjp = ExpandDimsVjp});
  table.Add({.name = "Squeeze",
             .signature = "input: T -> output: T; squeeze_dims: list(int) = []",
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = SqueezeShape,
             .kernel = ShareElements,
             .expand = OnceFixed(SqueezeShape, ExpandToReshape),
             .vjp = SqueezeVjp});
  table.Add({.name = "EnsureShape",
             .signature = "input: T -> output: T; shape: shape",
             .traits = kTraits,
             .cost = Cost::kFree,
             .shape = EnsureShapeShape,
             .kernel = ShareElements,
             .expand = OnceFixed(EnsureShapeShape, ExpandToReshape),
             .vjp = [](VjpContext& c) { c.Add(0, c.cotangent()); }});
}

}  // namespace internal

using internal::Op;

Tensor Dimensions(const Operand& x) { return Op("Shape", {x}); }

Tensor Size(const Operand& x) { return Op("Size", {x}); }

Tensor Size(const Operand& x, int axis) {
  if (const int rank = internal::TypeOf(x.tensor()).rank(); rank >= 0) {
    const absl::Status status = internal::NormalizeAxis(axis, rank).status();
    if (!status.ok()) return internal::Fail(internal::WithContext(status, "Size"));
  }
  const Operand index({axis}, internal::TensorAccess::Location(x));
  return Op("StridedSlice", {Dimensions(x), index, {int64_t{axis} + 1}, {1}}, {{"shrink_axis_mask", int64_t{1}}});
}

Tensor Rank(const Operand& x) { return Op("Rank", {x}); }

Tensor Reshape(const Operand& x, const Operand& shape) { return Op("Reshape", {x, shape}); }

Tensor ExpandDims(const Operand& x, int axis) { return Op("ExpandDims", {x, axis}); }

Tensor Squeeze(const Operand& x) { return Op("Squeeze", {x}); }

Tensor Squeeze(const Operand& x, int axis) {
  return Op("Squeeze", {x}, {{"squeeze_dims", std::vector<int64_t>{axis}}});
}

Tensor EnsureShape(const Operand& x, const Shape& shape) { return Op("EnsureShape", {x}, {{"shape", shape}}); }

}  // namespace loopgrad
