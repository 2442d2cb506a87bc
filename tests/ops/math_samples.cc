// Samples of the elementwise ops, reductions, products and linear algebra.

#include <tuple>

#include "tests/ops/samples.h"

namespace loopgrad::testing {
namespace {

using internal::Array;
using internal::Attrs;
using internal::Sizes;

Array Positive(const Sizes& sizes) { return Uniform(sizes, 0.5, 2.5); }

// Eleven elements fill a vector register and leave some over.
Array AwayFromWholeNumbers() { return Doubles({11}, {-3.3, -2.6, -1.2, -0.7, -0.1, 0.2, 0.8, 1.4, 2.3, 3.7, 5.1}); }

// Symmetric and positive definite if asked, and always well conditioned.
Array Dominant(const Sizes& sizes, bool symmetric = false) {
  Array array = Uniform(sizes);
  const int64_t order = sizes.back();
  for (int64_t start = 0; start < array.size(); start += order * order) {
    double* a = array.data<double>() + start;
    for (int64_t i = 0; i < order; ++i) {
      a[i * order + i] += static_cast<double>(order) + 1;
      for (int64_t j = 0; symmetric && j < i; ++j) a[j * order + i] = a[i * order + j];
    }
  }
  return array;
}

// It cannot be solved without exchanging rows, and its determinant is negative.
Array NeedsPivoting() { return Doubles({3, 3}, {0, 2, 1, 3, 0.5, -1, 1, -0.5, 4}); }

void AddUnary(Samples& samples) {
  for (const char* op :
       {"Neg",  "Abs",    "Sign",     "Floor",    "Ceil",  "Rint",  "Round",    "Exp",      "Expm1",
        "Sin",  "Cos",    "Atan",     "Sinh",     "Cosh",  "Tanh",  "Asinh",    "Sigmoid",  "Erf",
        "Erfc", "Square", "Softplus", "Softsign", "IsNan", "IsInf", "IsFinite", "OnesLike", "L2Loss"}) {
    samples.push_back({op, {AwayFromWholeNumbers()}});
  }
  for (const char* op : {"Sqrt", "Rsqrt", "Reciprocal", "Log", "Log1p", "Lgamma", "Digamma"})
    samples.push_back({op, {Positive({2, 3})}});
  for (const char* op : {"Tan", "Asin", "Acos", "Atanh", "Erfinv"}) samples.push_back({op, {Uniform({5}, -0.8, 0.8)}});
  for (const char* op : {"Neg", "Abs", "Sign", "Square", "Round", "OnesLike"})
    samples.push_back({op, {Ints({-3, 0, 7})}});
  samples.push_back({"Acosh", {Uniform({3}, 1.5, 4)}});
  samples.push_back({"Ndtri", {Uniform({3}, 0.1, 0.9)}});
  samples.push_back({"LogicalNot", {Bools({2}, {0, 1})}});
  samples.push_back({"CheckNumerics", {Uniform({3})}, {{"message", std::string("x")}}});
  for (DType to : {kFloat64, kInt32, kInt64, kBool}) {
    for (const Array& x : {AwayFromWholeNumbers(), Ints({-3, 0, 7}), Bools({2}, {0, 1})})
      samples.push_back({"Cast", {x}, {{"DstT", to}}});
  }
}

void AddBinary(Samples& samples) {
  for (const char* op : {"AddV2", "Sub", "Mul", "Div", "Pow", "Maximum", "Minimum", "SquaredDifference", "Less",
                         "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"}) {
    samples.push_back({op, {Positive({2, 1, 3}), Positive({2, 1})}});
    samples.push_back({op, {Ints({-7, 0, 2, 5}), Int(2)}});
  }
  for (const char* op : {"RealDiv", "Atan2", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "ApproximateEqual"}) {
    samples.push_back({op, {Uniform({2, 3}), Positive({3})}});
  }
  for (const char* op : {"Xdivy", "Xlogy", "Xlog1py"}) samples.push_back({op, {Doubles({2}, {0, 1}), Positive({2})}});
  for (const char* op : {"FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod"}) {
    samples.push_back({op, {Doubles({4}, {-7.3, -0.4, 2.2, 5.9}), Doubles({2, 1}, {1.7, -2.5})}});
    samples.push_back({op, {Ints({-7, 0, 6, INT32_MIN}), Ints({3, 1}, {3, -3, -1})}});
  }
  for (const char* op :
       {"TanhGrad", "SigmoidGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "SoftplusGrad", "SoftsignGrad"}) {
    samples.push_back({op, {Positive({3}), Uniform({3}, 0.2, 1)}});
  }
  for (const char* op : {"SqrtGrad", "RsqrtGrad", "ReciprocalGrad"})
    samples.push_back({op, {Positive({2}), Doubles({2}, {0, -1})}});
  for (const char* op : {"LogicalAnd", "LogicalOr", "Equal", "NotEqual"})
    samples.push_back({op, {Bools({2}, {0, 1}), Bools({2, 1}, {0, 1})}});
  samples.push_back({.op = "Polygamma", .inputs = {Doubles({3}, {0, 1, 2}), Positive({3})}, .held_input = 0});
}

void AddSelections(Samples& samples) {
  samples.push_back({"SelectV2", {Bools({3}, {1, 0, 1}), Uniform({2, 1}), Uniform({})}});
  samples.push_back({"Select", {Bools({2}, {1, 0}), Uniform({2, 2}), Uniform({2, 2})}});
  samples.push_back({"Select", {Bools({}, {0}), Uniform({3}), Uniform({3})}});
  samples.push_back({"ClipByValue", {AwayFromWholeNumbers(), Doubles({}, {-1}), Doubles({}, {2})}});
}

void AddReductions(Samples& samples) {
  for (const Array& axes : {Int(-1), Ints({0}), Ints({2, 0}), Ints({0, 1, 2}), Ints({})}) {
    for (bool keep : {false, true}) {
      const Attrs attrs = {{"keep_dims", keep}};
      for (const char* op : {"Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm"})
        samples.push_back({op, {Positive({2, 2, 3}), axes}, attrs});
      for (const char* op : {"All", "Any"}) samples.push_back({op, {Bools({2, 1, 2}, {1, 1, 0, 1}), axes}, attrs});
    }
  }
  for (const char* op : {"Sum", "Mean", "Prod", "Max", "Min", "ArgMax", "ArgMin"})
    samples.push_back({op, {Ints({2, 3}, {-4, 2, 2, 5, -1, -1}), Int(1)}});
  for (const char* op : {"ArgMax", "ArgMin"})
    samples.push_back({op, {Uniform({2, 3, 2}), Int(-2)}, {{"output_type", kInt32}}});
  const Array with_zeros = Doubles({3, 3}, {2, 0, 3, 0, 0, -1, 0.5, 1.5, -2});
  samples.push_back({"Prod", {with_zeros, Int(1)}});
  for (const char* op : {"Cumsum", "Cumprod"}) {
    for (int flags = 0; flags < 4; ++flags) {
      const Attrs attrs = {{"exclusive", flags % 2 == 1}, {"reverse", flags >= 2}};
      samples.push_back({op, {with_zeros, Int(-1)}, attrs});
      samples.push_back({op, {Uniform({4, 2}), Int(0)}, attrs});
    }
  }
}

void AddProducts(Samples& samples) {
  for (int flags = 0; flags < 4; ++flags) {
    const bool a = flags % 2 == 1;
    const bool b = flags >= 2;
    const Array right = Uniform(b ? Sizes{4, 3} : Sizes{3, 4});
    const Attrs batch_attrs = {{"adj_x", a}, {"adj_y", b}};
    samples.push_back(
        {"MatMul", {Uniform(a ? Sizes{3, 2} : Sizes{2, 3}), right}, {{"transpose_a", a}, {"transpose_b", b}}});
    samples.push_back({"BatchMatMulV2", {Uniform({2, 3, 3}), right}, batch_attrs});
    samples.push_back({"BatchMatMulV2", {Uniform({2, 1, 2, 2}), Uniform({3, 2, 2})}, batch_attrs});
  }
  samples.push_back({"MatMul", {Uniform({9, 7}), Uniform({7, 10})}});
  samples.push_back({"MatMul", {Ints({1, 2}, {1, 2}), Ints({2, 1}, {3, -4})}});
  samples.push_back({"BatchMatMulV3", {Uniform({2, 1, 2}), Uniform({2, 2, 3})}, {{"Tout", kFloat64}}});
  for (const char* equation : {"ijk->kij", "iji->j", "...k->k...", "ijk->jjk"}) {
    samples.push_back({"Einsum", {Uniform({2, 3, 2})}, {{"equation", std::string(equation)}}});
  }
  for (const char* equation : {"bij,jk->bik", "bij,jb->ib", "iji,kl->jl", "...j,jk->k...", "ijk,ki->"}) {
    samples.push_back({"Einsum", {Uniform({2, 3, 2}), Uniform({2, 2})}, {{"equation", std::string(equation)}}});
  }
}

void AddLinearAlgebra(Samples& samples) {
  for (const Sizes& sizes : {Sizes{1, 1}, Sizes{4, 4}, Sizes{2, 3, 3}}) {
    samples.push_back({.op = "Cholesky", .inputs = {Dominant(sizes, true)}, .symmetric = true});
  }
  for (const char* op : {"LogMatrixDeterminant", "MatrixDeterminant"}) {
    samples.push_back({op, {NeedsPivoting()}});
    samples.push_back({op, {Dominant({2, 2, 2})}});
  }
  for (bool adjoint : {false, true}) {
    samples.push_back({"MatrixSolve", {NeedsPivoting(), Uniform({3, 2})}, {{"adjoint", adjoint}}});
    samples.push_back({"MatrixSolve", {Dominant({2, 2, 2}), Uniform({2, 2, 1})}, {{"adjoint", adjoint}}});
    samples.push_back({"MatrixInverse", {Dominant({2, 3, 3})}, {{"adjoint", adjoint}}});
    for (bool lower : {false, true}) {
      const Attrs attrs = {{"adjoint", adjoint}, {"lower", lower}};
      samples.push_back({"MatrixTriangularSolve", {Dominant({3, 3}), Uniform({3, 2})}, attrs});
      samples.push_back({"MatrixTriangularSolve", {Dominant({2, 1, 2, 2}), Uniform({2, 2, 1})}, attrs});
      samples.push_back({"BandedTriangularSolve", {Uniform({3, 4}, 1, 2), Uniform({2, 4, 2})}, attrs});
    }
  }
}

void AddDiagonals(Samples& samples) {
  samples.push_back({"Diag", {Uniform({2, 2})}});
  samples.push_back({"DiagPart", {Uniform({2, 1, 2, 1})}});
  samples.push_back({"MatrixDiag", {Uniform({2, 3})}});
  samples.push_back({"MatrixDiagPart", {Uniform({2, 3, 2})}});
  samples.push_back({"MatrixSetDiag", {Uniform({3, 2}), Uniform({2})}});
  samples.push_back({"MatrixDiagV2", {Uniform({2}), Int(1), Int(-1), Int(-1), Uniform({})}});
  samples.push_back({"MatrixDiagV2", {Uniform({3, 2}), Ints({0, 2}), Int(-1), Int(-1), Uniform({})}});
  samples.push_back({"MatrixDiagPartV2", {Uniform({3, 4}), Int(-1), Uniform({})}});
  samples.push_back({"MatrixSetDiagV2", {Uniform({3, 3}), Uniform({2, 3}), Ints({0, 1})}});
  for (const char* align : {"LEFT_RIGHT", "RIGHT_LEFT"}) {
    const Attrs attrs = {{"align", std::string(align)}};
    samples.push_back({"MatrixDiagV3", {Uniform({4, 3}), Ints({-1, 2}), Int(3), Int(4), Uniform({})}, attrs});
    samples.push_back({"MatrixDiagPartV3", {Uniform({2, 3, 4}), Ints({-1, 2}), Uniform({})}, attrs});
    samples.push_back({"MatrixSetDiagV3", {Uniform({3, 4}), Uniform({4, 3}), Ints({-1, 2})}, attrs});
  }
  samples.push_back({"MatrixBandPart", {Uniform({2, 3, 4}), Int(1), Int(0)}});
  samples.push_back({"MatrixBandPart", {Uniform({3, 3}), Int(-1), Int(1)}});
}

// Too large for native code to unroll or inline, with sizes that leave a remainder after every block and vector.
void AddLarge(Samples& samples) {
  for (int flags = 0; flags < 4; ++flags) {
    const bool a = flags % 2 == 1;
    const bool b = flags >= 2;
    for (const auto& [rows, inner, columns] : {std::tuple(67, 131, 45), {1, 67, 37}, {37, 67, 1}}) {
      const Array left = Uniform(a ? Sizes{inner, rows} : Sizes{rows, inner});
      const Array right = Uniform(b ? Sizes{columns, inner} : Sizes{inner, columns});
      samples.push_back({"MatMul", {left, right}, {{"transpose_a", a}, {"transpose_b", b}}});
    }
  }
  samples.push_back({"BatchMatMulV2", {Uniform({3, 1, 13, 19}), Uniform({2, 19, 21})}});
  for (const Array& axes : {Int(0), Int(1), Int(2), Ints({0, 2})}) {
    for (const char* op : {"Sum", "Max"}) samples.push_back({op, {Uniform({5, 7, 37}), axes}});
  }
  samples.push_back({"Cumsum", {Uniform({19, 21}), Int(0)}});
  samples.push_back({"MatrixSolve", {Dominant({19, 19}), Uniform({19, 3})}});
  samples.push_back({.op = "Cholesky", .inputs = {Dominant({19, 19}, true)}, .symmetric = true});
}

}  // namespace

void AddMathSamples(Samples& samples) {
  AddUnary(samples);
  AddBinary(samples);
  AddSelections(samples);
  AddReductions(samples);
  AddProducts(samples);
  AddLinearAlgebra(samples);
  AddDiagonals(samples);
  AddLarge(samples);
}

}  // namespace loopgrad::testing
