#include "loopgrad/ops/array/diagonals.h"

#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// Masks and indices for matrices of up to this many elements become constants.
constexpr int64_t kMaxTabulated = 1024;

// What is known of an integer scalar.
Dim Peek(const Tensor& scalar) {
  const Type type = TypeOf(scalar);
  return type.values() ? type.values()->front() : Dim();
}

// The sizes of a matrix, as int32 scalars.
struct Extent {
  static Extent Of(const Tensor& a) { return {DimOf(a, -2), DimOf(a, -1)}; }

  // The number of the diagonal that each element lies on.
  Tensor DiagonalNumbers() const { return Iota(columns) - AlongAxis(Iota(rows), 1); }

  // `make` of this extent: a constant if it is static and small. Then `make` may use no other tensor of a graph.
  Tensor Tabulate(absl::FunctionRef<Tensor(const Extent&)> make) const {
    const Dim height = Peek(rows);
    const Dim width = Peek(columns);
    if (!height.known() || !width.known() || (height * width).value() > kMaxTabulated) return make(*this);
    const Context eager(nullptr);
    return make({IntScalar(height.value()), IntScalar(width.value())});
  }

  Tensor rows;
  Tensor columns;
};

// Diagonals `low` to `high`. They are packed highest first into rows as long as the longest; one alone is a vector.
struct Band {
  int64_t count() const { return high - low + 1; }

  // The length of the longest.
  Tensor Length(const Extent& extent) const {
    if (low == 0 && high == 0 && Peek(extent.rows).SameAs(Peek(extent.columns))) return extent.rows;
    return Minimum(extent.rows + std::min<int64_t>(high, 0), extent.columns - std::max<int64_t>(low, 0));
  }

  // The padding before the packed row of each of `diagonals`.
  Tensor Indent(const Extent& extent, const Tensor& diagonals) const {
    const Tensor own = Minimum(extent.rows + Minimum(diagonals, 0), extent.columns - Maximum(diagonals, 0));
    return Where((diagonals > 0 && right_above) || (diagonals < 0 && right_below), Length(extent) - own, 0);
  }

  // Whether each element of a matrix is in the band.
  Tensor Mask(const Extent& extent) const {
    const Tensor diagonals = extent.DiagonalNumbers();
    return low == high ? diagonals == low : diagonals >= low && diagonals <= high;
  }

  // For each element of a matrix, its index in the packed band; 0 for those outside.
  Tensor PackedIndices(const Extent& extent) const {
    const Tensor diagonals = extent.DiagonalNumbers();
    const Tensor along = Minimum(AlongAxis(Iota(extent.rows), 1), Iota(extent.columns));
    return Where(Mask(extent), (high - diagonals) * Length(extent) + Indent(extent, diagonals) + along, 0);
  }

  // For each element of the packed band, its index in a flattened matrix; -1 for padding.
  Tensor MatrixIndices(const Extent& extent) const {
    const Tensor diagonals = AlongAxis(high - Iota(IntScalar(count())), 1);
    const Tensor along = Iota(Length(extent)) - Indent(extent, diagonals);
    const Tensor row = along - Minimum(diagonals, 0);
    const Tensor column = row + diagonals;
    return Where(along >= 0 && row < extent.rows && column < extent.columns, row * extent.columns + column, -1);
  }

  int64_t low = 0;
  int64_t high = 0;
  // Whether the shorter diagonals above and below the main one end where their rows end.
  bool right_above = false;
  bool right_below = false;
};

// The band that input `k` names. Only the V3 ops say how it is aligned.
absl::StatusOr<Band> BandOf(const ExpandContext& c, int k, std::string_view align) {
  if (align != "LEFT_LEFT" && align != "LEFT_RIGHT" && align != "RIGHT_LEFT" && align != "RIGHT_RIGHT") {
    return InvalidArgument("align must be LEFT_LEFT, LEFT_RIGHT, RIGHT_LEFT or RIGHT_RIGHT, but is ", Quoted(align));
  }
  const std::optional<Sizes> range = c.Ints(k);
  if (!range) return NotKnownYet("the diagonals k");
  if (c.type(k).rank() > 1 || range->empty() || range->size() > 2 || range->front() > range->back()) {
    return InvalidArgument("k must be one diagonal, or the lowest and the highest, but is ", ToString(*range));
  }
  return Band{range->front(), range->back(), align.starts_with("RIGHT"), align.ends_with("RIGHT")};
}

absl::Status CheckInside(const Band& band, const MatrixType& a) {
  const bool too_low = band.low < 0 && a.rows.known() && -band.low >= a.rows.value();
  const bool too_high = band.high > 0 && a.columns.known() && band.high >= a.columns.value();
  if (!too_low && !too_high) return absl::OkStatus();
  return InvalidArgument("a matrix of ", a.rows, " by ", a.columns, " has no diagonal ",
                         too_low ? band.low : band.high);
}

// The batch in `packed`, which must have the form of `band`.
absl::StatusOr<Type> PackedBatch(const Band& band, const Type& packed) {
  if (!packed.has_rank()) return Type::Any(packed.dtype());
  const int batch_rank = packed.rank() - (band.count() == 1 ? 1 : 2);
  if (batch_rank < 0 || (band.count() > 1 && packed.dim(batch_rank).Contradicts(band.count()))) {
    return InvalidArgument("the shape ", packed.shape(), " does not hold ", band.count(), " diagonal(s)");
  }
  return Type::Tensor(packed.dtype(), Dims(packed.dims().begin(), packed.dims().begin() + batch_rank));
}

// `x` with its last two axes as one.
Tensor FlattenMatrices(const Tensor& x) {
  const Tensor area = PackInts({DimOf(x, -2) * DimOf(x, -1)});
  if (TypeOf(x).rank() == 2) return Op("Reshape", {x, area});
  const Tensor batch = Op("StridedSlice", {ShapeOf(x), {0}, {-2}, {1}});
  return Op("Reshape", {x, Op("ConcatV2", {batch, area, 0})});
}

// A tensor that broadcasts to the matrices, and has each element of `packed` in its place.
Tensor Unpacked(const Band& band, const Extent& extent, const Tensor& packed) {
  const Dim length = Peek(DimOf(packed, -1));
  // A row is best, as its gradient is then a sum of whole vectors.
  if (band.count() == 1 && band.low <= 0 && length.SameAs(Peek(extent.columns))) return Op("ExpandDims", {packed, -2});
  if (band.count() == 1 && band.low >= 0 && length.SameAs(Peek(extent.rows))) return Op("ExpandDims", {packed, -1});
  const Tensor flat = band.count() == 1 ? packed : FlattenMatrices(packed);
  // There is nothing to gather from an empty diagonal, but the result still needs its batch axes.
  if (length == 0) return Op("ExpandDims", {Cast(Any(Cast(flat, kBool), -1, {.keep_dims = true}), flat.dtype()), -1});
  return Op("GatherV2", {flat, extent.Tabulate([&](const Extent& e) { return band.PackedIndices(e); }), -1});
}

Tensor Overlay(const Band& band, const Extent& extent, const Tensor& packed, const Operand& background) {
  const Tensor mask = extent.Tabulate([&](const Extent& e) { return band.Mask(e); });
  return Where(mask, Unpacked(band, extent, packed), background);
}

// The matrix for diagonals as long as `length`. A size of -1 asks for the least that holds them, and two for a square.
absl::StatusOr<Extent> ExtentFor(const Band& band, const Tensor& length, const Tensor& rows, const Tensor& columns) {
  const bool square = Peek(rows) == -1 && Peek(columns) == -1;
  if (square && band.low <= 0 && band.high >= 0) return Extent{length, length};
  const Extent least{length - std::min<int64_t>(band.high, 0), length + std::max<int64_t>(band.low, 0)};
  const Tensor side = Maximum(least.rows, least.columns);
  Extent extent{Where(rows == -1, Where(columns == -1, side, least.rows), rows),
                Where(columns == -1, Where(rows == -1, side, least.columns), columns)};
  if (Peek(band.Length(extent)).Contradicts(Peek(length))) {
    return InvalidArgument("diagonals of length ", Peek(length), " do not fit a matrix of ", Peek(extent.rows), " by ",
                           Peek(extent.columns));
  }
  return extent;
}

absl::StatusOr<Tensor> MakeMatrix(const ExpandContext& c, const Band& band) {
  const Tensor& packed = c.input(0);
  LG_RETURN_IF_ERROR(PackedBatch(band, c.type(0)).status());
  const Tensor length = DimOf(packed, -1);
  if (c.input_count() == 1) return Overlay(band, {length, length}, packed, 0);
  LG_RETURN_IF_ERROR(CheckRank(c.type(2), 0, "num_rows"));
  LG_RETURN_IF_ERROR(CheckRank(c.type(3), 0, "num_cols"));
  LG_RETURN_IF_ERROR(CheckRank(c.type(4), 0, "padding_value"));
  LG_ASSIGN_OR_RETURN(const Extent extent, ExtentFor(band, length, c.input(2), c.input(3)));
  return Overlay(band, extent, packed, c.input(4));
}

absl::StatusOr<Tensor> SetBand(const ExpandContext& c, const Band& band) {
  LG_ASSIGN_OR_RETURN(const MatrixType a, MatrixType::Of(c.type(0)));
  LG_RETURN_IF_ERROR(CheckInside(band, a));
  LG_ASSIGN_OR_RETURN(const Type batch, PackedBatch(band, c.type(1)));
  const Extent extent = Extent::Of(c.input(0));
  if (!Merge(batch, a.batch) || Peek(band.Length(extent)).Contradicts(Peek(DimOf(c.input(1), -1)))) {
    return InvalidArgument("diagonals of shape ", c.type(1).shape(), " do not fit matrices of shape ",
                           c.type(0).shape());
  }
  return ReshapeAs(Overlay(band, extent, c.input(1), c.input(0)), c.input(0));
}

// In a flattened matrix, one diagonal is a strided slice.
Tensor SliceDiagonal(const Band& band, const Extent& extent, const Tensor& flat) {
  const Tensor first = band.low >= 0 ? IntScalar(band.low) : extent.columns * -band.low;
  const Tensor stride = extent.columns + 1;
  const Tensor zero = IntScalar(0);
  return Op("StridedSlice",
            {flat, PackInts({zero, first}), PackInts({zero, first + band.Length(extent) * stride}),
             PackInts({IntScalar(1), stride})},
            {{"ellipsis_mask", int64_t{1}}});
}

absl::StatusOr<Tensor> GetBand(const ExpandContext& c, const Band& band) {
  LG_ASSIGN_OR_RETURN(const MatrixType a, MatrixType::Of(c.type(0)));
  LG_RETURN_IF_ERROR(CheckInside(band, a));
  const Extent extent = Extent::Of(c.input(0));
  const Tensor flat = FlattenMatrices(c.input(0));
  if (band.count() == 1) return SliceDiagonal(band, extent, flat);
  LG_RETURN_IF_ERROR(CheckRank(c.type(2), 0, "padding_value"));
  const Tensor indices = extent.Tabulate([&](const Extent& e) { return band.MatrixIndices(e); });
  return Where(indices >= 0, Op("GatherV2", {flat, Maximum(indices, 0), -1}), c.input(2));
}

// Adds the three versions of an op. The first knows only the main diagonal; the others take `k` as that input.
void AddVersions(OpTable& table, const char* name, const char* inputs, const char* later_inputs, const char* output,
                 int k, absl::StatusOr<Tensor> (*expand)(const ExpandContext&, const Band&)) {
  for (int version = 1; version <= 3; ++version) {
    const std::string signature = Text(inputs, version > 1 ? later_inputs : "", " -> ", output, ": T",
                                       version == 3 ? "; align: string = RIGHT_LEFT" : "");
    table.Add({.name = version == 1 ? name : Text(name, "V", version),
               .signature = signature.c_str(),
               .traits = kLinear,
               .expand = [=](const ExpandContext& c) {
                 const absl::StatusOr<Band> band =
                     version == 1 ? Band() : BandOf(c, k, version == 2 ? "LEFT_LEFT" : c.attrs().String("align"));
                 const absl::StatusOr<Tensor> result = band.ok() ? expand(c, *band) : band.status();
                 return Tensors{result.ok() ? *result : Tensor(result.status())};
               }});
  }
}

absl::Status BandPartShape(ShapeContext& c) {
  LG_RETURN_IF_ERROR(MatrixType::Of(c.input(0)).status());
  LG_RETURN_IF_ERROR(CheckRank(c.input(1), 0, "num_lower"));
  LG_RETURN_IF_ERROR(CheckRank(c.input(2), 0, "num_upper"));
  return c.Output(c.input(0).WithoutValues());
}

// A negative count keeps the whole triangle.
Tensor BandPartMask(const Extent& extent, const Tensor& below, const Tensor& above) {
  const Tensor diagonals = CastTo(extent.DiagonalNumbers(), below.dtype());
  return (below < 0 || -diagonals <= below) && (above < 0 || diagonals <= above);
}

Tensors ExpandBandPart(const ExpandContext& c) {
  const Extent extent = Extent::Of(c.input(0));
  const Dim below = Peek(c.input(1));
  const Dim above = Peek(c.input(2));
  if (!below.known() || !above.known()) return {Where(BandPartMask(extent, c.input(1), c.input(2)), c.input(0), 0)};
  const Tensor mask = extent.Tabulate([&](const Extent& e) {
    return BandPartMask(e, IntScalar(below.value(), kInt64), IntScalar(above.value(), kInt64));
  });
  return {Where(mask, c.input(0), 0)};
}

// Diag and DiagPart pair each axis with one in the second half of the shape, rather than batching.
Tensors ExpandTensorDiag(const ExpandContext& c) {
  if (c.type(0).rank() == 0) return {Tensor(InvalidArgument("its input must not be a scalar"))};
  if (c.type(0).rank() == 1) return {Diag(c.input(0))};
  const Tensor shape = ShapeOf(c.input(0));
  return {Op("Reshape", {Diag(Op("Reshape", {c.input(0), {-1}})), Op("ConcatV2", {shape, shape, 0})})};
}

Tensors ExpandTensorDiagPart(const ExpandContext& c) {
  const Type x = c.type(0);
  if (!x.has_rank()) return {Tensor(NotKnownYet("the rank of its input"))};
  const int half = x.rank() / 2;
  if (half == 0 || !std::ranges::equal(x.dims().first(half), x.dims().subspan(half), std::not_fn(&Dim::Contradicts))) {
    return {Tensor(InvalidArgument("the two halves of the shape ", x.shape(), " must be equal and not empty"))};
  }
  const Tensor shape = Op("StridedSlice", {ShapeOf(c.input(0)), {0}, {half}, {1}});
  const Tensor order = Prod(shape, 0);
  return {Op("Reshape", {Diagonal(Op("Reshape", {c.input(0), PackInts({order, order})})), shape})};
}

// `a` with zeros outside the triangle that ends at diagonal `k`.
Tensor Triangle(const Operand& a, int k, bool lower) {
  if (k == 0) return Op("MatrixBandPart", {a, lower ? -1 : 0, lower ? 0 : -1});
  const Tensor mask = Extent::Of(a.tensor()).Tabulate([&](const Extent& e) {
    return lower ? e.DiagonalNumbers() <= k : e.DiagonalNumbers() >= k;
  });
  return Where(mask, a, 0);
}

}  // namespace

void AddDiagonalOps(OpTable& table) {
  AddVersions(table, "MatrixDiag", "diagonal: T", ", k: int32, num_rows: int32, num_cols: int32, padding_value: T",
              "output", 1, MakeMatrix);
  AddVersions(table, "MatrixDiagPart", "input: T", ", k: int32, padding_value: T", "diagonal", 1, GetBand);
  AddVersions(table, "MatrixSetDiag", "input: T, diagonal: T", ", k: int32", "output", 2, SetBand);
  table.Add({.name = "MatrixBandPart",
             .signature = "input: T, num_lower: Tindex, num_upper: Tindex -> band: T; Tindex in integer",
             .traits = kLinear,
             .shape = BandPartShape,
             .expand = ExpandBandPart,
             .vjp = [](VjpContext& c) { c.Add(0, Op("MatrixBandPart", {c.cotangent(), c.input(1), c.input(2)})); }});
  table.Add({.name = "Diag",
             .signature = "diagonal: T -> output: T; T in numeric",
             .traits = kLinear,
             .expand = ExpandTensorDiag});
  table.Add({.name = "DiagPart",
             .signature = "input: T -> diagonal: T; T in numeric",
             .traits = kLinear,
             .expand = ExpandTensorDiagPart});
}

}  // namespace internal

using internal::Op;

Tensor Eye(const Operand& n, DType dtype) {
  return Diag(Op("Fill", {Op("Pack", {n}), internal::EagerTensor(internal::Array::Scalar(dtype, 1))}));
}

Tensor Diag(const Operand& values, int k) { return Op("MatrixDiagV3", {values, k, -1, -1, 0}); }

Tensor Diagonal(const Operand& a, int k) { return Op("MatrixDiagPartV3", {a, k, 0}); }

Tensor SetDiagonal(const Operand& a, const Operand& values, int k) { return Op("MatrixSetDiagV3", {a, values, k}); }

Tensor Trace(const Operand& a) { return Sum(Diagonal(a), -1); }

Tensor Tril(const Operand& a, int k) { return internal::Triangle(a, k, /*lower=*/true); }

Tensor Triu(const Operand& a, int k) { return internal::Triangle(a, k, /*lower=*/false); }

}  // namespace loopgrad
