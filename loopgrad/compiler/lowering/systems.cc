#include "loopgrad/compiler/lowering/systems.h"

#include <limits>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/movement.h"

namespace loopgrad::internal::native {
namespace {

using Method = SmallSystems::Method;

constexpr int64_t kMaxOrder = 48;

Dense InLibrary(Builder& b, Method method, const Dense& matrices, const Dense& sides) {
  const int64_t order = matrices->shape.back();
  Factor factor{{method, matrices->size() / (order * order), order, sides ? sides->shape.back() : 0}, matrices->dtype};
  factor.matrices = MutableCopy(b, matrices);
  factor.sides = sides ? MutableCopy(b, sides) : factor.matrices;
  factor.site = b.AddSite("the matrix is not invertible");
  b.Emit(factor);
  return FromMemory(b, matrices->dtype, (sides ? sides : matrices)->shape, factor.sides);
}

// One small matrix, with every step written out.
class Unrolled {
 public:
  Unrolled(Builder& b, const Dense& matrix)
      : b_(b), dtype_(matrix->dtype), n_(matrix->shape.back()), a_(matrix->scalars) {}

  ValueIds Cholesky() {
    const ValueId zero = b_.Constant(ConstantOf(dtype_, 0));
    ValueId failed = b_.Constant(ConstantOf(kBool, 0));
    // The root is taken last, so that only a division lies between one column and the next.
    for (int64_t k = 0; k < n_; ++k) {
      failed = b_.Apply(Opcode::kOr, {failed, b_.Apply(Opcode::kLessEqual, {At(k, k), zero})});
      for (int64_t i = k + 1; i < n_; ++i) {
        const ValueId factor = Times(At(i, k), Reciprocal(At(k, k)));
        for (int64_t j = k + 1; j <= i; ++j) At(i, j) = MinusProduct(At(i, j), factor, At(j, k));
      }
    }
    const ValueId poison =
        b_.Apply(Opcode::kSelect, {failed, b_.Constant(FloatConstant(dtype_, std::numeric_limits<double>::quiet_NaN())),
                                   b_.Constant(ConstantOf(dtype_, 1))});
    for (int64_t k = 0; k < n_; ++k) {
      const ValueId root = Times(b_.Apply(Opcode::kSqrt, {At(k, k)}), poison);
      for (int64_t i = 0; i < n_; ++i) At(i, k) = i < k ? zero : (i == k ? root : Times(At(i, k), Reciprocal(root)));
    }
    return a_;
  }

  void Substitute(bool lower, std::vector<Dense>& rows) {
    for (int64_t done = 0; done < n_; ++done) {
      const int64_t i = lower ? done : n_ - 1 - done;
      rows[i] = Map(b_, Opcode::kMul, {rows[i], FromScalar(b_, Reciprocal(At(i, i)))});
      for (int64_t k = lower ? i + 1 : 0; k < (lower ? n_ : i); ++k) SubtractRow(rows[k], At(k, i), rows[i]);
    }
  }

  // Without exchanging rows. Returns whether that was sound: no pivot was much smaller than an element below it.
  ValueId Eliminate(std::vector<Dense>& rows) {
    const auto magnitude = [&](ValueId x) { return b_.Apply(Opcode::kAbs, {x}); };
    // The squares of the multipliers add up. A zero pivot or a NaN spoils the sum.
    ValueId growth = b_.Constant(ConstantOf(dtype_, 0));
    for (int64_t k = 0; k < n_; ++k) {
      for (int64_t i = k + 1; i < n_; ++i) {
        const ValueId factor = Times(At(i, k), Reciprocal(At(k, k)));
        growth = b_.Apply(Opcode::kMulAdd, {factor, factor, growth});
        for (int64_t j = k + 1; j < n_; ++j) At(i, j) = MinusProduct(At(i, j), factor, At(k, j));
        SubtractRow(rows[i], factor, rows[k]);
      }
    }
    const ValueId limit = b_.Constant(ConstantOf(dtype_, static_cast<int>(n_)));
    const ValueId infinity = b_.Constant(IdentityOf(Opcode::kMin, dtype_));
    return b_.Apply(Opcode::kAnd, {b_.Apply(Opcode::kLessEqual, {growth, limit}),
                                   b_.Apply(Opcode::kLess, {magnitude(Reciprocal(At(n_ - 1, n_ - 1))), infinity})});
  }

 private:
  ValueId& At(int64_t i, int64_t j) { return a_[i * n_ + j]; }
  ValueId Times(ValueId x, ValueId y) { return b_.Apply(Opcode::kMul, {x, y}); }
  ValueId Reciprocal(ValueId x) { return b_.Apply(Opcode::kDiv, {b_.Constant(ConstantOf(dtype_, 1)), x}); }
  ValueId MinusProduct(ValueId from, ValueId x, ValueId y) {
    return b_.Apply(Opcode::kMulAdd, {b_.Apply(Opcode::kNeg, {x}), y, from});
  }
  void SubtractRow(Dense& row, ValueId factor, const Dense& other) {
    row = Map(b_, Opcode::kMulAdd, {Map(b_, Opcode::kNeg, {other}), FromScalar(b_, factor), row});
  }

  Builder& b_;
  DType dtype_;
  int64_t n_;
  ValueIds a_;
};

// `guess` if it is `sound`, else the solution with pivoting.
Dense OrWithPivoting(Builder& b, ValueId sound, const Dense& guess, const Dense& matrix, const Dense& sides) {
  Switch choice{.selector = sound, .branches = {{.results = guess->scalars}, {}}, .last_is_cold = true};
  {
    const Builder::Inside inside(b, choice.branches[1].block, /*is_loop=*/false);
    choice.branches[1].results = InLibrary(b, Method::kGeneral, matrix, sides)->scalars;
  }
  for (ValueId scalar : guess->scalars) choice.results.push_back(b.Parameter(scalar));
  Dense result = FromScalars(b, guess->dtype, guess->shape, choice.results);
  b.Emit(std::move(choice));
  return result;
}

}  // namespace

Dense SolveSystems(Builder& b, Method method, const Dense& matrices, const Dense& sides) {
  const int64_t order = matrices->shape.back();
  if (order > kMaxOrder) return nullptr;
  if (!matrices->is_small() || matrices->size() != order * order || (sides && !sides->is_small())) {
    return InLibrary(b, method, matrices, sides);
  }
  Unrolled matrix(b, matrices);
  if (method == Method::kCholesky) return FromScalars(b, matrices->dtype, matrices->shape, matrix.Cholesky());
  const int axis = sides->rank() - 2;
  std::vector<Dense> rows;
  for (int64_t i = 0; i < order; ++i) rows.push_back(SliceAlong(b, sides, axis, {i, i + 1}));
  const ValueId sound = method == Method::kGeneral ? matrix.Eliminate(rows) : kNone;
  matrix.Substitute(method == Method::kLower, rows);
  const Dense solution = Concatenate(b, rows, axis);
  return method == Method::kGeneral ? OrWithPivoting(b, sound, solution, matrices, sides) : solution;
}

}  // namespace loopgrad::internal::native
