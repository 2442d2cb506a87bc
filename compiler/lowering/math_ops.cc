// Elementwise ops, reductions, products and solves.

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/assertions.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/compiler/lowering/orders.h"
#include "loopgrad/compiler/lowering/products.h"
#include "loopgrad/compiler/lowering/special_functions.h"
#include "loopgrad/compiler/lowering/systems.h"
#include "loopgrad/compiler/lowering/tensor_ops.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/ops/linalg/product_nodes.h"

namespace loopgrad::internal::native {
namespace {

using enum Opcode;

template <Opcode kCode>
Dense Direct(const TensorOp& op) {
  return Map(op.b, {kCode, op.dtype(), 0, op.may_fuse}, op.inputs);
}

template <Opcode kCode>
Dense Mirrored(const TensorOp& op) {
  return Map(op.b, kCode, {op.inputs[1], op.inputs[0]});
}

// Null if the C library has no function for `meaning`.
Dense ByLibm(const TensorOp& op, const OpDef& meaning) {
  const LibmFunction* found = FindRule(kLibmFunctions, meaning);
  if (found == nullptr || !IsFloat(op.dtype())) return nullptr;
  return Map(op.b, {kLibm, op.dtype(), found - kLibmFunctions}, op.inputs);
}

Dense ByLibrary(const TensorOp& op) {
  if (Dense result = ByLibm(op, *op.node.op)) return result;
  if (!op.node.op->scalar_function || op.b.target().is_standalone) return nullptr;
  void* function = op.node.op->scalar_function(op.inputs[0]->dtype);
  if (function == nullptr) return nullptr;
  const auto call = [&] { return Map(op.b, {kCall, op.dtype(), reinterpret_cast<intptr_t>(function)}, op.inputs); };
  const Dense on_lanes = SpecialFunctionOnLanes(op, call);
  return on_lanes ? on_lanes : call();
}

Dense ZeroLike(const TensorOp& op) { return Number(op.b, ConstantOf(op.dtype(), 0)); }

// The op, but zero where its input `kGuard` is.
template <Opcode kCode, int kGuard>
Dense ZeroKeeping(const TensorOp& op) {
  const Dense zero = ZeroLike(op);
  return Map(op.b, kSelect, {Map(op.b, kEqual, {op.inputs[kGuard], zero}), zero, Map(op.b, kCode, op.inputs)});
}

// The floored remainder by a positive `divisor`. It takes no division where `x` is known to lie from zero to twice the
// divisor, or within one divisor of zero.
Dense Modulo(Builder& b, const Dense& x, const Dense& divisor) {
  const Ranges::Range range = RangeOf(b, x);
  const int64_t least = RangeOf(b, divisor).least;
  if (range.least >= 0 && range.most / 2 < least)
    return Map(b, kSelect, {Map(b, kLess, {x, divisor}), x, Map(b, kSub, {x, divisor})});
  const Dense rest = range.least >= -least && range.most < least ? x : Map(b, kRem, {x, divisor});
  return Map(b, kSelect,
             {Map(b, kLess, {rest, Number(b, ConstantOf(x->dtype, 0))}), Map(b, kAdd, {rest, divisor}), rest});
}

// Toward zero, or downward if `kFloors`.
template <Opcode kCode, bool kFloors>
Dense Division(const TensorOp& op) {
  Builder& b = op.b;
  const bool is_float = IsFloat(op.dtype());
  if (is_float && kCode == kDiv) return Map(b, kFloors ? kFloor : kTrunc, {Map(b, kDiv, op.inputs)});
  const Dense& divisor = op.inputs[1];
  const Dense zero = ZeroLike(op);
  if (!is_float && kCode == kRem && kFloors && RangeOf(b, divisor).least > 0) return Modulo(b, op.inputs[0], divisor);
  if (!is_float) b.Require(ReduceAll(b, kAnd, Map(b, kNotEqual, {divisor, zero})), "integer division by zero");
  Dense truncated = is_float ? ByLibm(op, OpNamed("TruncateMod")) : Map(b, kCode, op.inputs);
  if (!kFloors) return truncated;
  const Dense rest = kCode == kRem ? truncated : Map(b, kRem, op.inputs);
  const Dense signs_differ = Map(b, kNotEqual, {Map(b, kLess, {rest, zero}), Map(b, kLess, {divisor, zero})});
  const Dense correction = kCode == kRem ? divisor : Number(b, ConstantOf(op.dtype(), -1));
  return Map(b, kSelect,
             {Map(b, kAnd, {Map(b, kNotEqual, {rest, zero}), signs_differ}), Map(b, kAdd, {truncated, correction}),
              truncated});
}

Dense BySquaring(Builder& b, const Dense& base, int exponent) {
  if (exponent == 1) return base;
  const Dense root = BySquaring(b, base, exponent / 2);
  const Dense square = Map(b, kMul, {root, root});
  return exponent % 2 == 0 ? square : Map(b, kMul, {square, base});
}

// `base` to a number of `halves` that is not zero.
Dense PowerOfHalves(Builder& b, Dense base, int halves) {
  const auto number = [&](double value) { return Number(b, FloatConstant(base->dtype, value)); };
  if (halves < 0) return Map(b, kDiv, {number(1), PowerOfHalves(b, base, -halves)});
  if (halves % 2 == 0) return BySquaring(b, base, halves / 2);
  // Unlike a root, such a power drops the signs of zero and of infinity.
  const Dense is_lowest = Map(b, kEqual, {base, number(-HUGE_VAL)});
  base = Map(b, kSelect, {is_lowest, number(HUGE_VAL), Map(b, kAdd, {base, number(0)})});
  const Dense root = Map(b, kSqrt, {base});
  return halves == 1 ? root : Map(b, kMul, {BySquaring(b, base, halves / 2), root});
}

Dense Power(const TensorOp& op) {
  // The error of squaring grows with the exponent.
  constexpr double kMaxSquared = 16;
  Builder& b = op.b;
  const Dense& exponent = op.inputs[1];
  if (const Operation* y = exponent->size() == 1 ? &b[exponent->scalars[0]].operation : nullptr;
      y && y->code == kConstant) {
    const double halves = 2 * (IsFloat(y->dtype) ? FloatOf(*y) : static_cast<double>(y->immediate));
    const bool is_simple = halves != 0 && halves == std::round(halves) && std::abs(halves) <= 2 * kMaxSquared;
    if (is_simple && (halves > 0 || IsFloat(op.dtype())))
      return Reshape(b, PowerOfHalves(b, op.inputs[0], static_cast<int>(halves)), op.shape());
  }
  if (IsInteger(op.dtype())) {
    b.Require(ReduceAll(b, kAnd, Map(b, kLessEqual, {ZeroLike(op), exponent})),
              "an integer cannot be raised to a negative power");
  }
  return ByLibrary(op);
}

// A negative number goes right as the complement of a positive one.
template <Opcode kCode>
Dense Shift(const TensorOp& op) {
  Builder& b = op.b;
  const Dense& x = op.inputs[0];
  const Dense widest = Number(b, IntConstant(op.dtype(), static_cast<int64_t>(8 * SizeOf(op.dtype())) - 1));
  const Dense count = Map(b, kMin, {Map(b, kMax, {op.inputs[1], ZeroLike(op)}), widest});
  if (kCode == kShiftLeft) return Map(b, kShiftLeft, {x, count});
  const Dense signs = Map(b, kNeg, {Map(b, kShiftRight, {x, widest})});
  return Map(b, kXor, {Map(b, kShiftRight, {Map(b, kXor, {x, signs}), count}), signs});
}

template <Opcode kCombine>
Dense Reduction(const TensorOp& op) {
  const auto axes = op.Axes(1, op.inputs[0]->rank());
  return axes ? Reshape(op.b, Reduce(op.b, kCombine, op.inputs[0], *axes), op.shape()) : nullptr;
}

template <Opcode kCombine>
Dense Running(const TensorOp& op) {
  const auto axes = op.Axes(1, op.inputs[0]->rank());
  if (!axes) return nullptr;
  const Attrs& attrs = op.node.attrs;
  return RunningTotals(op.b, op.inputs[0], {kCombine, axes->front(), attrs.Bool("exclusive"), attrs.Bool("reverse")});
}

Dense CheckFinite(const TensorOp& op) {
  Builder& b = op.b;
  const Dense& x = op.inputs[0];
  if (IsComputed(x)) Materialize(b, x);
  const ValueId has_nan = ReduceAll(b, kOr, Map(b, kIsNan, {x}));
  const ValueId has_infinity =
      ReduceAll(b, kOr, Map(b, kEqual, {Map(b, kAbs, {x}), Number(b, IdentityOf(kMin, x->dtype))}));
  const std::string message = Verbatim(op.node.attrs.String("message"));
  const auto refuse = [&](ValueId holds, std::string_view what) {
    b.Require(b.Apply(kNot, {holds}), Text(message, ": the tensor holds ", what));
  };
  refuse(b.Apply(kAnd, {has_nan, has_infinity}), "NaN and Inf");
  refuse(has_nan, "NaN");
  refuse(has_infinity, "Inf");
  return x;
}

// The first index of the extreme, which NaN never is.
template <Opcode kCombine>
Dense IndexOfExtreme(const TensorOp& op) {
  Builder& b = op.b;
  const auto axes = op.Axes(1, op.inputs[0]->rank());
  if (!axes) return nullptr;
  Dense x = op.inputs[0]->dtype == kBool ? Cast(b, op.inputs[0], kInt32) : op.inputs[0];
  if (IsFloat(x->dtype)) x = Map(b, kSelect, {Map(b, kIsNan, {x}), Number(b, IdentityOf(kCombine, x->dtype)), x});
  if (IsComputed(x)) Materialize(b, x);
  const Dense is_extreme = Map(b, kEqual, {x, Reduce(b, kCombine, x, *axes)});
  const Dense indices = Cast(b, IndicesAlong(b, x->shape, axes->front()), op.dtype());
  const Dense candidates = Map(b, kSelect, {is_extreme, indices, Number(b, IdentityOf(kMin, op.dtype()))});
  return Reshape(b, Reduce(b, kMin, candidates, *axes), op.shape());
}

// Input i, or its transpose. What is computed goes to memory first, in its own order.
Dense Matrices(const TensorOp& op, int i, bool is_transposed) {
  if (!is_transposed) return op.inputs[i];
  if (IsComputed(op.inputs[i])) Materialize(op.b, op.inputs[i]);
  return TransposeMatrices(op.b, op.inputs[i]);
}

Dense MatrixProduct(const TensorOp& op) {
  const Dense left = Matrices(op, 0, IsTransposed(op.node, 0));
  return Multiply(op.b, left, Matrices(op, 1, IsTransposed(op.node, 1)), op.addend, op.may_fuse);
}

Dense Solve(const TensorOp& op) {
  using Method = SmallSystems::Method;
  const Attrs& attrs = op.node.attrs;
  Method method = Method::kGeneral;
  if (attrs.Find("lower")) method = attrs.Bool("lower") != attrs.Bool("adjoint") ? Method::kLower : Method::kUpper;
  Dims square = op.shape();
  square.back() = op.inputs[0]->shape.back();
  const Dense matrices = BroadcastTo(op.b, Matrices(op, 0, attrs.Bool("adjoint")), square);
  return SolveSystems(op.b, method, matrices, BroadcastTo(op.b, op.inputs[1], op.shape()));
}

Dense Banded(const TensorOp& op) {
  const Attrs& attrs = op.node.attrs;
  return SolveBanded(op.b, op.inputs[0], BroadcastTo(op.b, op.inputs[1], op.shape()),
                     {attrs.Bool("lower"), attrs.Bool("adjoint")});
}

Dense Cholesky(const TensorOp& op) {
  return SolveSystems(op.b, SmallSystems::Method::kCholesky, op.inputs[0], nullptr);
}

constexpr TensorRule kRules[] = {
    {"Neg", Direct<kNeg>},
    {"Abs", Direct<kAbs>},
    {"Sign", Direct<kSign>},
    {"Floor", Direct<kFloor>},
    {"Ceil", Direct<kCeil>},
    {"Rint", Direct<kRint>},
    {"Sqrt", Direct<kSqrt>},
    {"Exp", Direct<kExp>},
    {"Log", Direct<kLog>},
    {"Sin", Direct<kSin>},
    {"Cos", Direct<kCos>},
    {"Tanh", Direct<kTanh>},
    {"Sigmoid", Direct<kSigmoid>},
    {"IsNan", Direct<kIsNan>},
    {"LogicalNot", Direct<kNot>},
    {"Cast", Direct<kCast>},
    {"AddV2", Direct<kAdd>},
    {"Sub", Direct<kSub>},
    {"Mul", Direct<kMul>},
    {"RealDiv", Direct<kDiv>},
    {"MulNoNan", ZeroKeeping<kMul, 1>},
    {"Xdivy", ZeroKeeping<kDiv, 0>},
    {"Maximum", Direct<kMax>},
    {"Minimum", Direct<kMin>},
    {"Equal", Direct<kEqual>},
    {"NotEqual", Direct<kNotEqual>},
    {"Less", Direct<kLess>},
    {"LessEqual", Direct<kLessEqual>},
    {"Greater", Mirrored<kLess>},
    {"GreaterEqual", Mirrored<kLessEqual>},
    {"LogicalAnd", Direct<kAnd>},
    {"LogicalOr", Direct<kOr>},
    {"BitwiseAnd", Direct<kAnd>},
    {"BitwiseOr", Direct<kOr>},
    {"BitwiseXor", Direct<kXor>},
    {"LeftShift", Shift<kShiftLeft>},
    {"RightShift", Shift<kShiftRight>},
    {"Bitcast", Direct<kBitcast>},
    {"SelectV2", Direct<kSelect>},
    {"FloorDiv", Division<kDiv, true>},
    {"FloorMod", Division<kRem, true>},
    {"TruncateDiv", Division<kDiv, false>},
    {"TruncateMod", Division<kRem, false>},
    {"Pow", Power},
    {"Sum", Reduction<kAdd>},
    {"Prod", Reduction<kMul>},
    {"Max", Reduction<kMax>},
    {"Min", Reduction<kMin>},
    {"All", Reduction<kAnd>},
    {"Any", Reduction<kOr>},
    {"Cumsum", Running<kAdd>},
    {"Cumprod", Running<kMul>},
    {"CheckNumerics", CheckFinite},
    {"ArgMax", IndexOfExtreme<kMax>},
    {"ArgMin", IndexOfExtreme<kMin>},
    {"MatMul", MatrixProduct},
    {"BatchMatMulV2", MatrixProduct},
    {"MatrixSolve", Solve},
    {"MatrixTriangularSolve", Solve},
    {"BandedTriangularSolve", Banded},
    {"Cholesky", Cholesky},
};

}  // namespace

bool IsMathOp(const OpDef& op) { return FindRule(kRules, op) || FindRule(kLibmFunctions, op) || op.scalar_function; }

Dense LowerMathOp(const TensorOp& op) {
  if (op.node.op->has(kElementwise)) {
    // Equal may be told to give a scalar for shapes that do not broadcast.
    Type joint = op.node.outputs[0];
    for (Port input : op.node.inputs) joint = Broadcast(joint, op.graph.type(input)).value_or(Type());
    if (!joint.SameShape(op.node.outputs[0])) return nullptr;
  }
  const TensorRule* rule = FindRule(kRules, *op.node.op);
  return rule ? rule->lower(op) : ByLibrary(op);
}

}  // namespace loopgrad::internal::native
