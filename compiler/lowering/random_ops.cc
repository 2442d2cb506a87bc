// The steps of ops/state/philox.cc, on tensors. Each word of 32 bits is held in an int64.

#include "loopgrad/compiler/lowering/random_ops.h"

#include <array>
#include <numbers>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/compiler/lowering/orders.h"
#include "loopgrad/ops/state/philox.h"
#include "loopgrad/ops/state/random_streams.h"

namespace loopgrad::internal::native {
namespace {

using enum Opcode;

class Generator {
 public:
  // Of a seed, or of a key and a counter.
  Generator(Builder& b, const Dense& seed, bool is_keyed) : b_(b) {
    const auto half = [&](int i) { return Reshape(b, Cast(b, SliceAlong(b, seed, 0, {i, i + 1}), kInt64), {}); };
    if (is_keyed) {
      mixed_ = {Low(half(0)), High(half(0)), Low(half(2)), High(half(2))};
      first_block_ = half(1);
      upper_blocks_ = half(2);
      return;
    }
    const Dense key = Int(Philox::kSeedKey);
    mixed_ = Encrypt({Low(half(0)), High(half(0)), Low(half(1)), High(half(1))}, {Low(key), High(key)});
  }

  // Of a stateful op, for its next `count` numbers.
  Generator(Builder& b, const Node& node, int64_t count) : b_(b) {
    Draw draw{.result = b.Parameter(b.Int(0))};
    Dense key = FromScalar(b, draw.result);
    if (HasSeeds(node.attrs)) {
      draw.blocks = count * kBlocksPerNumber;
      if (!b.target().is_standalone) draw.position = PositionOf(node);
      first_block_ = std::exchange(key, Int(node.attrs.Int("seed")));
    }
    b.Emit(draw);
    const Dense upper_blocks = Int(node.attrs.Int("seed2"));
    mixed_ = {Low(key), High(key), Low(upper_blocks), High(upper_blocks)};
  }

  // The first words of the stream, as `count` rows of `width`.
  Dense Words(int64_t count, int64_t width) const {
    const int64_t blocks = (count * width + 3) / 4;
    Dense numbers = chosen_blocks_ ? Reshape(b_, chosen_blocks_, {blocks, 1}) : IndicesAlong(b_, {blocks, 1}, 0);
    if (first_block_) numbers = Map(b_, kAdd, {numbers, first_block_});
    Words4 block = {numbers, first_block_ ? High(numbers) : Int(0), mixed_[2], mixed_[3]};
    if (upper_blocks_) {
      const Dense has_wrapped =
          Map(b_, kAnd, {Map(b_, kLess, {first_block_, Int(0)}), Map(b_, kLessEqual, {Int(0), numbers})});
      block[2] = Map(b_, kAdd, {upper_blocks_, Cast(b_, has_wrapped, kInt64)});
      block[3] = High(block[2]);
    }
    Words4 words = Encrypt(block, {mixed_[0], mixed_[1]});
    const Dense stream = Reshape(b_, Concatenate(b_, words, 1), {4 * blocks});
    return Reshape(b_, SliceAlong(b_, stream, 0, {0, count * width}), {count, width});
  }

  // A column of `count` in [0, 1).
  Dense Uniform(int64_t count, DType dtype) const {
    const auto fraction = [&](const Dense& bits, double unit) {
      return Map(b_, kMul, {Cast(b_, Cast(b_, bits, kInt32), dtype), Float(dtype, unit)});
    };
    if (dtype == kFloat32) return fraction(Map(b_, kAnd, {Words(count, 1), Int(0x7FFFFF)}), 0x1p-23);
    // Most processors convert only vectors of int32, so the low word goes as a signed one. Each step is exact.
    const Dense words = Words(count, 2);
    const Dense high = fraction(Map(b_, kAnd, {Column(words, 0), Int(0xFFFFF)}), 0x1p-20);
    const Dense low = fraction(Map(b_, kXor, {Column(words, 1), Int(0x80000000)}), 0x1p-52);
    return Map(b_, kAdd, {Map(b_, kAdd, {high, Float(dtype, 0x1p-21)}), low});
  }

  Dense Normal(int64_t count, DType dtype) const {
    const int64_t pairs = (count + 1) / 2;
    const Dense uniform = Reshape(b_, Uniform(2 * pairs, dtype), {pairs, 2});
    const Dense log = Map(b_, kLog, {Map(b_, kMax, {Column(uniform, 0), Float(dtype, Philox::kLeastUniform)})});
    const Dense radius = Shared(Map(b_, kSqrt, {Map(b_, kMul, {log, Float(dtype, -2)})}));
    const Dense turn = Map(b_, kMul, {Cast(b_, Column(uniform, 1), kFloat64), Float(kFloat64, 2 * std::numbers::pi)});
    const Dense angle = Cast(b_, turn, dtype);
    const auto along = [&](Opcode function) { return Map(b_, kMul, {radius, Map(b_, function, {angle})}); };
    return SliceAlong(b_, Reshape(b_, Concatenate(b_, {along(kSin), along(kCos)}, 1), {2 * pairs}), 0, {0, count});
  }

  // The kernel draws until a group is full. Here one has 16 candidates: under one in 10^14 falls short, and gets a 0.
  Dense TruncatedNormal(int64_t count, DType dtype) const {
    constexpr int64_t kCandidates = 16;
    const int64_t per_block = dtype == kFloat32 ? 4 : 2;
    const int64_t groups = (count + per_block - 1) / per_block;
    const Dims blocks = {groups, kCandidates / per_block};
    Generator spread = *this;
    const Dense starts = Map(b_, kMul, {IndicesAlong(b_, blocks, 0), Int(per_block * Philox::kWordsPerTruncated / 4)});
    spread.chosen_blocks_ = Map(b_, kAdd, {starts, IndicesAlong(b_, blocks, 1)});
    const Dense candidates = Reshape(b_, spread.Normal(groups * kCandidates, dtype), {groups, kCandidates});
    const Dense fits = Map(b_, kLess, {Map(b_, kAbs, {candidates}), Float(dtype, Philox::kTruncation)});
    const Dense earlier =
        RunningTotals(b_, Cast(b_, fits, kInt64), {kAdd, 1, /*is_exclusive=*/true, /*is_reversed=*/false});
    std::vector<Dense> columns;
    for (int64_t k = 0; k < per_block; ++k) {
      const Dense is_taken = Map(b_, kAnd, {fits, Map(b_, kEqual, {earlier, Int(k)})});
      columns.push_back(Reduce(b_, kAdd, Map(b_, kSelect, {is_taken, candidates, Float(dtype, 0)}), {1}));
    }
    return SliceAlong(b_, Reshape(b_, Concatenate(b_, columns, 1), {groups * per_block}), 0, {0, count});
  }

  Dense AnyIntegers(int64_t count, DType dtype) const {
    if (dtype == kInt32) return Cast(b_, Words(count, 1), kInt32);
    const Dense words = Words(count, 2);
    return Map(b_, kAdd, {Column(words, 0), Map(b_, kMul, {Column(words, 1), Int(int64_t{1} << 32)})});
  }

  // Of int32.
  Dense Between(int64_t count, const Dense& low, const Dense& high) const {
    b_.Require(b_.Apply(kLess, {low->scalars[0], high->scalars[0]}), "there is no integer from $0 up to but without $1",
               {low->scalars[0], high->scalars[0]});
    const Dense choices = Map(b_, kSub, {Cast(b_, high, kInt64), Cast(b_, low, kInt64)});
    return Map(b_, kAdd, {Cast(b_, Map(b_, kRem, {Words(count, 1), choices}), kInt32), low});
  }

 private:
  using Words4 = std::array<Dense, 4>;

  Address PositionOf(const Node& node) const {
    const Builder::Outside outside(b_, b_.HoistedLevel(0));
    const Address position{NewBox(b_, Type::Scalar(kInt64)).storage};
    b_.Emit(HostCall{.kind = HostCall::Kind::kStream, .node = &node, .outputs = {position}, .site = b_.AddSite()});
    return position;
  }

  Dense Int(int64_t value) const { return FromScalar(b_, b_.Int(value)); }
  Dense Float(DType dtype, double value) const {
    return Number(b_, FloatConstant(dtype, dtype == kFloat32 ? static_cast<float>(value) : value));
  }
  Dense Low(const Dense& bits) const { return Map(b_, kAnd, {bits, Int(0xFFFFFFFF)}); }
  Dense High(const Dense& bits) const { return Map(b_, kShiftRight, {bits, Int(32)}); }
  Dense Column(const Dense& x, int i) const { return SliceAlong(b_, x, 1, {i, i + 1}); }
  Dense Shared(Dense x) const {
    if (IsComputed(x)) Materialize(b_, x);
    return x;
  }

  // Only the low half of each word counts until the end.
  Words4 Encrypt(Words4 block, std::array<Dense, 2> key) const {
    const auto mix = [&](const Dense& product, const Dense& word, const Dense& key_word) {
      return Map(b_, kXor, {Map(b_, kXor, {High(product), word}), key_word});
    };
    for (int round = 0; round < Philox::kRounds; ++round) {
      const Dense first = Shared(Map(b_, kMul, {Low(block[0]), Int(Philox::kMultipliers[0])}));
      const Dense second = Shared(Map(b_, kMul, {Low(block[2]), Int(Philox::kMultipliers[1])}));
      block = {mix(second, block[1], key[0]), second, mix(first, block[3], key[1]), first};
      for (int i = 0; i < 2; ++i) key[i] = Map(b_, kAdd, {key[i], Int(Philox::kKeySteps[i])});
    }
    for (Dense& word : block) word = Low(word);
    return block;
  }

  Builder& b_;
  Words4 mixed_;         // The key, and the upper half of each block's number.
  Dense first_block_;    // Null for zero.
  Dense chosen_blocks_;  // Counted from that one; null for all in their order.
  Dense upper_blocks_;   // That half again, if the lower one may carry into it.
};

}  // namespace

bool IsRandomOp(const OpDef& op) {
  return Is(op, {"StatelessRandomUniform", "StatelessRandomNormal", "StatelessRandomUniformInt",
                 "StatelessRandomUniformFullInt", "RandomUniform", "RandomStandardNormal", "RandomUniformInt",
                 "StatelessTruncatedNormal", "TruncatedNormal"});
}

Dense LowerRandomOp(Builder& b, const Node& node, absl::Span<const Lowered> inputs) {
  const Type& type = node.outputs[0];
  const auto is_dense = [](const Lowered& input) { return std::holds_alternative<Dense>(input); };
  if (node.typing != Typing::kStatic || !type.is_static() || !IsDenseType(type) || type.element_count() == 0 ||
      !std::ranges::all_of(inputs, is_dense)) {
    return nullptr;
  }
  const bool is_bounded = Is(node, {"StatelessRandomUniformInt", "RandomUniformInt"});
  if (is_bounded && type.dtype() != kInt32) return nullptr;
  const int64_t count = type.element_count().value();
  const Generator generator = node.op->has(kReadsState)
                                  ? Generator(b, node, count)
                                  : Generator(b, std::get<Dense>(inputs[1]), node.attrs.Find(kKeyedAttr) != nullptr);
  Dense numbers;
  if (is_bounded) {
    numbers = generator.Between(count, std::get<Dense>(inputs[inputs.size() - 2]), std::get<Dense>(inputs.back()));
  } else if (IsInteger(type.dtype())) {
    numbers = generator.AnyIntegers(count, type.dtype());
  } else if (Is(node, {"StatelessTruncatedNormal", "TruncatedNormal"})) {
    numbers = generator.TruncatedNormal(count, type.dtype());
  } else {
    numbers = Is(node, {"StatelessRandomNormal", "RandomStandardNormal"}) ? generator.Normal(count, type.dtype())
                                                                          : generator.Uniform(count, type.dtype());
  }
  return Reshape(b, numbers, DimsOf(type));
}

}  // namespace loopgrad::internal::native
