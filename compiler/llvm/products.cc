// A product is computed in tiles that stay in registers. One panel of the right operand stays in the first-level
// cache while the tiles of a block of rows pass over it.

#include <algorithm>
#include <bit>

#include "loopgrad/compiler/llvm/loop_nests.h"
#include "loopgrad/compiler/llvm/operations.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

// With at most 8 rows to a tile and 384 of depth, a block of the left operand is under a megabyte, so that it can stay
// in a core's outer caches from one panel to the next.
constexpr int64_t kTilesPerBlock = 32;
// So many sums must be under way to keep two multipliers busy, if each takes four cycles.
constexpr int kSumsInFlight = 8;
// A larger square would not fit in the registers while it is transposed.
constexpr int kMaxSquareSide = 8;

enum Operand : uint8_t { kLeft, kRight, kOut, kAddend };

int64_t Pieces(int64_t total, int size) { return (total + size - 1) / size; }

DType DTypeOf(const Product& product, int operand) {
  return product.widens && operand >= kOut ? kFloat64 : product.dtype;
}

// What the tiles of one panel take of the right operand.
struct Panel {
  Value* depth;
  int width;
  // Unless it is null, the panel is one vector, of which only these lanes exist.
  Value* mask = nullptr;
};

class ProductEmitter {
 public:
  // `packed` is this part's room for a panel, if the product packs.
  ProductEmitter(Emitter& e, const Product& product, Value* packed, Value* part)
      : e_(e), p_(product), packed_(packed), part_(part), lanes_(e.target().lanes(product.dtype)) {
    shared_ = ChooseSharedLoop();
  }

  void EmitBatch(Values matrices, size_t axis = 0) {
    if (axis == p_.batch.size()) return EmitMatrix(matrices);
    const auto [begin, end] = Range(axis, p_.batch[axis], 1);
    e_.For(begin, end, 1, [&](Value* index) {
      for (int k = 0; k < std::ssize(matrices); ++k) matrices[k] = Move(k, matrices[k], index, ViewOf(k).strides[axis]);
      EmitBatch(matrices, axis + 1);
    });
  }

 private:
  // Parts share out the batch if they can, else the panels, so that each packs its own, else the rows.
  size_t ChooseSharedLoop() const {
    const auto is_even = [&](int64_t count) { return count % p_.parts == 0 || count >= int64_t{8} * p_.parts; };
    for (size_t axis = 0; axis < p_.batch.size(); ++axis) {
      if (is_even(p_.batch[axis].typical())) return axis;
    }
    const int64_t panels = Pieces(p_.columns.typical(), p_.tile_columns);
    const bool by_rows = Pieces(p_.rows.typical(), p_.tile_rows) >= panels &&
                         (!is_even(panels) || p_.rows.typical() > 2 * p_.columns.typical());
    return by_rows ? tile_loop() : panel_loop();
  }

  // Loops are numbered after those over the batch's axes.
  size_t panel_loop() const { return p_.batch.size(); }
  size_t tile_loop() const { return p_.batch.size() + 1; }

  const View& ViewOf(int operand) const {
    return operand == kLeft ? p_.a : operand == kRight ? p_.b : operand == kOut ? p_.out : *p_.addend;
  }
  Dim Down(int operand) const { return ViewOf(operand).strides[p_.batch.size()]; }
  Dim Across(int operand) const { return ViewOf(operand).strides.back(); }
  Value* Move(int operand, Value* pointer, Value* index, Dim stride) {
    return e_.Offset(pointer, DTypeOf(p_, operand), e_.Plus(e_.Int(0), index, stride));
  }

  // This part's share of a loop over `total` things, in pieces of `size`.
  std::pair<Value*, Value*> Range(size_t loop, Dim total, int size) {
    Value* count = e_.CreateUDiv(e_.Int(total + (size - 1)), e_.Int(size));
    if (loop != shared_) return {e_.Int(0), count};
    return {e_.PartStart(part_, p_.parts, count), e_.PartStart(e_.Plus(part_, e_.Int(1)), p_.parts, count)};
  }

  // Piece `index` of `total` things is whole, or else it is the last, and has the things that are left.
  void WholeOrLast(Value* index, int size, Dim total, absl::FunctionRef<void()> whole,
                   absl::FunctionRef<void(Value* left)> last) {
    if (ExactQuotient(total, size).is_fixed()) return whole();
    e_.IfElse(e_.CreateICmpSLT(index, e_.CreateUDiv(e_.Int(total), e_.Int(size))), whole,
              [&] { last(e_.CreateURem(e_.Int(total), e_.Int(size))); });
  }

  void EmitMatrix(const Values& matrices) {
    const auto panels = Range(panel_loop(), p_.columns, p_.tile_columns);
    const auto tiles = Range(tile_loop(), p_.rows, p_.tile_rows);
    const auto emit_block = [&](Value* first_tile, Value* end_tile) {
      e_.For(e_.Int(0), e_.Int(p_.depth), p_.depth_block, [&](Value* k) {
        Value* depth = e_.Int(p_.depth_block);
        if (!p_.depth.known()) depth = e_.Least(depth, e_.CreateSub(e_.Int(p_.depth), k));
        e_.For(panels.first, panels.second, 1, [&](Value* panel) {
          Values corners = {Move(kLeft, matrices[kLeft], k, Across(kLeft)),
                            Move(kRight, Move(kRight, matrices[kRight], k, Down(kRight)), panel, p_.panel_stride)};
          for (int o = kOut; o < std::ssize(matrices); ++o)
            corners.push_back(Move(o, matrices[o], panel, p_.tile_columns * Across(o)));
          WholeOrLast(
              panel, p_.tile_columns, p_.columns,
              [&] { EmitPanel(corners, {depth, p_.tile_columns}, first_tile, end_tile); },
              [&](Value* width) { EmitLastPanel(corners, depth, width, first_tile, end_tile); });
        });
      });
    };
    if (Pieces(p_.rows.most(), p_.tile_rows) <= kTilesPerBlock) return emit_block(tiles.first, tiles.second);
    e_.For(tiles.first, tiles.second, kTilesPerBlock,
           [&](Value* first) { emit_block(first, e_.Least(e_.Plus(first, e_.Int(kTilesPerBlock)), tiles.second)); });
  }

  // One whose width is known only at run time goes vector by vector.
  void EmitLastPanel(const Values& corners, Value* depth, Value* width, Value* first_tile, Value* end_tile) {
    if (p_.columns.known()) {
      return EmitPanel(corners, {depth, static_cast<int>(p_.columns.value() % p_.tile_columns)}, first_tile, end_tile);
    }
    e_.For(e_.Int(0), width, lanes_, [&](Value* column) {
      Values own = corners;
      for (int o = kRight; o < std::ssize(own); ++o) own[o] = Move(o, own[o], column, Across(o));
      EmitPanel(own, {depth, lanes_, e_.LanesBetween(column, e_.Int(0), width, p_.columns, lanes_)}, first_tile,
                end_tile);
    });
  }

  void EmitPanel(Values corners, const Panel& panel, Value* first_tile, Value* end_tile) {
    if (p_.packs) corners[kRight] = Packed(corners[kRight], panel);
    const auto emit_from = [&](Value* row, int height) {
      Values own = corners;
      for (int o = 0; o < std::ssize(own); ++o) own[o] = o == kRight ? own[o] : Move(o, own[o], row, Down(o));
      EmitTile(own, height, panel);
    };
    e_.For(first_tile, end_tile, 1, [&](Value* tile) {
      Value* row = e_.Plus(e_.Int(0), tile, p_.tile_rows);
      const auto emit_last = [&](Value* left) {
        if (p_.rows.known()) return emit_from(row, static_cast<int>(p_.rows.value() % p_.tile_rows));
        // A tile for each bit of their number.
        for (int height = 1; height < p_.tile_rows; height *= 2) {
          e_.IfElse(
              e_.CreateIsNotNull(e_.CreateAnd(left, height)),
              [&] { emit_from(e_.Plus(row, e_.CreateAnd(left, height - 1)), height); }, [] {});
        }
      };
      WholeOrLast(tile, p_.tile_rows, p_.rows, [&] { emit_from(row, p_.tile_rows); }, emit_last);
    });
  }

  // The vector at `column` of a row of the panel's width, whose elements lie `stride` apart.
  Value* Read(Value* row, DType dtype, int column, const Panel& panel, Dim stride) {
    const int lanes = std::min(lanes_, panel.width - column);
    Value* start = e_.Offset(row, dtype, column * stride);
    if (stride == 0) return e_.Spread(e_.Load(start, dtype), lanes);
    if (panel.mask != nullptr) return e_.LoadWhere(panel.mask, start, dtype, stride);
    if (stride == 1) return e_.Load(start, dtype, lanes);
    Values scalars;
    for (int lane = 0; lane < lanes; ++lane) scalars.push_back(e_.Load(e_.Offset(start, dtype, lane * stride), dtype));
    return e_.Pack(scalars);
  }

  // The same for a contiguous row, in a whole register. Loading an odd number of lanes would take several instructions.
  Value* ReadWide(Value* row, int column, const Panel& panel) {
    const int lanes = WideLanes(column, panel);
    if (column + lanes <= panel.width) return Read(row, p_.dtype, column, panel, 1);
    return e_.LoadFirst(e_.Offset(row, p_.dtype, column), p_.dtype, panel.width - column, lanes);
  }

  int WideLanes(int column, const Panel& panel) const {
    const int lanes = std::min(lanes_, panel.width - column);
    return e_.target().has_masks ? static_cast<int>(std::bit_ceil<unsigned>(lanes)) : lanes;
  }

  // Packs `depth` rows from row `k` of a panel whose columns are contiguous, square by square.
  void PackSquares(Value* corner, const Panel& panel, Value* k, int depth) {
    const int side = SquareSide();
    for (int column = 0; column < panel.width; column += side) {
      Values lines(side, llvm::PoisonValue::get(e_.TypeOf(p_.dtype, side)));
      for (int j = column; j < std::min(column + side, panel.width); ++j)
        lines[j - column] =
            e_.LoadFirst(e_.Offset(Move(kRight, corner, k, 1), p_.dtype, j * Across(kRight)), p_.dtype, depth, side);
      lines = e_.Transposed(lines);
      for (int i = 0; i < depth; ++i)
        e_.Store(e_.Offset(Move(kRight, packed_, k, Pitch()), p_.dtype, i * Pitch() + column), lines[i]);
    }
  }

  int SquareSide() const { return std::min(lanes_, kMaxSquareSide); }
  int Pitch() const { return p_.packed_pitch(lanes_); }

  Value* Packed(Value* corner, const Panel& panel) {
    if (Down(kRight) == 1 && p_.depth.known() && panel.mask == nullptr) {
      const int rest = static_cast<int>(p_.depth_block % SquareSide());
      e_.For(e_.Int(0), e_.Int(p_.depth_block - rest), SquareSide(),
             [&](Value* k) { PackSquares(corner, panel, k, SquareSide()); });
      if (rest > 0) PackSquares(corner, panel, e_.Int(p_.depth_block - rest), rest);
      return packed_;
    }
    e_.For(e_.Int(0), panel.depth, 1, [&](Value* k) {
      Value* from = Move(kRight, corner, k, Down(kRight));
      Value* to = Move(kRight, packed_, k, Pitch());
      if (Across(kRight) != 1 && panel.mask == nullptr) {
        return e_.For(e_.Int(0), e_.Int(panel.width), 1, [&](Value* j) {
          e_.Store(Move(kRight, to, j, 1), e_.Load(Move(kRight, from, j, Across(kRight)), p_.dtype));
        });
      }
      for (int j = 0; j < panel.width; j += lanes_)
        e_.Store(e_.Offset(to, p_.dtype, j), Read(from, p_.dtype, j, panel, Across(kRight)));
    });
    return packed_;
  }

  void EmitTile(const Values& corners, int height, const Panel& panel) {
    const int vectors = static_cast<int>(Pieces(panel.width, lanes_));
    const int count = height * vectors;
    // A small tile has too few sums, so each is split into chains that take turns along the depth.
    const int chains =
        static_cast<int>(std::clamp<int64_t>(kSumsInFlight / count, 1, std::min<int64_t>(p_.depth_block, 4)));
    const int unroll = count >= 2 * kSumsInFlight ? 1 : std::max(chains, 2);
    Values sums;
    for (int i = 0; i < chains * count; ++i)
      sums.push_back(e_.Number(ConstantOf(p_.dtype, 0), WideLanes(i % vectors * lanes_, panel)));
    const Dim down = p_.packs ? Pitch() : Down(kRight);
    const auto step = [&](Value* k, int64_t steps) {
      Value* left = Move(kLeft, corners[kLeft], k, Across(kLeft));
      Value* right = Move(kRight, corners[kRight], k, down);
      for (int u = 0; u < steps; ++u) {
        Values line;
        for (int j = 0; j < panel.width; j += lanes_)
          line.push_back(ReadWide(e_.Offset(right, p_.dtype, u * down), j, panel));
        for (int i = 0; i < height; ++i) {
          Value* factor = e_.Load(e_.Offset(left, p_.dtype, i * Down(kLeft) + u * Across(kLeft)), p_.dtype);
          for (int v = 0; v < vectors; ++v) {
            Value*& sum = sums[u % chains * count + i * vectors + v];
            sum = MulAdd(e_, e_.Spread(factor, Emitter::LanesOf(sum)), line[v], sum);
          }
        }
      }
    };
    Value* whole = e_.CreateSub(panel.depth, e_.CreateURem(panel.depth, e_.Int(unroll)));
    e_.For(e_.Int(0), whole, unroll, sums, [&](Value* k) { step(k, unroll); });
    if (p_.depth.known()) {
      step(whole, p_.depth_block % unroll);
    } else if (unroll > 1) {
      e_.For(whole, panel.depth, 1, sums, [&](Value* k) { step(k, 1); });
    }
    for (int i = 0; i < count; ++i) {
      for (int gap = 1; gap < chains; gap *= 2) {
        for (int c = 0; c + gap < chains; c += 2 * gap)
          sums[c * count + i] = Add(sums[c * count + i], sums[(c + gap) * count + i]);
      }
      WriteSum(corners, i / vectors, i % vectors * lanes_, panel, sums[i]);
    }
  }

  void WriteSum(const Values& corners, int row, int column, const Panel& panel, Value* sum) {
    const DType dtype = DTypeOf(p_, kOut);
    sum = e_.Resized(sum, std::min(panel.width - column, Emitter::LanesOf(sum)));
    if (p_.widens) sum = e_.CreateFPExt(sum, e_.TypeOf(dtype, Emitter::LanesOf(sum)));
    if (p_.addend)
      sum = Add(sum,
                Read(e_.Offset(corners[kAddend], dtype, row * Down(kAddend)), dtype, column, panel, Across(kAddend)));
    Value* place = e_.Offset(corners[kOut], dtype, row * Down(kOut) + column);
    panel.mask ? e_.StoreWhere(panel.mask, place, sum) : e_.Store(place, sum);
  }

  Value* Add(Value* a, Value* b) { return EmitOperation(e_, {Opcode::kAdd, p_.dtype}, {a, b}); }

  Emitter& e_;
  const Product& p_;
  Value* packed_;
  Value* part_;
  int lanes_;

  size_t shared_;
};

}  // namespace

void EmitProduct(Emitter& e, const Product& product, Surroundings& surroundings) {
  Values inputs;
  for (const View* view : {&product.a, &product.b})
    inputs.push_back(surroundings.PointerTo(view->start, product.dtype));
  inputs.push_back(surroundings.PointerTo(product.out.start, DTypeOf(product, kOut)));
  if (product.addend) inputs.push_back(surroundings.PointerTo(product.addend->start, DTypeOf(product, kAddend)));
  inputs.push_back(product.packs ? surroundings.PointerTo(product.packed, product.dtype) : nullptr);
  const auto emit_part = [&](Emitter& inside, const Values& received, Value* part, Value* /*thread*/) {
    Value* packed =
        inside.Offset(received.back(), product.dtype, inside.Plus(inside.Int(0), part, product.packed_stride));
    ProductEmitter(inside, product, packed, part).EmitBatch({received.begin(), received.end() - 1});
  };
  e.InParts(product.parts, product.is_called, inputs, emit_part);
}

}  // namespace loopgrad::internal::native
