// A product is computed in tiles that stay in registers. One panel of the right operand stays in the first-level
// cache while the tiles of a block of rows pass over it.

#include <algorithm>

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

enum Operand : uint8_t { kLeft, kRight, kOut, kAddend };

class ProductEmitter {
 public:
  // `packed` is this part's room for a panel, if the product packs.
  ProductEmitter(Emitter& e, const Product& product, Value* packed, Value* part)
      : e_(e),
        p_(product),
        packed_(packed),
        part_(part),
        lanes_(e.target().lanes(product.dtype)),
        panels_((product.columns + product.tile_columns - 1) / product.tile_columns),
        tiles_((product.rows + product.tile_rows - 1) / product.tile_rows) {
    shared_ = ChooseSharedLoop();
  }

  void EmitBatch(Values matrices, size_t axis = 0) {
    if (axis == p_.batch.size()) return EmitMatrix(matrices);
    const auto [begin, end] = Range(axis, p_.batch[axis]);
    e_.For(begin, end, 1, [&](Value* index) {
      for (int k = 0; k < std::ssize(matrices); ++k) matrices[k] = Move(matrices[k], index, ViewOf(k).strides[axis]);
      EmitBatch(matrices, axis + 1);
    });
  }

 private:
  // Parts share out the batch if they can, else the panels, so that each packs its own, else the rows.
  size_t ChooseSharedLoop() const {
    const auto is_even = [&](int64_t count) { return count % p_.parts == 0 || count >= int64_t{8} * p_.parts; };
    for (size_t axis = 0; axis < p_.batch.size(); ++axis) {
      if (is_even(p_.batch[axis])) return axis;
    }
    const bool by_rows = tiles_ >= panels_ && (!is_even(panels_) || p_.rows > 2 * p_.columns);
    return by_rows ? tile_loop() : panel_loop();
  }

  // Loops are numbered after those over the batch's axes.
  size_t panel_loop() const { return p_.batch.size(); }
  size_t tile_loop() const { return p_.batch.size() + 1; }

  const View& ViewOf(int operand) const {
    return operand == kLeft ? p_.a : operand == kRight ? p_.b : operand == kOut ? p_.out : *p_.addend;
  }
  int64_t Down(int operand) const { return ViewOf(operand).strides[p_.batch.size()]; }
  int64_t Across(int operand) const { return ViewOf(operand).strides.back(); }
  Value* Move(Value* pointer, Value* index, int64_t stride) {
    return e_.Offset(pointer, p_.dtype, e_.Plus(e_.Int(0), index, stride));
  }

  // This part's share of a loop.
  std::pair<Value*, Value*> Range(size_t loop, int64_t count) {
    if (loop != shared_) return {e_.Int(0), e_.Int(count)};
    return {e_.PartStart(part_, p_.parts, count), e_.PartStart(e_.Plus(part_, e_.Int(1)), p_.parts, count)};
  }

  // Calls `emit` with the size of piece `index`, which is less for the last one if `size` does not divide `total`.
  void WithSize(Value* index, int size, int64_t total, absl::FunctionRef<void(int)> emit) {
    if (total % size == 0) return emit(size);
    e_.IfElse(
        e_.CreateICmpSLT(index, e_.Int(total / size)), [&] { emit(size); },
        [&] { emit(static_cast<int>(total % size)); });
  }

  void EmitMatrix(const Values& matrices) {
    const auto panels = Range(panel_loop(), panels_);
    const auto tiles = Range(tile_loop(), tiles_);
    const auto emit_block = [&](Value* first_tile, Value* end_tile) {
      e_.For(e_.Int(0), e_.Int(p_.depth), p_.depth_block, [&](Value* k) {
        e_.For(panels.first, panels.second, 1, [&](Value* panel) {
          Values corners = {Move(matrices[kLeft], k, Across(kLeft)),
                            Move(Move(matrices[kRight], k, Down(kRight)), panel, p_.panel_stride)};
          for (int o = kOut; o < std::ssize(matrices); ++o)
            corners.push_back(Move(matrices[o], panel, p_.tile_columns * Across(o)));
          WithSize(panel, p_.tile_columns, p_.columns,
                   [&](int width) { EmitPanel(corners, width, first_tile, end_tile); });
        });
      });
    };
    if (tiles_ <= kTilesPerBlock) return emit_block(tiles.first, tiles.second);
    e_.For(tiles.first, tiles.second, kTilesPerBlock, [&](Value* first) {
      emit_block(first,
                 e_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, e_.Plus(first, e_.Int(kTilesPerBlock)), tiles.second));
    });
  }

  void EmitPanel(Values corners, int width, Value* first_tile, Value* end_tile) {
    if (p_.packs) corners[kRight] = Packed(corners[kRight], width);
    e_.For(first_tile, end_tile, 1, [&](Value* tile) {
      Values own = corners;
      for (int o = 0; o < std::ssize(own); ++o)
        own[o] = o == kRight ? own[o] : Move(own[o], tile, p_.tile_rows * Down(o));
      WithSize(tile, p_.tile_rows, p_.rows, [&](int height) { EmitTile(own, height, width); });
    });
  }

  // The vector at `column` of a row of `width` elements that lie `stride` apart.
  Value* Read(Value* row, int column, int width, int64_t stride) {
    const int lanes = std::min(lanes_, width - column);
    Value* start = e_.Offset(row, p_.dtype, column * stride);
    if (stride == 1 || stride == 0) return e_.Spread(e_.Load(start, p_.dtype, stride == 1 ? lanes : 1), lanes);
    Values scalars;
    for (int lane = 0; lane < lanes; ++lane)
      scalars.push_back(e_.Load(e_.Offset(start, p_.dtype, lane * stride), p_.dtype));
    return e_.Pack(scalars);
  }

  Value* Packed(Value* panel, int width) {
    e_.For(e_.Int(0), e_.Int(p_.depth_block), 1, [&](Value* k) {
      Value* from = Move(panel, k, Down(kRight));
      Value* to = Move(packed_, k, p_.tile_columns);
      if (Across(kRight) != 1) {
        return e_.For(e_.Int(0), e_.Int(width), 1,
                      [&](Value* j) { e_.Store(Move(to, j, 1), e_.Load(Move(from, j, Across(kRight)), p_.dtype)); });
      }
      for (int j = 0; j < width; j += lanes_) e_.Store(e_.Offset(to, p_.dtype, j), Read(from, j, width, 1));
    });
    return packed_;
  }

  void EmitTile(const Values& corners, int height, int width) {
    const int vectors = (width + lanes_ - 1) / lanes_;
    const int count = height * vectors;
    // A small tile has too few sums, so each is split into chains that take turns along the depth.
    const int chains =
        static_cast<int>(std::clamp<int64_t>(kSumsInFlight / count, 1, std::min<int64_t>(p_.depth_block, 4)));
    const int unroll = count >= 2 * kSumsInFlight ? 1 : std::max(chains, 2);
    Values sums;
    for (int i = 0; i < chains * count; ++i)
      sums.push_back(e_.Number(ConstantOf(p_.dtype, 0), std::min(lanes_, width - i % vectors * lanes_)));
    const int64_t down = p_.packs ? p_.tile_columns : Down(kRight);
    const auto step = [&](Value* k, int64_t steps) {
      Value* left = Move(corners[kLeft], k, Across(kLeft));
      Value* right = Move(corners[kRight], k, down);
      for (int u = 0; u < steps; ++u) {
        Values line;
        for (int j = 0; j < width; j += lanes_) line.push_back(Read(e_.Offset(right, p_.dtype, u * down), j, width, 1));
        for (int i = 0; i < height; ++i) {
          Value* factor = e_.Load(e_.Offset(left, p_.dtype, i * Down(kLeft) + u * Across(kLeft)), p_.dtype);
          for (int v = 0; v < vectors; ++v) {
            Value*& sum = sums[u % chains * count + i * vectors + v];
            sum = MulAdd(e_, e_.Spread(factor, Emitter::LanesOf(sum)), line[v], sum);
          }
        }
      }
    };
    const int64_t whole = p_.depth_block / unroll * unroll;
    e_.For(e_.Int(0), e_.Int(whole), unroll, sums, [&](Value* k) { step(k, unroll); });
    step(e_.Int(whole), p_.depth_block - whole);

    const auto add = [&](Value* a, Value* b) { return EmitOperation(e_, {Opcode::kAdd, p_.dtype}, {a, b}); };
    for (int i = 0; i < count; ++i) {
      for (int gap = 1; gap < chains; gap *= 2) {
        for (int c = 0; c + gap < chains; c += 2 * gap)
          sums[c * count + i] = add(sums[c * count + i], sums[(c + gap) * count + i]);
      }
      const int row = i / vectors;
      const int column = i % vectors * lanes_;
      if (p_.addend)
        sums[i] = add(sums[i],
                      Read(e_.Offset(corners[kAddend], p_.dtype, row * Down(kAddend)), column, width, Across(kAddend)));
      e_.Store(e_.Offset(corners[kOut], p_.dtype, row * Down(kOut) + column), sums[i]);
    }
  }

  Emitter& e_;
  const Product& p_;
  Value* packed_;
  Value* part_;
  int lanes_;
  int64_t panels_;
  int64_t tiles_;
  size_t shared_;
};

}  // namespace

void EmitProduct(Emitter& e, const Product& product, Surroundings& surroundings) {
  Values inputs;
  for (const View* view : {&product.a, &product.b, &product.out})
    inputs.push_back(surroundings.PointerTo(view->start, product.dtype));
  if (product.addend) inputs.push_back(surroundings.PointerTo(product.addend->start, product.dtype));
  inputs.push_back(product.packs ? surroundings.PointerTo(product.packed, product.dtype) : nullptr);
  e.InParts(product.parts, product.is_called, inputs, [&](Emitter& inside, const Values& received, Value* part) {
    Value* packed =
        inside.Offset(received.back(), product.dtype, inside.Plus(inside.Int(0), part, product.packed_stride));
    ProductEmitter(inside, product, packed, part).EmitBatch({received.begin(), received.end() - 1});
  });
}

}  // namespace loopgrad::internal::native
