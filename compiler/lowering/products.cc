#include "loopgrad/compiler/lowering/products.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/ops/linalg/product_nodes.h"

namespace loopgrad::internal::native {
namespace {

// A product of up to this many vector operations is unrolled. That takes in two 8 by 8 matrices at four lanes.
constexpr int64_t kMaxUnrolled = 160;
// The same matrices in a gang.
constexpr int64_t kMaxUnrolledInGang = 512;

constexpr int64_t kMinLong = 32;
constexpr int64_t kMinTinyMatrices = 16;
constexpr int64_t kMinDeep = 16;
// Vectors should run along such an axis, however short the others are.
constexpr int64_t kMinVeryLong = 128;
// A larger invariant comes from memory, which sets the pace in any order, and a short loop would not repay its copy.
constexpr int64_t kMaxRepacked = int64_t{1} << 16;

// The rows of a panel that one pass takes. At two cache lines a row they fill the first-level cache. A larger cache
// gets no more than 256, as each element of the result adds them up one after another.
int64_t DepthBlock(const Target& target) { return std::min<int64_t>(target.cache_bytes / 128, 256); }

// The blocks of so much depth may be added one after another in float32.
int64_t Float32Depth(const Target& target) { return DepthBlock(target) * kMaxFloat32Chain / 2; }

struct Extent {
  Dims batch;
  Dim rows;
  Dim depth;
  Dim columns;

  Dims With(Dim height, Dim width) const {
    Dims shape = batch;
    shape.insert(shape.end(), {height, width});
    return shape;
  }
  Dims result() const { return With(rows, columns); }
};

Extent ExtentOf(const Dense& left, const Dense& right) {
  const auto batch = [](const Dense& x) { return Dims(x->shape.begin(), x->shape.end() - 2); };
  return {BroadcastShape(batch(left), batch(right)), left->shape[left->rank() - 2], left->shape.back(),
          right->shape.back()};
}

// The addend comes last, so that a product has one value whatever it is added to.
Dense Plus(Builder& b, const Dense& x, const Dense& addend) {
  return addend ? Map(b, {Opcode::kAdd, x->dtype, 0, /*may_fuse=*/true}, {x, addend}) : x;
}

// With a new axis before the last `back`.
Dense WithAxis(Builder& b, const Dense& x, int back) {
  Dims shape = x->shape;
  shape.insert(shape.end() - back, 1);
  return Reshape(b, x, shape);
}

// Each element is a sum along contiguous memory.
Dense ByDotProducts(Builder& b, const Dense& left, const Dense& right, const Extent& extent) {
  const Dense terms = Map(b, {Opcode::kMul, left->dtype, 0, /*may_fuse=*/true},
                          {WithAxis(b, left, 1), WithAxis(b, TransposeMatrices(b, right), 2)});
  return Reshape(b, Reduce(b, Opcode::kAdd, terms, {terms->rank() - 1}), extent.result());
}

// A sum of columns of `left` times rows of `right`.
Dense ByOuterProducts(Builder& b, const Dense& left, const Dense& right, const Extent& extent) {
  Dense sum = Number(b, ConstantOf(left->dtype, 0));
  for (int64_t k = 0; k < extent.depth.value(); ++k) {
    const Dense column = SliceAlong(b, left, left->rank() - 1, {k, k + 1});
    const Dense row = SliceAlong(b, right, right->rank() - 2, {k, k + 1});
    sum = Map(b, Opcode::kMulAdd, {column, row, sum});
  }
  return sum;
}

// Whether a shallow product's result has a long axis for vectors to run along, without streaming `right` from afar for
// each of a few rows.
bool SuitsOuterProducts(const Builder& b, const Extent& extent, DType dtype) {
  if (!extent.depth.known() || extent.depth.value() > kMaxNarrowSide) return false;
  const bool is_tiny = extent.rows.most() <= kMaxNarrowSide && extent.columns.most() <= kMaxNarrowSide;
  if (is_tiny && ElementCount(extent.batch).typical() >= kMinTinyMatrices) return true;
  const bool has_long_rows = extent.columns.typical() >= kMinLong;
  if (extent.rows.typical() >= kMinLong)
    return has_long_rows || extent.columns.most() <= kMaxNarrowSide || extent.rows.typical() >= kMinVeryLong;
  return has_long_rows &&
         (extent.depth * extent.columns).typical() * static_cast<int64_t>(SizeOf(dtype)) <= b.target().cache_bytes;
}

bool HasFewColumns(const Builder& b, const Extent& extent, DType dtype) {
  const int64_t least_rows = extent.depth.typical() >= kMinVeryLong ? kMaxNarrowSide + 1 : kMinLong;
  return extent.columns.most() <= kMaxNarrowSide && extent.columns.most() < b.lanes(dtype) &&
         extent.depth.typical() >= kMinLong && extent.rows.typical() >= least_rows;
}

// One pass over `left` in the order of its memory, which makes all the few columns of the result.
Dense InOnePass(Builder& b, const Dense& left, const Dense& right, const Extent& extent) {
  const Term& last = FormulaOf(b, left).back();
  const bool lies_by_columns = last.is_plain_load() && last.view.strides[extent.batch.size()] == 1;
  const Dense terms = Map(b, {Opcode::kMul, left->dtype, 0, /*may_fuse=*/true},
                          {WithAxis(b, lies_by_columns ? TransposeMatrices(b, left) : left, 0),
                           WithAxis(b, right, lies_by_columns ? 1 : 2)});
  return Reshape(b, Reduce(b, Opcode::kAdd, terms, {terms->rank() - (lies_by_columns ? 3 : 2)}), extent.result());
}

// Whether a tile would have only a few lanes and rows to keep busy all along the depth.
bool IsNarrowAndDeep(const Extent& extent) {
  const auto is_narrow = [](Dim side) { return side.known() && side.value() <= kMaxNarrowSide; };
  return is_narrow(extent.rows) && is_narrow(extent.columns) && extent.depth.typical() >= kMinDeep;
}

// Each row of the result is a weighted sum of the rows of `right`, with vectors along the depth. Fusion joins the sums,
// also with the work that makes the operands.
Dense ByWeightedSums(Builder& b, const Dense& left, const Dense& right, const Extent& extent) {
  if (extent.columns.value() < extent.rows.value()) {
    const Extent turned = {extent.batch, extent.columns, extent.depth, extent.rows};
    return TransposeMatrices(b, ByWeightedSums(b, TransposeMatrices(b, right), TransposeMatrices(b, left), turned));
  }
  if (extent.rows != 1 && IsComputed(right)) Materialize(b, right);
  std::vector<Dense> rows;
  for (int64_t row = 0; row < extent.rows.value(); ++row) {
    const Dense weights = TransposeMatrices(b, SliceAlong(b, left, left->rank() - 2, {row, row + 1}));
    const Dense terms = Map(b, {Opcode::kMul, left->dtype, 0, /*may_fuse=*/true}, {weights, right});
    rows.push_back(Reduce(b, Opcode::kAdd, terms, {terms->rank() - 2}));
  }
  return Concatenate(b, rows, rows[0]->rank() - 2);
}

// The same scalars. Those that are lanes of a vector are read from a copy of it in memory.
ValueIds ThroughMemory(Builder& b, ValueIds scalars) {
  absl::flat_hash_map<ValueId, StorageId> copies;
  for (ValueId& scalar : scalars) {
    const Operation extract = b[scalar].operation;
    if (extract.code != Opcode::kExtract) continue;
    const ValueId vector = b[scalar].operands[0];
    if (!copies.contains(vector)) {
      const Builder::Outside outside(b, b.HoistedLevel(b.LevelOfValue(vector)));
      const Address copy = b.NewBuffer(extract.dtype, std::bit_ceil<unsigned>(b[vector].lanes));
      b.Emit(Store{copy, vector, /*defines=*/true});
      copies[vector] = copy.storage;
    }
    scalar = b.Load({copies[vector], extract.immediate}, extract.dtype);
  }
  return scalars;
}

// Each row of the result is a sum of rows of `right`, times elements of `left`.
Dense Unrolled(Builder& b, const Dense& left, const Dense& right, const Extent& extent) {
  const int64_t rows = extent.rows.value();
  const int64_t depth = extent.depth.value();
  const int64_t columns = extent.columns.value();
  // Spreading an element over a vector is free from memory, but not from a lane of a register.
  const ValueIds factors = rows > 1 ? ThroughMemory(b, left->scalars) : left->scalars;
  const std::vector<Interval> runs = RowRuns(b, left->dtype, columns);
  // With few sums under way, two chains for each hide the latency.
  const int64_t chains = rows * std::ssize(runs) <= 2 && depth >= 4 ? 2 : 1;
  ValueIds scalars;
  for (int64_t row = 0; row < std::ssize(left->scalars) / depth; ++row) {
    const auto matrix = absl::MakeConstSpan(right->scalars).subspan(row / rows * depth * columns);
    for (const Interval run : runs) {
      ValueIds sums(chains, b.Pack(ValueIds(run.end - run.begin, b.Constant(ConstantOf(left->dtype, 0)))));
      for (int64_t k = 0; k < depth; ++k) {
        const ValueId factor = b.Pack(ValueIds(run.end - run.begin, factors[row * depth + k]));
        const ValueId line = PackRun(b, matrix.subspan(k * columns), run);
        ValueId& sum = sums[k % chains];
        sum = b.Apply(Opcode::kMulAdd, {factor, line, sum});
      }
      b.Unpack(chains == 1 ? sums[0] : b.Apply(Opcode::kAdd, sums), scalars);
    }
  }
  return FromScalars(b, left->dtype, extent.result(), std::move(scalars));
}

// As many sums as the registers hold, beside one row of the panel and one spread element.
void ChooseTile(const Target& target, Product& product) {
  const int lanes = target.lanes(product.dtype);
  const int sums = target.vector_registers * 3 / 4;
  // In vectors. One or two rows need eight sums in all to keep the multipliers busy; more rows get a squarer tile.
  const int64_t rows = product.rows.typical();
  const int64_t widest = rows <= 2 ? 8 / rows : sums / std::min<int64_t>(rows + 1, 6);
  const int64_t all = (product.columns.typical() + lanes - 1) / lanes;
  // A narrow last panel would keep too few sums under way, so a few rows take a result that is a little wider whole.
  const bool is_one_panel = rows <= 2 && product.columns.known() && 2 * all <= 3 * widest;
  const int64_t vectors = is_one_panel ? all : std::min(widest, all);
  product.tile_columns = static_cast<int>(std::min(vectors * lanes, product.columns.most()));
  product.tile_rows = static_cast<int>(std::min({rows, sums / vectors, int64_t{8}}));
}

// Copies the right operand, outside the loops that it does not vary in, so that each panel is contiguous and its rows
// start whole vectors. Columns whose number is known only at run time make one panel.
void PackOnce(Builder& b, Product& product) {
  const Builder::Outside outside(b, b.HoistedLevel(b.LevelOf(product.b.start.storage)));
  const Dim width = product.columns.known() ? product.tile_columns : product.columns;
  const int lanes = b.target().lanes(product.dtype);
  const Dim pitch = width.known() && width.value() > lanes ? product.packed_pitch(lanes) : width;
  const int64_t whole = product.columns.typical() / width.typical();
  const Dim rest = product.columns - whole * width;
  const Dim down = product.b.strides[product.batch.size()];
  const Dim across = product.b.strides.back();
  const Dim panel = product.depth * pitch;
  const Address packed = b.NewBuffer(product.dtype, (rest == 0 ? whole : whole + 1) * panel);
  const auto copy = [&](int64_t first, int64_t count, Dim columns) {
    View from{product.b.start, {across * width, down, across}};
    from.start.offset += first * across * width;
    const View to{{packed.storage, first * panel}, {panel, pitch, 1}};
    EmitKernel(b,
               {{count, product.depth, columns}, {{{Opcode::kLoad, product.dtype}, {}, from}}, {{0, to, first == 0}}});
  };
  copy(0, whole, width);
  if (rest != 0) copy(whole, 1, rest);
  product.panel_stride = product.columns.known() ? panel : product.tile_columns;
  product.b = {packed, Dims(product.batch.size(), 0)};
  product.b.strides.insert(product.b.strides.end(), {pitch, 1});
}

bool IsInvariantMatrix(const Builder& b, const View& view) {
  return std::all_of(view.strides.begin(), view.strides.end() - 2, [](Dim stride) { return stride == 0; }) &&
         b.HoistedLevel(b.LevelOf(view.start.storage)) < b.level();
}

void ArrangePanels(Builder& b, Product& product) {
  const Dim across = product.b.strides.back();
  const int64_t down_bytes =
      std::abs(product.b.strides[product.batch.size()].typical()) * static_cast<int64_t>(SizeOf(product.dtype));
  // A panel whose rows are spread over more than half the cache would crowd out the left operand.
  const int64_t spread_bytes = down_bytes * std::min(product.depth.typical(), DepthBlock(b.target()));
  const bool is_scattered =
      spread_bytes > b.target().cache_bytes / 2 && product.columns.typical() > product.tile_columns;
  product.panel_stride = product.tile_columns * across;
  const bool is_invariant = IsInvariantMatrix(b, product.b);
  // A vector that straddles two cache lines takes two loads, and with few rows the loads set the pace.
  const bool straddles = down_bytes % b.target().vector_bytes != 0 && product.columns.known() &&
                         product.columns.value() > b.target().lanes(product.dtype) &&
                         (product.depth * product.columns).typical() <= kMaxRepacked;
  if ((across == 1 || product.columns == 1) && !is_scattered && !(straddles && is_invariant)) return;
  if (is_invariant && (product.columns.known() || across != 1)) return PackOnce(b, product);
  product.packs = across != 1 || product.rows.typical() > product.tile_rows;
}

Dense Tiled(Builder& b, const View& left, const View& right, const Dense& addend, DType dtype, const Extent& extent) {
  Product product{.dtype = dtype,
                  .batch = extent.batch,
                  .rows = extent.rows,
                  .depth = extent.depth,
                  .columns = extent.columns,
                  .a = left,
                  .b = right};
  ChooseTile(b.target(), product);
  ArrangePanels(b, product);
  const Dims shape = extent.result();
  const int64_t block = DepthBlock(b.target());
  // A second pass over the result is not worth less than half a block.
  if (extent.depth.most() <= block + block / 2) {
    if (addend) product.addend = ViewOf(b, addend);
    product.out = DenseView(b.NewBuffer(dtype, ElementCount(shape)), shape);
    product.defines = true;
    product.depth_block = extent.depth.most();
    b.Emit(product);
    return FromView(b, dtype, shape, product.out);
  }
  const Dense start = addend ? addend : BroadcastTo(b, Number(b, ConstantOf(dtype, 0)), shape);
  product.widens = dtype == kFloat32 && extent.depth.most() >= 2 * Float32Depth(b.target());
  const DType sums = product.widens ? kFloat64 : dtype;
  product.addend = product.out = DenseView(MutableCopy(b, Cast(b, start, sums)), shape);
  product.depth_block = block;
  if (!extent.depth.known()) {
    b.Emit(product);
    return Cast(b, FromView(b, sums, shape, product.out), dtype);
  }
  product.depth = extent.depth.value() / block * block;
  b.Emit(product);
  product.a.start.offset += product.depth * product.a.strides.back();
  product.b.start.offset += product.depth * product.b.strides[extent.batch.size()];
  product.depth = product.depth_block = extent.depth.value() % block;
  if (product.depth != 0) b.Emit(product);
  return FromView(b, dtype, shape, product.out);
}

// An operand at an index may lie apart for each lane, and is gathered only once.
Dense OnLanes(Builder& b, const Dense& left, const Dense& right, const Dense& addend, const Extent& extent) {
  const auto view_of = [&](const Dense& x) {
    const View view = ViewOf(b, x);
    return view.start.indices.empty() ? view : DenseView(MutableCopy(b, x), x->shape);
  };
  const Dims shape = extent.result();
  const Product product{.dtype = left->dtype,
                        .batch = extent.batch,
                        .rows = extent.rows,
                        .depth = extent.depth,
                        .columns = extent.columns,
                        .a = view_of(left),
                        .b = view_of(right),
                        .addend = addend ? std::optional(ViewOf(b, addend)) : std::nullopt,
                        .out = DenseView(b.NewBuffer(left->dtype, ElementCount(shape)), shape),
                        .defines = true};
  b.Emit(product);
  return FromView(b, left->dtype, shape, product.out);
}

// A batch of products over equal stretches of the depth, which are added up as any long sum is.
Dense ByStretches(Builder& b, const Dense& left, const Dense& right, Dense addend, const Extent& extent) {
  const int64_t stretch = Float32Depth(b.target());
  const int64_t count = extent.depth.value() / stretch;
  const int64_t whole = count * stretch;
  const auto along_depth = [&](const Dense& x, Bounds range) { return SliceAlong(b, x, x->rank() - 2, range); };
  const auto stretches = [&](const Dense& x) {
    Dims shape(x->shape.begin(), x->shape.end() - 2);
    shape.insert(shape.end(), {count, stretch, x->shape.back()});
    return Reshape(b, along_depth(x, {0, whole}), shape);
  };
  if (IsComputed(left)) Materialize(b, left);
  const Dense turned = TransposeMatrices(b, left);
  if (whole != extent.depth) {
    const Bounds rest = {whole, extent.depth};
    addend = Multiply(b, TransposeMatrices(b, along_depth(turned, rest)), along_depth(right, rest), addend);
  }
  const Dense products = Multiply(b, TransposeMatrices(b, stretches(turned)), stretches(right), nullptr);
  return Plus(b, Reshape(b, Reduce(b, Opcode::kAdd, products, {products->rank() - 3}), extent.result()), addend);
}

}  // namespace

Dense Multiply(Builder& b, Dense left, Dense right, Dense addend, bool may_fuse) {
  const Extent extent = ExtentOf(left, right);
  const DType dtype = left->dtype;
  if (extent.depth == 1) return Plus(b, Map(b, {Opcode::kMul, dtype, 0, may_fuse}, {left, right}), addend);
  if (extent.rows == 1 && extent.columns == 1) return Plus(b, ByDotProducts(b, left, right, extent), addend);
  if (addend) addend = BroadcastTo(b, addend, extent.result());
  if (!b.is_gang() && IsNarrowAndDeep(extent) && !(left->is_small() && right->is_small()))
    return Plus(b, ByWeightedSums(b, left, right, extent), addend);
  if (extent.columns == 1) {
    // Vectors run along the rows of the result, so a column is computed as a row.
    const auto as_row = [&](const Dense& x) { return x ? TransposeMatrices(b, x) : x; };
    if (IsComputed(left)) Materialize(b, left);
    return Reshape(b, Multiply(b, as_row(right), as_row(left), as_row(addend)), extent.result());
  }
  left = BroadcastTo(b, left, extent.With(extent.rows, extent.depth));
  right = BroadcastTo(b, right, extent.With(extent.depth, extent.columns));
  if (left->is_small() && right->is_small() && b.IsSmall(extent.result()) &&
      std::ssize(left->scalars) * std::ssize(RowRuns(b, dtype, extent.columns.value())) <=
          (b.is_gang() ? kMaxUnrolledInGang : kMaxUnrolled)) {
    return Plus(b, Unrolled(b, left, right, extent), addend);
  }
  if (b.is_gang()) return OnLanes(b, left, right, addend, extent);
  if (SuitsOuterProducts(b, extent, dtype)) return Plus(b, ByOuterProducts(b, left, right, extent), addend);
  if (HasFewColumns(b, extent, dtype)) {
    if (SteadyLevel(b, left) == b.level() || left->size().typical() > kMaxRepacked)
      return Plus(b, InOnePass(b, left, right, extent), addend);
    // As a right operand it is packed once, and its columns then need no sums across a vector.
    const Dense turned = Multiply(b, TransposeMatrices(b, right), TransposeMatrices(b, left), nullptr);
    return Plus(b, TransposeMatrices(b, turned), addend);
  }
  const View panels = ViewOf(b, right);
  if (extent.rows.most() <= 2 && panels.strides[extent.batch.size()] == 1 && !IsInvariantMatrix(b, panels)) {
    return Plus(b, ByDotProducts(b, left, right, extent), addend);
  }
  if (dtype == kFloat32 && extent.depth.known() && extent.depth.value() >= 2 * Float32Depth(b.target())) {
    return ByStretches(b, left, right, addend, extent);
  }
  return Tiled(b, ViewOf(b, left), panels, addend, dtype, extent);
}

}  // namespace loopgrad::internal::native
