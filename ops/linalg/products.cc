#include "loopgrad/ops/linalg/products.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/linalg/linear_algebra.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/linalg/matrix_product.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// MatMul and its batched form give the same two options other names.
using OptionReader = MatMulOptions (*)(const Attrs& attrs);
MatMulOptions SingleOptions(const Attrs& attrs) { return {attrs.Bool("transpose_a"), attrs.Bool("transpose_b")}; }
MatMulOptions BatchOptions(const Attrs& attrs) { return {attrs.Bool("adj_x"), attrs.Bool("adj_y")}; }

Tensor SingleProduct(const Operand& a, const Operand& b, MatMulOptions options) {
  return Op("MatMul", {a, b}, {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}});
}

Tensor BatchProduct(const Operand& a, const Operand& b, MatMulOptions options) {
  return Op("BatchMatMulV2", {a, b}, {{"adj_x", options.transpose_a}, {"adj_y", options.transpose_b}});
}

absl::StatusOr<MatrixType> ProductType(const ShapeContext& c, MatMulOptions options) {
  LG_ASSIGN_OR_RETURN(MatrixType a, MatrixType::Of(c.input(0)));
  LG_ASSIGN_OR_RETURN(MatrixType b, MatrixType::Of(c.input(1)));
  a = a.Transposed(options.transpose_a);
  b = b.Transposed(options.transpose_b);
  if (a.columns.Contradicts(b.rows)) {
    return InvalidArgument("the left matrix has ", a.columns, " columns, but the right one has ", b.rows, " rows");
  }
  LG_ASSIGN_OR_RETURN(Type batch, Broadcast(a.batch, b.batch));
  return MatrixType{.batch = std::move(batch), .rows = a.rows, .columns = b.columns};
}

absl::Status MatMulShape(ShapeContext& c) {
  for (const Type& input : c.inputs()) {
    if (input.has_rank() && input.rank() != 2) return InvalidArgument("needs matrices, but got ", input);
  }
  LG_ASSIGN_OR_RETURN(const MatrixType product, ProductType(c, SingleOptions(c.attrs())));
  return c.Output(Type::Tensor(c.input(0).dtype(), {product.rows, product.columns}));
}

absl::Status BatchMatMulShape(ShapeContext& c) {
  LG_ASSIGN_OR_RETURN(const MatrixType product, ProductType(c, BatchOptions(c.attrs())));
  return c.Output(product.type());
}

template <OptionReader kOptions>
absl::Status ProductKernel(KernelContext& c) {
  const Array& a = c.input(0);
  const Array& b = c.input(1);
  Array& product = c.output();
  const auto [transpose_a, transpose_b] = kOptions(c.attrs());
  const ProductLayout layout{Rows(product), transpose_a ? Rows(a) : Columns(a), Columns(product), transpose_a,
                             transpose_b};
  DispatchNumeric(a.dtype(), [&]<typename T> {
    ForEachMatrix(a, b, product, [&](int64_t a_start, int64_t b_start, int64_t start) {
      MultiplyMatrices(layout, a.data<T>() + a_start, b.data<T>() + b_start, product.data<T>() + start);
    });
  });
  return absl::OkStatus();
}

using Product = Tensor (*)(const Operand& a, const Operand& b, MatMulOptions options);

// The factor that the cotangent is multiplied by for the gradient of input i. A whole row or column of it is unused
// if the cotangent is zero along the one that meets it, as for a padded row of a batch.
Tensor OtherFactor(VjpContext& c, int i, MatMulOptions options) {
  const Tensor& factor = c.input(1 - i);
  return Masked(factor, [&] {
    const Tensor d = c.cotangent();
    // A matrix that the batch shares stays one matrix.
    std::vector<int64_t> axes(TypeOf(factor).rank() == 2 ? std::max(TypeOf(d).rank() - 2, 0) : 0);
    std::iota(axes.begin(), axes.end(), 0);
    axes.push_back(i == 0 ? -2 : -1);
    const bool meets_rows = i == 0 ? options.transpose_b : !options.transpose_a;
    return Op("ExpandDims", {All(d == 0, axes), meets_rows ? -1 : -2});
  });
}

// The gradient of input i, with the batch axes of the result.
Tensor ProductGradient(VjpContext& c, int i, MatMulOptions options, Product multiply) {
  const auto [transpose_a, transpose_b] = options;
  const Tensor other = OtherFactor(c, i, options);
  const Tensor d = c.cotangent();
  if (i == 0) return transpose_a ? multiply(other, d, {transpose_b, true}) : multiply(d, other, {false, !transpose_b});
  return transpose_b ? multiply(d, other, {true, transpose_a}) : multiply(other, d, {!transpose_a, false});
}

void MatMulVjp(VjpContext& c) {
  for (int i = 0; i < 2; ++i) {
    if (c.wants(i)) c.Add(i, ProductGradient(c, i, SingleOptions(c.attrs()), SingleProduct));
  }
}

// Whether the right operand is one matrix that multiplies every row of the left, as a layer's weights do.
bool SharesRightMatrix(const VjpContext& c) {
  const Type b = c.type(1);
  return !BatchOptions(c.attrs()).transpose_a && b.rank() == 2 && b.is_static() && b.element_count() != 0;
}

// The sum over a batch of products, as one product of all the rows.
Tensor ProductOfRows(const Operand& a, const Operand& b, MatMulOptions options) {
  const auto rows = [](const Tensor& x) { return Op("Reshape", {x, Op("Pack", {-1, DimOf(x, -1)})}); };
  return SingleProduct(rows(a.tensor()), rows(b.tensor()), options);
}

void BatchMatMulVjp(VjpContext& c) {
  for (int i = 0; i < 2; ++i) {
    if (!c.wants(i)) continue;
    const Tensor gradient =
        ProductGradient(c, i, BatchOptions(c.attrs()), i == 1 && SharesRightMatrix(c) ? ProductOfRows : BatchProduct);
    c.Add(i, Unbroadcast(gradient, c.input(i), gradient));
  }
}

Tensors ExpandMixedProduct(const ExpandContext& c) {
  const DType dtype = c.attrs().Get<DType>("Tout");
  return {BatchProduct(CastTo(c.input(0), dtype), CastTo(c.input(1), dtype), BatchOptions(c.attrs()))};
}

absl::Status CrossShape(ShapeContext& c) {
  const std::optional<Type> both = Merge(c.input(0).WithoutValues(), c.input(1).WithoutValues());
  if (both && (!both->has_rank() || (both->rank() > 0 && !both->dims().back().Contradicts(3)))) return c.Output(*both);
  return InvalidArgument("needs two tensors of one shape, whose last size is 3");
}

Tensors ExpandCross(const ExpandContext& c) {
  const Tensors a = Unstack(c.input(0), 3, -1);
  const Tensors b = Unstack(c.input(1), 3, -1);
  return {Stack({a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]}, -1)};
}

}  // namespace

void AddProductOps(OpTable& table) {
  table.Add({.name = "Cross",
             .signature = "a: T, b: T -> product: T; T in numeric",
             .traits = kTakesEveryDType,
             .shape = CrossShape,
             .expand = ExpandCross});
  table.Add({.name = "MatMul",
             .signature = "a: T, b: T -> product: T; T in numeric, transpose_a: bool = false, "
                          "transpose_b: bool = false, grad_a: bool = false, grad_b: bool = false",
             .traits = kMultilinear,
             .cost = Cost::kHeavy,
             .shape = MatMulShape,
             .kernel = ProductKernel<SingleOptions>,
             .vjp = MatMulVjp});
  table.Add({.name = "BatchMatMulV2",
             .signature = "x: T, y: T -> output: T; T in numeric, adj_x: bool = false, adj_y: bool = false, "
                          "grad_x: bool = false, grad_y: bool = false",
             .traits = kMultilinear,
             .cost = Cost::kHeavy,
             .shape = BatchMatMulShape,
             .kernel = ProductKernel<BatchOptions>,
             .vjp = BatchMatMulVjp});
  table.AddAlias("BatchMatMul", "BatchMatMulV2");
  table.Add({.name = "BatchMatMulV3",
             .signature = "x: Ta, y: Tb -> output: Tout; Ta in numeric, Tb in numeric, Tout: type, "
                          "adj_x: bool = false, adj_y: bool = false, grad_x: bool = false, grad_y: bool = false",
             .traits = kMultilinear,
             .cost = Cost::kHeavy,
             .expand = ExpandMixedProduct});
}

}  // namespace internal

Tensor MatMul(const Operand& a, const Operand& b, MatMulOptions options) {
  using internal::Op;
  const int a_rank = internal::TypeOf(a.tensor()).rank();
  const int b_rank = internal::TypeOf(b.tensor()).rank();
  if (a_rank == 1) {
    const Operand row(Op("ExpandDims", {a, 0}), internal::TensorAccess::Location(a));
    const Tensor product = MatMul(row, b, {.transpose_b = options.transpose_b});
    return Squeeze(product, b_rank == 1 ? -1 : -2);
  }
  if (b_rank == 1) {
    return Squeeze(MatMul(a, Op("ExpandDims", {b, 1}), {.transpose_a = options.transpose_a}), -1);
  }
  // The product of batches knows only the conjugate transpose.
  if (internal::IsComplex(a.tensor().dtype()) && (options.transpose_a || options.transpose_b)) {
    return MatMul(options.transpose_a ? MatrixTranspose(a) : a, options.transpose_b ? MatrixTranspose(b) : b);
  }
  return a_rank == 2 && b_rank == 2 ? internal::SingleProduct(a, b, options) : internal::BatchProduct(a, b, options);
}

Tensor Cross(const Operand& a, const Operand& b) { return internal::Op("Cross", {a, b}); }

}  // namespace loopgrad
