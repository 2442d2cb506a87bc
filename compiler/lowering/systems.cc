#include "loopgrad/compiler/lowering/systems.h"

#include <cmath>
#include <limits>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/control_flow.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/ops/linalg/elimination.h"

namespace loopgrad::internal::native {
namespace {

using Method = SmallSystems::Method;

// A pivot that is this many times smaller than what it was made from may be only a rounding error, magnified by an
// earlier small pivot. The library then decides, as it does for the interpreter, whether the matrix is singular.
double MaxCancellation(DType dtype) {
  return 1 /
         std::cbrt(dtype == kFloat32 ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon());
}

Dense InLibrary(Builder& b, Method method, const Dense& matrices, const Dense& sides) {
  const int64_t order = matrices->shape.back().value();
  Factor factor{method, ExactQuotient(matrices->size(), order * order), order, sides ? sides->shape.back().value() : 0,
                matrices->dtype};
  factor.matrices = MutableCopy(b, matrices);
  factor.sides = sides ? MutableCopy(b, sides) : factor.matrices;
  factor.site = b.AddSite("the matrix is not invertible");
  b.Emit(factor);
  return FromMemory(b, matrices->dtype, (sides ? sides : matrices)->shape, factor.sides);
}

// Whether they are one small matrix, or so many tiny ones that vectors can run along the batch.
bool SuitsUnrolling(const Builder& b, const Dense& matrices, const Dense& sides) {
  constexpr int64_t kMaxOrder = 4;
  constexpr int64_t kMinBatch = 8;
  const int64_t order = matrices->shape.back().most();
  if (matrices->size() == order * order) return matrices->is_small() && (!sides || sides->is_small());
  return !b.is_gang() && order <= kMaxOrder && matrices->size().typical() >= kMinBatch * order * order &&
         (!sides || sides->shape.back().most() <= kMaxOrder);
}

// Small matrices, with every step written out. Each element has the shape of the batch, and two more axes of size 1.
class Unrolled {
 public:
  Unrolled(Builder& b, const Dense& matrices) : b_(b), dtype_(matrices->dtype), n_(matrices->shape.back().value()) {
    if (IsComputed(matrices)) Materialize(b, matrices);
    const int down = matrices->rank() - 2;
    for (int64_t i = 0; i < n_; ++i) {
      const Dense row = SliceAlong(b, matrices, down, {i, i + 1});
      for (int64_t j = 0; j < n_; ++j) a_.push_back(SliceAlong(b, row, down + 1, {j, j + 1}));
    }
  }

  // Replaces the matrix by its factor. Returns whether that was sound: no pivot was nearly cancelled.
  Dense Cholesky() {
    const Dense least_share = Number(b_, FloatConstant(dtype_, 1 / MaxCancellation(dtype_)));
    const std::vector<Dense> given = a_;
    Dense sound = Number(b_, ConstantOf(kBool, 1));
    // The root is taken last, so that only a division lies between one column and the next.
    for (int64_t k = 0; k < n_; ++k) {
      const Dense least = Times(given[k * n_ + k], least_share);
      sound = Map(b_, Opcode::kAnd, {sound, Map(b_, Opcode::kLess, {least, At(k, k)})});
      for (int64_t i = k + 1; i < n_; ++i) {
        const Dense factor = Times(At(i, k), Reciprocal(At(k, k)));
        for (int64_t j = k + 1; j <= i; ++j) At(i, j) = MinusProduct(At(i, j), factor, At(j, k));
      }
    }
    const Dense zero = BroadcastTo(b_, Number(b_, ConstantOf(dtype_, 0)), a_[0]->shape);
    for (int64_t k = 0; k < n_; ++k) {
      const Dense root = Map(b_, Opcode::kSqrt, {At(k, k)});
      for (int64_t i = 0; i < n_; ++i) At(i, k) = i < k ? zero : (i == k ? root : Times(At(i, k), Reciprocal(root)));
    }
    return sound;
  }

  void Substitute(bool lower, std::vector<Dense>& rows) {
    for (int64_t done = 0; done < n_; ++done) {
      const int64_t i = lower ? done : n_ - 1 - done;
      rows[i] = Map(b_, Opcode::kMul, {rows[i], Reciprocal(At(i, i))});
      for (int64_t k = lower ? i + 1 : 0; k < (lower ? n_ : i); ++k) rows[k] = MinusProduct(rows[k], rows[i], At(k, i));
    }
  }

  // Returns whether that was sound: no pivot was much smaller than an element below it, or so much smaller than those
  // above it that it may be what is left of cancelling them.
  Dense Eliminate(std::vector<Dense>& rows, bool exchanges_rows) {
    // Each is a sum of the squares of elements over their pivots. A zero pivot or a NaN spoils it.
    Dense below = Number(b_, ConstantOf(dtype_, 0));
    Dense above = below;
    for (int64_t k = 0; k < n_; ++k) {
      for (int64_t i = k + 1; i < n_ && exchanges_rows; ++i) {
        const Dense is_raised = RaiseIfLarger(i, k);
        const Dense upper = Map(b_, Opcode::kSelect, {is_raised, rows[i], rows[k]});
        rows[i] = Map(b_, Opcode::kSelect, {is_raised, std::exchange(rows[k], upper), rows[i]});
      }
      const Dense inverse = Reciprocal(At(k, k));
      if (k > 0 || n_ == 1) above = Map(b_, Opcode::kMulAdd, {SquaresAbove(k), Times(inverse, inverse), above});
      for (int64_t i = k + 1; i < n_; ++i) {
        const Dense factor = Times(At(i, k), inverse);
        if (!exchanges_rows) below = Map(b_, Opcode::kMulAdd, {factor, factor, below});
        for (int64_t j = k + 1; j < n_; ++j) At(i, j) = MinusProduct(At(i, j), factor, At(k, j));
        rows[i] = MinusProduct(rows[i], rows[k], factor);
      }
    }
    const Dense weight = Number(b_, FloatConstant(dtype_, std::pow(MaxCancellation(dtype_), -2)));
    const Dense limit = Number(b_, ConstantOf(dtype_, static_cast<int>(n_)));
    return Map(b_, Opcode::kLessEqual, {Map(b_, Opcode::kMulAdd, {above, weight, below}), limit});
  }

  // Its sign and its logarithm, rounded as the library does. Returns whether that was sound: no pivot was zero or NaN.
  Dense Determinant(std::vector<Dense>& parts) {
    Dense sign = Number(b_, ConstantOf(dtype_, 1));
    Dense log;
    for (int64_t k = 0; k < n_; ++k) {
      for (int64_t i = k + 1; i < n_; ++i) {
        sign = Map(b_, Opcode::kSelect, {RaiseIfLarger(i, k), Map(b_, Opcode::kNeg, {sign}), sign});
      }
      for (int64_t i = k + 1; i < n_; ++i) {
        const Dense factor = Map(b_, Opcode::kDiv, {At(i, k), At(k, k)});
        for (int64_t j = k + 1; j < n_; ++j) At(i, j) = Map(b_, Opcode::kSub, {At(i, j), Times(factor, At(k, j))});
      }
      sign = Times(sign, Map(b_, Opcode::kSign, {At(k, k)}));
      const Dense term = Map(b_, Opcode::kLog, {Map(b_, Opcode::kAbs, {At(k, k)})});
      log = k == 0 ? term : Map(b_, Opcode::kAdd, {log, term});
    }
    parts = {sign, log};
    return Map(b_, Opcode::kLess, {Number(b_, IdentityOf(Opcode::kMax, dtype_)), log});
  }

  Dense Matrices() const {
    const int down = a_[0]->rank() - 2;
    std::vector<Dense> rows;
    for (int64_t i = 0; i < n_; ++i)
      rows.push_back(Concatenate(b_, absl::MakeConstSpan(a_).subspan(i * n_, n_), down + 1));
    return Concatenate(b_, rows, down);
  }

 private:
  // Exchanges rows i and k if row i has the larger element in column k, and returns whether it has.
  Dense RaiseIfLarger(int64_t i, int64_t k) {
    const Dense is_larger =
        Map(b_, Opcode::kLess, {Map(b_, Opcode::kAbs, {At(k, k)}), Map(b_, Opcode::kAbs, {At(i, k)})});
    for (int64_t j = k; j < n_; ++j) {
      const Dense upper = Map(b_, Opcode::kSelect, {is_larger, At(i, j), At(k, j)});
      At(i, j) = Map(b_, Opcode::kSelect, {is_larger, std::exchange(At(k, j), upper), At(i, j)});
    }
    return is_larger;
  }

  Dense SquaresAbove(int64_t k) {
    Dense sum = Times(At(0, k), At(0, k));
    for (int64_t i = 1; i < k; ++i) sum = Map(b_, Opcode::kMulAdd, {At(i, k), At(i, k), sum});
    return sum;
  }
  Dense& At(int64_t i, int64_t j) { return a_[i * n_ + j]; }
  Dense Times(const Dense& x, const Dense& y) { return Map(b_, Opcode::kMul, {x, y}); }
  Dense Reciprocal(const Dense& x) { return Map(b_, Opcode::kDiv, {Number(b_, ConstantOf(dtype_, 1)), x}); }
  Dense MinusProduct(const Dense& from, const Dense& x, const Dense& y) {
    return Map(b_, Opcode::kMulAdd, {Map(b_, Opcode::kNeg, {x}), y, from});
  }

  Builder& b_;
  DType dtype_;
  int64_t n_;
  std::vector<Dense> a_;
};

// Most systems need no rows exchanged, so a single one is tried that way first. A gang then tries with exchanges, as
// the library takes its lanes one at a time. A batch starts with them.
Dense SolveUnrolled(Builder& b, Method method, const Dense& matrix, const Dense& sides, bool exchanges_rows) {
  if (IsComputed(sides)) Materialize(b, sides);
  Unrolled steps(b, matrix);
  const int axis = sides->rank() - 2;
  std::vector<Dense> rows;
  for (int64_t i = 0; i < matrix->shape.back().value(); ++i) rows.push_back(SliceAlong(b, sides, axis, {i, i + 1}));
  const Dense sound = method == Method::kGeneral ? steps.Eliminate(rows, exchanges_rows) : nullptr;
  steps.Substitute(method == Method::kLower, rows);
  Dense solution = Concatenate(b, rows, axis);
  if (method != Method::kGeneral) return solution;
  return OrElse(b, ReduceAll(b, Opcode::kAnd, sound), solution, [&] {
    return b.is_gang() && !exchanges_rows ? SolveUnrolled(b, method, matrix, sides, /*exchanges_rows=*/true)
                                          : InLibrary(b, method, matrix, sides);
  });
}

}  // namespace

// The loop carries the last rows of the solution, for the whole batch at once.
Dense SolveBanded(Builder& b, const Dense& bands, const Dense& sides, Bands form) {
  constexpr int64_t kMaxBands = 8;
  const int down = bands->rank() - 2;
  const int64_t count = bands->shape[down].most();
  if (count > kMaxBands) return nullptr;
  const Dim order = bands->shape.back();
  const int64_t main_band = form.lower ? 0 : count - 1;
  const int64_t direction = form.lower != form.adjoint ? 1 : -1;
  const Dense zero = Number(b, ConstantOf(sides->dtype, 0));
  ViewOf(b, bands);
  b.Require(ReduceAll(b, Opcode::kAnd,
                      Map(b, Opcode::kNotEqual, {SliceAlong(b, bands, down, {main_band, main_band + 1}), zero})),
            "the matrix is not invertible");
  const auto part_at = [&](const Dense& x, const Dims& shape, int axis, ValueId index, int64_t band = 0) {
    const View whole = ViewOf(b, x);
    View part = {b.Advance(whole.start, index, whole.strides[axis]), whole.strides};
    part.start.offset += band * whole.strides[x->rank() - 2];
    return Snapshot(b, x->dtype, shape, part);
  };
  Dims one_each = bands->shape;
  one_each[down] = one_each[down + 1] = 1;
  Dims row = sides->shape;
  const int row_axis = sides->rank() - 2;
  row[row_axis] = 1;
  ViewOf(b, sides);
  const View solution = DenseView(MutableCopy(b, BroadcastTo(b, zero, sides->shape)), sides->shape);
  LowerCount({.b = b, .begin = b.Int(0), .end = b.Int(order), .initial = Outputs(count - 1, BroadcastTo(b, zero, row))},
             [&](ValueId done, Outputs earlier) {
               const auto position = [&](ValueId step) {
                 return direction > 0 ? step : b.Apply(Opcode::kSub, {b.Int(order - 1), step});
               };
               const ValueId i = position(done);
               Dense rest = part_at(sides, row, row_axis, i);
               for (int64_t back = 1; back < count; ++back) {
                 const ValueId j =
                     position(b.Apply(Opcode::kMax, {b.Apply(Opcode::kSub, {done, b.Int(back)}), b.Int(0)}));
                 const Dense element =
                     part_at(bands, one_each, down + 1, form.adjoint ? j : i, form.lower ? back : main_band - back);
                 const Dense exists = FromScalar(b, b.Apply(Opcode::kLessEqual, {b.Int(back), done}));
                 const Dense term = Map(b, Opcode::kMul, {element, std::get<Dense>(earlier[back - 1])});
                 rest = Map(b, Opcode::kSub, {rest, Map(b, Opcode::kSelect, {exists, term, zero})});
               }
               const Dense solved = Map(b, Opcode::kDiv, {rest, part_at(bands, one_each, down + 1, i, main_band)});
               if (IsComputed(solved)) Materialize(b, solved);
               Write(b, solved, {b.Advance(solution.start, i, solution.strides[row_axis]), solution.strides},
                     /*defines=*/false);
               earlier.insert(earlier.begin(), solved);
               earlier.pop_back();
               return earlier;
             });
  return FromView(b, sides->dtype, sides->shape, solution);
}

std::optional<Outputs> LogDeterminants(Builder& b, const Dense& matrices) {
  const int64_t order = matrices->shape.back().most();
  if (order > elimination::kMaxOrder) return std::nullopt;
  const Dims batch(matrices->shape.begin(), matrices->shape.end() - 2);
  // For each matrix, a row that starts with the two results.
  const auto in_library = [&] {
    const Dims room = {ElementCount(batch), order, 2};
    const Dense zeros = BroadcastTo(b, Number(b, ConstantOf(matrices->dtype, 0)), room);
    return Reshape(b, SliceAlong(b, InLibrary(b, Method::kDeterminant, matrices, zeros), 1, {0, 1}), {room[0], 2});
  };
  Dense both;
  if (SuitsUnrolling(b, matrices, nullptr)) {
    std::vector<Dense> parts;
    const Dense sound = Unrolled(b, matrices).Determinant(parts);
    both = OrElse(b, ReduceAll(b, Opcode::kAnd, sound),
                  Reshape(b, Concatenate(b, parts, matrices->rank() - 1), {ElementCount(batch), 2}), in_library);
  } else {
    both = in_library();
  }
  return Outputs{Reshape(b, SliceAlong(b, both, 1, {0, 1}), batch), Reshape(b, SliceAlong(b, both, 1, {1, 2}), batch)};
}

Dense SolveSystems(Builder& b, Method method, const Dense& matrices, const Dense& sides) {
  const int64_t order = matrices->shape.back().most();
  if (order > elimination::kMaxOrder || (sides && !sides->shape.back().known())) return nullptr;
  if (!SuitsUnrolling(b, matrices, sides)) return InLibrary(b, method, matrices, sides);
  if (method != Method::kCholesky)
    return SolveUnrolled(b, method, matrices, sides, /*exchanges_rows=*/matrices->size() != order * order);
  Unrolled steps(b, matrices);
  const Dense sound = steps.Cholesky();
  const Dense factor = steps.Matrices();
  return OrElse(b, ReduceAll(b, Opcode::kAnd, sound), factor, [&] { return InLibrary(b, method, matrices, nullptr); });
}

}  // namespace loopgrad::internal::native
