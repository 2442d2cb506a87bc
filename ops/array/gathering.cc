#include "loopgrad/ops/array/gathering.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/broadcasting.h"
#include "loopgrad/ops/array/copying.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/long_sums.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/scalar_math.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

absl::Status OutOfRange(int64_t index, int axis, int64_t size) {
  return InvalidArgument("index ", index, " is out of range for axis ", axis, " of size ", size);
}

// The axis that GatherV2 reads along, and the number of leading axes that its two inputs share.
struct GatherAxes {
  int axis;
  int batch;
};

absl::StatusOr<GatherAxes> ResolveGatherAxes(int64_t given, const Attrs& attrs, int rank, int index_rank) {
  LG_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, rank));
  const int64_t batch_dims = attrs.Int("batch_dims");
  const int64_t batch = batch_dims < 0 ? batch_dims + index_rank : batch_dims;
  if (batch < 0 || batch > std::min(axis, index_rank)) {
    return InvalidArgument("batch_dims ", batch_dims, " does not fit axis ", axis, " and indices of rank ", index_rank);
  }
  return GatherAxes{axis, static_cast<int>(batch)};
}

absl::Status GatherShape(ShapeContext& c) {
  const Type& x = c.input(0);
  const Type& indices = c.input(1);
  LG_ASSIGN_OR_RETURN(const std::optional<int64_t> given, SingleInt(c, 2, "the axis"));
  if (x.rank() == 0) return InvalidArgument("cannot index a scalar");
  if (!x.has_rank() || !indices.has_rank()) return c.Output(Type::Any(x.dtype()));
  LG_ASSIGN_OR_RETURN(const GatherAxes axes,
                      ResolveGatherAxes(given.value_or(-1), c.attrs(), x.rank(), indices.rank()));
  if (!given) return c.Output(OfRank(x.dtype(), x.rank() - 1 + indices.rank() - axes.batch));
  Dims dims(x.dims().begin(), x.dims().begin() + axes.axis);
  for (int axis = 0; axis < axes.batch; ++axis) {
    const std::optional<Dim> shared = Merge(dims[axis], indices.dim(axis));
    if (!shared) return InvalidArgument("its inputs differ along the batch axis ", axis);
    dims[axis] = *shared;
  }
  dims.insert(dims.end(), indices.dims().begin() + axes.batch, indices.dims().end());
  dims.insert(dims.end(), x.dims().begin() + axes.axis + 1, x.dims().end());
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

absl::Status GatherKernel(KernelContext& c) {
  const Array& x = c.input(0);
  const Array& indices = c.input(1);
  if (c.output().size() == 0) return absl::OkStatus();
  const auto [axis, batch] = *ResolveGatherAxes(c.input(2).IntAt(0), c.attrs(), x.rank(), indices.rank());
  const int64_t blocks = CountBetween(x, 0, axis);
  const int64_t blocks_per_batch = CountBetween(x, batch, axis);
  const int64_t picks = CountBetween(indices, batch, indices.rank());
  const int64_t run = CountBetween(x, axis + 1, x.rank());
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t first = block / blocks_per_batch * picks;
    for (int64_t i = 0; i < picks; ++i) {
      const int64_t index = indices.IntAt(first + i);
      if (index < 0 || index >= x.dim(axis)) return OutOfRange(index, axis, x.dim(axis));
      CopyRun(x, (block * x.dim(axis) + index) * run, c.output(), (block * picks + i) * run, run);
    }
  }
  return absl::OkStatus();
}

// The indices at which GatherNd would read what GatherV2 does.
Tensor FullIndices(const OpValues& c) {
  const Tensor& indices = c.input(1);
  const std::optional<Sizes> given = c.Ints(2);
  const int rank = c.type(0).rank();
  const int index_rank = c.type(1).rank();
  if (!given && rank != 1) return Tensor(NotKnownYet("its axis"));
  if (c.attrs().Int("batch_dims") == 0 && (rank == 1 || given->front() == 0)) return ExpandDims(indices, -1);
  if (rank < 0 || index_rank < 0) return Tensor(NotKnownYet("the ranks of its inputs"));
  const absl::StatusOr<GatherAxes> axes = ResolveGatherAxes(given ? given->front() : 0, c.attrs(), rank, index_rank);
  if (!axes.ok()) return Tensor(axes.status());
  Tensors grid;
  Tensors coordinates;
  Tensor picks = indices;
  for (int axis = 0; axis < axes->axis; ++axis) {
    grid.push_back(DimOf(c.input(0), axis, indices.dtype()));
    coordinates.push_back(AlongAxis(Iota(grid.back()), axes->axis - axis - 1 + index_rank - axes->batch));
    if (axes->batch > 0 && axis >= axes->batch) picks = ExpandDims(picks, axis);
  }
  for (int axis = axes->batch; axis < index_rank; ++axis) grid.push_back(DimOf(indices, axis, indices.dtype()));
  coordinates.push_back(picks);
  return IndexGrid(coordinates, grid);
}

// The type of what `indices` name in `x`.
absl::StatusOr<Type> IndexedType(const Type& x, const Type& indices, const Attrs& attrs) {
  const std::string& policy = attrs.String("bad_indices_policy");
  if (!policy.empty() && policy != "DEFAULT" && policy != "ERROR") {
    return Unimplemented("the bad_indices_policy ", Quoted(policy), " is not supported");
  }
  if (x.rank() == 0) return InvalidArgument("cannot index a scalar");
  if (indices.rank() == 0) return InvalidArgument("its indices must have a last axis that lists coordinates");
  if (!x.has_rank() || !indices.has_rank() || !indices.dims().back().known()) return Type::Any(x.dtype());
  const int64_t depth = indices.dims().back().value();
  if (depth > x.rank()) return InvalidArgument("has ", depth, " coordinates for ", x.rank(), " axes");
  Dims dims(indices.dims().begin(), indices.dims().end() - 1);
  dims.insert(dims.end(), x.dims().begin() + depth, x.dims().end());
  return Type::Tensor(x.dtype(), std::move(dims));
}

// Calls visit(start in `x`, start in the indexed part, length) for each run of elements that `indices` name.
absl::Status ForEachRun(const Array& x, const Array& indices,
                        absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  const int depth = static_cast<int>(indices.sizes().back());
  const int64_t run = CountBetween(x, depth, x.rank());
  const int64_t count = run == 0 ? 0 : CountBetween(indices, 0, indices.rank() - 1);
  for (int64_t i = 0; i < count; ++i) {
    int64_t position = 0;
    for (int axis = 0; axis < depth; ++axis) {
      const int64_t index = indices.IntAt(i * depth + axis);
      if (index < 0 || index >= x.dim(axis)) return OutOfRange(index, axis, x.dim(axis));
      position = position * x.dim(axis) + index;
    }
    visit(position * run, i * run, run);
  }
  return absl::OkStatus();
}

absl::Status GatherNdShape(ShapeContext& c) { return c.Output(IndexedType(c.input(0), c.input(1), c.attrs())); }

absl::Status GatherNdKernel(KernelContext& c) {
  return ForEachRun(c.input(0), c.input(1), [&](int64_t whole, int64_t part, int64_t length) {
    CopyRun(c.input(0), whole, c.output(), part, length);
  });
}

absl::Status ScatterShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const Type indexed, IndexedType(c.input(0), c.input(1), c.attrs()));
  if (!Merge(indexed, c.input(2))) {
    return InvalidArgument("its updates must have shape ", indexed.shape(), ", but have ", c.input(2).shape());
  }
  return c.Output(c.input(0).WithoutValues());
}

absl::Status ScatterInPlace(KernelContext& c, absl::FunctionRef<void(int64_t, int64_t, int64_t)> update) {
  LG_RETURN_IF_ERROR(c.value(0).array().MakeUnique());
  LG_RETURN_IF_ERROR(ForEachRun(c.input(0), c.input(1), update));
  return c.SetOutput(0, std::move(c.value(0)));
}

absl::Status ScatterUpdateKernel(KernelContext& c) {
  return ScatterInPlace(c, [&](int64_t whole, int64_t part, int64_t length) {
    CopyRun(c.input(2), part, c.value(0).array(), whole, length);
  });
}

constexpr auto kLower = [](auto old, auto update) { return update < old || std::isnan(update) ? update : old; };
constexpr auto kHigher = [](auto old, auto update) { return update > old || std::isnan(update) ? update : old; };

template <typename Combine>
absl::Status ScatterCombined(KernelContext& c, Combine combine) {
  return DispatchNumeric(c.input(0).dtype(), [&]<typename T> {
    return ScatterInPlace(c, [&](int64_t whole, int64_t part, int64_t length) {
      T* target = c.value(0).array().data<T>() + whole;
      const T* updates = c.input(2).data<T>() + part;
      for (int64_t i = 0; i < length; ++i) target[i] = combine(target[i], updates[i]);
    });
  });
}

absl::Status ScatterAddKernel(KernelContext& c) {
  const Array& x = c.input(0);
  const Array& indices = c.input(1);
  const int64_t rows = CountBetween(x, 0, static_cast<int>(indices.sizes().back()));
  if (!IsLongScatter(x.dtype(), CountBetween(indices, 0, indices.rank() - 1), rows)) {
    return ScatterCombined(c, scalar::kPlus);
  }
  LG_ASSIGN_OR_RETURN(Array totals, Array::Allocate(kFloat64, x.sizes()));
  std::ranges::copy(x.flat<float>(), totals.data<double>());
  LG_RETURN_IF_ERROR(ForEachRun(x, indices, [&](int64_t whole, int64_t part, int64_t length) {
    double* target = totals.data<double>() + whole;
    std::transform(target, target + length, c.input(2).data<float>() + part, target, std::plus());
  }));
  LG_ASSIGN_OR_RETURN(Array sums, Array::Allocate(kFloat32, x.sizes()));
  std::ranges::copy(totals.flat<double>(), sums.data<float>());
  return c.SetOutput(0, std::move(sums));
}

// The order of `rank` axes in which the `count` from `first` on come before all others.
Sizes ToFront(int rank, int first, int count) {
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + first, order.begin() + first + count);
  return order;
}

// The axis of a gather that takes whole columns, and so many that a pass over all costs little more.
std::optional<int> AxisOfManyColumns(const OpValues& c) {
  constexpr int64_t kMaxSparseness = 4;
  const Type& x = c.type(0);
  const std::optional<Sizes> given = c.Ints(2);
  if (!given || !x.has_rank() || !c.type(1).is_fixed() || c.attrs().Int("batch_dims") != 0) return std::nullopt;
  const int axis = NormalizeAxis(given->front(), x.rank()).value_or(0);
  const bool takes_many = axis > 0 && IsAtMost(x.dim(axis), kMaxSparseness * c.type(1).element_count());
  return takes_many ? std::optional(axis) : std::nullopt;
}

// Many columns are added up as rows, as each of their elements would otherwise need an index of its own.
void GatherVjp(VjpContext& c) {
  const std::optional<int> axis = AxisOfManyColumns(c);
  if (!axis) return AddGradientAt(c, 0, FullIndices(c), c.cotangent());
  const int rank = c.type(0).rank();
  const int index_rank = c.type(1).rank();
  const auto moved = [](const Tensor& x, const Sizes& order) { return Op("Transpose", {x, IntVector(order)}); };
  const Tensor rows =
      Scatter("TensorScatterAdd", moved(ZerosOf(c.input(0)), ToFront(rank, *axis, 1)), ExpandDims(c.input(1), -1),
              moved(c.cotangent(), ToFront(rank - 1 + index_rank, *axis, index_rank)));
  c.Add(0, moved(rows, ToFront(rank, 1, *axis)));
}

void ScatterAddVjp(VjpContext& c) {
  if (c.wants(2)) c.Add(2, Gather(c.cotangent(), c.input(1)));
  c.Add(0, c.cotangent());
}

// Whether no two indices can be equal.
bool AreDistinct(const Tensor& indices) {
  const Type type = TypeOf(indices);
  if (!type.has_rank()) return false;
  if (std::ranges::all_of(type.dims().first(type.rank() - 1), [](Dim dim) { return dim == 1; })) return true;
  const Array* constant = ConstantOf(indices);
  if (constant == nullptr || constant->size() == 0) return false;
  const Sizes flat = constant->Ints();
  const int64_t depth = constant->sizes().back();
  std::vector<Sizes> rows;
  for (const auto* row = flat.begin(); row != flat.end(); row += depth) rows.emplace_back(row, row + depth);
  std::ranges::sort(rows, std::less());
  return std::ranges::adjacent_find(rows) == rows.end();
}

void ScatterUpdateVjp(VjpContext& c) {
  const Tensor& indices = c.input(1);
  Tensor g = c.cotangent();
  const Tensor written = Gather(g, indices);
  if (c.wants(2) && AreDistinct(indices)) {
    c.Add(2, written);
  } else if (c.wants(2)) {
    // An update that a later one overwrites has no effect. Scattering serial numbers tells which survive, and the
    // cotangent can hold them, as those elements are cleared next.
    const Tensor serials = ReshapeAs(CastTo(Iota(Size(written)), g.dtype()), written);
    g = Scatter("TensorScatterUpdate", g, indices, serials);
    c.Add(2, Op("SelectV2", {Gather(g, indices) == serials, written, 0}));
  }
  if (c.wants(0)) c.Add(0, Scatter("TensorScatterUpdate", g, indices, ZerosOf(written)));
}

// As in TensorFlow, those that tie for the extreme share its gradient evenly.
void ScatterExtremeVjp(VjpContext& c, std::string_view op) {
  const Tensor& indices = c.input(1);
  const DType dtype = c.input(0).dtype();
  const Tensor extreme = Scatter(op, c.input(0), indices, c.input(2));
  const Tensor kept = CastTo(c.input(0) == extreme, dtype);
  const Tensor taken = CastTo(c.input(2) == Gather(extreme, indices), dtype);
  const Tensor share = Over(c.cotangent(), Scatter("TensorScatterAdd", kept, indices, taken));
  if (c.wants(0)) c.Add(0, Times(share, kept));
  if (c.wants(2)) c.Add(2, Times(Gather(share, indices), taken));
}

Tensors ExpandScatterSub(const ExpandContext& c) {
  return {Op("TensorScatterAdd", {c.input(0), c.input(1), -c.input(2)}, c.attrs())};
}

Tensors ExpandScatterNd(const ExpandContext& c) {
  return {Op("TensorScatterAdd", {Zeros(c.input(2), c.input(1).dtype()), c.input(0), c.input(1)}, c.attrs())};
}

Signature ScatterSignature(std::string_view dtypes) {
  return Text("tensor: T, indices: Tindices, updates: T -> output: T; T in ", dtypes,
              ", Tindices in integer, bad_indices_policy: string = ''")
      .c_str();
}

void AddScatterOps(OpTable& table) {
  constexpr uint32_t kInPlace = kMayFail | kSetsOutputs;
  table.Add({.name = "TensorScatterAdd",
             .signature = ScatterSignature("numeric"),
             .traits = kInPlace | kLinear,
             .shape = ScatterShape,
             .kernel = ScatterAddKernel,
             .vjp = ScatterAddVjp});
  table.Add({.name = "TensorScatterUpdate",
             .signature = ScatterSignature("dense"),
             .traits = kInPlace | kLinear | kMovesData,
             .data_inputs = [](int i, int) { return i != 1; },
             .shape = ScatterShape,
             .kernel = ScatterUpdateKernel,
             .vjp = ScatterUpdateVjp});
  table.Add({.name = "TensorScatterMin",
             .signature = ScatterSignature("numeric"),
             .traits = kInPlace,
             .shape = ScatterShape,
             .kernel = [](KernelContext& c) { return ScatterCombined(c, kLower); },
             .vjp = [](VjpContext& c) { ScatterExtremeVjp(c, "TensorScatterMin"); }});
  table.Add({.name = "TensorScatterMax",
             .signature = ScatterSignature("numeric"),
             .traits = kInPlace,
             .shape = ScatterShape,
             .kernel = [](KernelContext& c) { return ScatterCombined(c, kHigher); },
             .vjp = [](VjpContext& c) { ScatterExtremeVjp(c, "TensorScatterMax"); }});
  table.Add({.name = "TensorScatterSub",
             .signature = ScatterSignature("numeric"),
             .traits = kMayFail | kLinear,
             .expand = ExpandScatterSub});
  table.Add({.name = "ScatterNd",
             .signature = "indices: Tindices, updates: T, shape: Tindices -> output: T; T in numeric, "
                          "Tindices in integer, bad_indices_policy: string = ''",
             .traits = kMayFail | kLinear,
             .expand = ExpandScatterNd,
             .vjp = [](VjpContext& c) { c.Add(1, Gather(c.cotangent(), c.input(0))); }});
}

// `operand` as a tensor; numbers take `dtype`.
Tensor AsTensorOf(const Operand& operand, DType dtype) {
  const Tensor tensor = TensorAccess::Materialize(operand, dtype);
  return tensor.ok() ? tensor : Fail(tensor.status());
}

Tensor ScatterRow(std::string_view op, const Operand& x, const Operand& index, const Operand& row) {
  const Tensor whole = x.tensor();
  Tensor update = AsTensorOf(row, whole.dtype());
  const Type type = TypeOf(whole);
  const bool fits = type.rank() > 0 && TypeOf(update).rank() >= 0 &&
                    std::ranges::equal(type.dims().subspan(1), TypeOf(update).dims(), &Dim::SameAs);
  if (!fits) update = BroadcastTo({update, TensorAccess::Location(row)}, ElementsFrom(Dimensions(x), IntScalar(1)));
  return Op(op, {x, Reshape(index, {1, 1}), ExpandDims(update, 0)});
}

}  // namespace

void AddGatheringOps(OpTable& table) {
  constexpr uint32_t kTraits = kMovesData | kLinear | kMayFail;
  table.Add({.name = "GatherV2",
             .signature = "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams; Tindices in integer, "
                          "Taxis in integer, batch_dims: int = 0",
             .traits = kTraits,
             .shape = GatherShape,
             .kernel = GatherKernel,
             .vjp = GatherVjp});
  table.Add({.name = "Gather",
             .signature = "params: Tparams, indices: Tindices -> output: Tparams; Tindices in integer, "
                          "validate_indices: bool = true",
             .traits = kLinear | kMayFail,
             .expand = [](const ExpandContext& c) { return Tensors{Take(c.input(0), c.input(1))}; },
             .vjp = [](VjpContext& c) { AddGradientAt(c, 0, ExpandDims(c.input(1), -1), c.cotangent()); }});
  table.Add({.name = "GatherNd",
             .signature = "params: Tparams, indices: Tindices -> output: Tparams; Tindices in integer, "
                          "bad_indices_policy: string = ''",
             .traits = kTraits,
             .shape = GatherNdShape,
             .kernel = GatherNdKernel,
             .vjp = [](VjpContext& c) { AddGradientAt(c, 0, c.input(1), c.cotangent()); }});
  AddScatterOps(table);
}

}  // namespace internal

using internal::AsTensorOf;

Tensor Take(const Operand& x, const Operand& indices, int axis) { return internal::Op("GatherV2", {x, indices, axis}); }

Tensor Gather(const Operand& x, const Operand& indices) { return internal::Op("GatherNd", {x, indices}); }

Tensor ScatterSet(const Operand& x, const Operand& indices, const Operand& updates) {
  return internal::Scatter("TensorScatterUpdate", x, indices.tensor(), AsTensorOf(updates, x.tensor().dtype()));
}

Tensor ScatterAdd(const Operand& x, const Operand& indices, const Operand& updates) {
  return internal::Scatter("TensorScatterAdd", x, indices.tensor(), AsTensorOf(updates, x.tensor().dtype()));
}

Tensor SetRow(const Operand& x, const Operand& index, const Operand& row) {
  return internal::ScatterRow("TensorScatterUpdate", x, index, row);
}

Tensor AddToRow(const Operand& x, const Operand& index, const Operand& row) {
  return internal::ScatterRow("TensorScatterAdd", x, index, row);
}

}  // namespace loopgrad
