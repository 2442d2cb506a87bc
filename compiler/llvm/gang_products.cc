#include <algorithm>
#include <optional>

#include "loopgrad/compiler/llvm/gang_kernels.h"
#include "loopgrad/compiler/llvm/operations.h"

namespace loopgrad::internal::native {
namespace {

using llvm::Value;

// The side of a tile along an axis: at most `most`, and so that the tiles are nearly equal.
int SideOfTile(Dim length, int most) {
  if (!length.known()) return 1;
  const int64_t tiles = (length.value() + most - 1) / most;
  return static_cast<int>((length.value() + tiles - 1) / tiles);
}

class GangProductEmitter {
 public:
  GangProductEmitter(Emitter& e, Lanes& lanes, const Product& product, GangSurroundings& surroundings)
      : e_(e), lanes_(lanes), p_(product), surroundings_(surroundings) {
    const int vectors = std::max(lanes.count() / e.target().lanes(product.dtype), 1);
    const int sums = e.target().vector_registers / 2 / vectors;
    tile_rows_ = SideOfTile(p_.rows, sums >= 16 ? 4 : 2);
    tile_columns_ = SideOfTile(p_.columns, std::max(sums / tile_rows_, 1));
  }

  void EmitBatch() {
    if (batch_.size() < p_.batch.size()) {
      return e_.For(e_.Int(0), e_.Int(p_.batch[batch_.size()]), 1, [&](Value* index) {
        batch_.push_back(index);
        EmitBatch();
        batch_.pop_back();
      });
    }
    InTiles(p_.rows, tile_rows_, [&](Value* row, int height) {
      InTiles(p_.columns, tile_columns_, [&](Value* column, int width) { EmitTile(row, height, column, width); });
    });
  }

 private:
  void InTiles(Dim length, int side, absl::FunctionRef<void(Value* first, int count)> emit) {
    const int rest = length.known() ? static_cast<int>(length.value() % side) : 0;
    e_.For(e_.Int(0), e_.Int(length - rest), side, [&](Value* first) { emit(first, side); });
    if (rest > 0) emit(e_.Int(length - rest), rest);
  }

  // The element of the present matrix at `row` and `column`.
  Lanes::Place Corner(const View& view, Value* row, Value* column) {
    Lanes::Place place = surroundings_.PlaceOf(view.start, p_.dtype);
    for (size_t axis = 0; axis < batch_.size(); ++axis)
      place.offset = e_.Plus(place.offset, batch_[axis], view.strides[axis]);
    place.offset = e_.Plus(e_.Plus(place.offset, row, view.strides.end()[-2]), column, view.strides.back());
    return place;
  }

  Lanes::Place Moved(Lanes::Place corner, const View& view, int down, int across) {
    corner.offset = e_.Plus(corner.offset, e_.Int(down * view.strides.end()[-2] + across * view.strides.back()));
    return corner;
  }

  Value* Element(const Lanes::Place& corner, const View& view, int down, int across) {
    return lanes_.Spread(lanes_.Read(Moved(corner, view, down, across)));
  }

  void EmitTile(Value* row, int height, Value* column, int width) {
    Values sums(static_cast<size_t>(height) * width, e_.Number(ConstantOf(p_.dtype, 0), lanes_.count()));
    e_.For(e_.Int(0), e_.Int(p_.depth), 1, sums, [&](Value* k) {
      const Lanes::Place left = Corner(p_.a, row, k);
      const Lanes::Place right = Corner(p_.b, k, column);
      Values factors;
      for (int i = 0; i < height; ++i) factors.push_back(Element(left, p_.a, i, 0));
      for (int j = 0; j < width; ++j) {
        Value* other = Element(right, p_.b, 0, j);
        for (int i = 0; i < height; ++i)
          sums[i * width + j] =
              EmitOperation(e_, {Opcode::kMulAdd, p_.dtype}, {factors[i], other, sums[i * width + j]});
      }
    });
    const Lanes::Place out = Corner(p_.out, row, column);
    const Lanes::Place addend = p_.addend ? Corner(*p_.addend, row, column) : out;
    for (int i = 0; i < height; ++i) {
      for (int j = 0; j < width; ++j) {
        Value* sum = sums[i * width + j];
        if (p_.addend) sum = EmitOperation(e_, {Opcode::kAdd, p_.dtype}, {sum, Element(addend, *p_.addend, i, j)});
        surroundings_.Write(p_.out.start.storage, Moved(out, p_.out, i, j), sum);
      }
    }
  }

  Emitter& e_;
  Lanes& lanes_;
  const Product& p_;
  GangSurroundings& surroundings_;
  int tile_rows_;
  int tile_columns_;
  Values batch_;  // The indices of the present matrix.
};

}  // namespace

void EmitGangProduct(Emitter& e, Lanes& lanes, const Product& product, GangSurroundings& surroundings) {
  GangProductEmitter(e, lanes, product, surroundings).EmitBatch();
}

}  // namespace loopgrad::internal::native
