// The builders of ops, by their C++ names. The package gives them those of NumPy.

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/table.h"
#include "python/binding/calls.h"

struct loopgrad::internal::SubscriptAccess {
  static Tensor Apply(const Tensor& x, absl::Span<const Subscript> subscripts, const Tensor& values = {}) {
    return Subscript::Apply(x, subscripts, values);
  }
};

namespace loopgrad::internal::python {
namespace {

using In = const Operand&;

// An Operand comes from any object, and other parameters as they are.
template <typename Parameter>
using Given = std::conditional_t<std::same_as<Parameter, In>, py::handle, Parameter>;

Operand Converted(py::handle value) { return OperandOf(value); }

template <typename T>
T Converted(T value) {
  return value;
}

template <typename... Parameters>
void Bind(py::module_& module, std::initializer_list<std::pair<const char*, Tensor (*)(Parameters...)>> builders) {
  for (const auto& [name, builder] : builders) {
    module.def(name, [builder](Given<Parameters>... given) {
      const std::tuple operands(Converted(given)...);
      return RunForOne([&] { return std::apply(builder, operands); });
    });
  }
}

Subscript SubscriptOf(py::handle item) {
  if (item.is_none()) return kNewAxis;
  if (item.is(py::ellipsis())) return kEllipsis;
  if (PyLong_Check(item.ptr())) return item.cast<int64_t>();
  if (!PySlice_Check(item.ptr())) return item.cast<Tensor>();
  const auto part = [&](const char* name) {
    return item.attr(name).is_none() ? std::nullopt : std::optional(OperandOf(item.attr(name)));
  };
  return Slice(part("start"), part("stop"), part("step").value_or(1));
}

std::vector<Subscript> SubscriptsOf(const py::list& items) {
  std::vector<Subscript> subscripts;
  for (const py::handle item : items) subscripts.push_back(SubscriptOf(item));
  return subscripts;
}

void BindPlainOps(py::module_& module) {
  // clang-format off
  Bind<In>(module, {
      {"Abs", Abs}, {"Acos", Acos}, {"Acosh", Acosh}, {"Angle", Angle}, {"ArgSort", ArgSort}, {"ArgWhere", ArgWhere},
      {"Asin", Asin}, {"Asinh", Asinh}, {"Atan", Atan}, {"Atanh", Atanh}, {"BitwiseNot", BitwiseNot}, {"Ceil", Ceil},
      {"Cholesky", Cholesky}, {"Conj", Conj}, {"Cos", Cos}, {"Cosh", Cosh}, {"Det", Det}, {"Digamma", Digamma},
      {"Dimensions", Dimensions}, {"Elu", Elu}, {"Erf", Erf}, {"Erfc", Erfc}, {"Erfinv", Erfinv}, {"Exp", Exp},
      {"Expm1", Expm1}, {"Floor", Floor}, {"Identity", Identity}, {"Imag", Imag}, {"Inverse", Inverse},
      {"IsFinite", IsFinite}, {"IsInf", IsInf}, {"IsNan", IsNan}, {"Lgamma", Lgamma}, {"Log", Log}, {"Log1p", Log1p},
      {"LogAbsDet", LogAbsDet}, {"LogSoftmax", LogSoftmax}, {"MatrixExp", MatrixExp},
      {"MatrixTranspose", MatrixTranspose}, {"Ndtri", Ndtri}, {"OnesLike", OnesLike}, {"Real", Real},
      {"Reciprocal", Reciprocal}, {"Relu", Relu}, {"Round", Round}, {"Rsqrt", Rsqrt}, {"Selu", Selu},
      {"Sigmoid", Sigmoid}, {"Sign", Sign}, {"Sin", Sin}, {"Sinh", Sinh}, {"Size", Size}, {"Softmax", Softmax},
      {"Softplus", Softplus}, {"Sort", Sort}, {"Sqrt", Sqrt}, {"Square", Square}, {"StopGradient", StopGradient},
      {"Tan", Tan}, {"Tanh", Tanh}, {"ZerosLike", ZerosLike}, {"Neg", loopgrad::operator-},
      {"Not", loopgrad::operator!}});
  Bind<In, In>(module, {
      {"ArgMax", ArgMax}, {"ArgMin", ArgMin}, {"Atan2", Atan2}, {"BitwiseAnd", BitwiseAnd}, {"BitwiseOr", BitwiseOr},
      {"BitwiseXor", BitwiseXor}, {"BroadcastTo", BroadcastTo}, {"Cross", Cross}, {"FloorDiv", FloorDiv},
      {"Full", Full}, {"Gather", Gather}, {"InverseRealFft", InverseRealFft}, {"LeftShift", LeftShift},
      {"Maximum", Maximum}, {"Minimum", Minimum}, {"NextAfter", NextAfter}, {"Pow", Pow}, {"Reshape", Reshape},
      {"RightShift", RightShift}, {"Solve", Solve}, {"Tile", Tile}, {"Transpose", Transpose}, {"Xlogy", Xlogy},
      {"Add", loopgrad::operator+}, {"Sub", loopgrad::operator-}, {"Mul", loopgrad::operator*},
      {"Div", loopgrad::operator/}, {"Mod", loopgrad::operator%}, {"Less", loopgrad::operator<},
      {"LessEqual", loopgrad::operator<=}, {"Greater", loopgrad::operator>}, {"GreaterEqual", loopgrad::operator>=},
      {"Equal", loopgrad::operator==}, {"NotEqual", loopgrad::operator!=}, {"And", loopgrad::operator&&},
      {"Or", loopgrad::operator||}});
  // clang-format on
  Bind<In, In, In>(module, {{"Clip", Clip},
                            {"Range", Range},
                            {"LinSpace", LinSpace},
                            {"ScatterAdd", ScatterAdd},
                            {"ScatterSet", ScatterSet},
                            {"SegmentSum", SegmentSum},
                            {"Where", Where}});
  Bind<In, int>(module, {{"Broadcast", loopgrad::Broadcast},
                         {"Diag", Diag},
                         {"Diagonal", Diagonal},
                         {"ExpandDims", ExpandDims},
                         {"Fft", Fft},
                         {"Flip", Flip},
                         {"InverseFft", InverseFft},
                         {"RealFft", RealFft},
                         {"Squeeze", Squeeze},
                         {"Tril", Tril},
                         {"Triu", Triu},
                         {"SizeAlong", Size}});
  Bind<In, DType>(module, {{"Bitcast", Bitcast}, {"Cast", Cast}, {"Eye", Eye}});
  Bind<In, In, DType>(module, {{"OneHot", OneHot}, {"RandomNormal", RandomNormal}, {"RandomUniform", RandomUniform}});
  Bind<In, In, int>(module, {{"Roll", Roll}, {"Take", Take}});
  Bind<In, In, In, In>(module, {{"RandomInt", RandomInt}});
  Bind<In, In, int64_t, int>(module, {{"Window", Window}});
}

// Lambdas put the options into plain parameters.
void BindOpsWithOptions(py::module_& module) {
  using Reducer = Tensor (*)(In, In, ReduceOptions);
  for (const auto& [name, reduce] : std::initializer_list<std::pair<const char*, Reducer>>{{"AllOf", All},
                                                                                           {"AnyOf", Any},
                                                                                           {"LogSumExp", LogSumExp},
                                                                                           {"Max", Max},
                                                                                           {"Mean", Mean},
                                                                                           {"Min", Min},
                                                                                           {"Norm", Norm},
                                                                                           {"Prod", Prod},
                                                                                           {"Sum", Sum},
                                                                                           {"Variance", Variance}}) {
    module.def(name, [reduce](const Tensor& x, const std::vector<int64_t>& axes, bool keep_dims) {
      return RunForOne([&] { return reduce(x, axes, {keep_dims}); });
    });
  }
  Bind<In, int>(module, {{"Cumsum", [](In x, int axis) { return Cumsum(x, axis); }},
                         {"Cumprod", [](In x, int axis) { return Cumprod(x, axis); }}});
  Bind<In, In>(module, {{"Complex", Complex}, {"MatMul", [](In a, In b) { return MatMul(a, b); }}});
  Bind<In, In, bool>(module, {{"SearchSorted",
                               [](In sorted, In values, bool is_right) {
                                 return SearchSorted(sorted, values, is_right ? Side::kRight : Side::kLeft);
                               }},
                              {"SolveTriangular",
                               [](In a, In b, bool is_lower) { return SolveTriangular(a, b, {.lower = is_lower}); }}});
  Bind<In, std::string_view>(module, {{"Assert", Assert}});
  Bind<In, int64_t>(module, {{"AllGather", AllGather}});
  Bind<const Tensors&, int>(module,
                            {{"Concatenate", [](const Tensors& parts, int axis) { return Concatenate(parts, axis); }},
                             {"Stack", [](const Tensors& parts, int axis) { return Stack(parts, axis); }}});
  Bind<const Tensors&, std::string_view>(
      module,
      {{"Einsum",
        [](const Tensors& xs, std::string_view equation) {
          return xs.size() == 1 ? Einsum(equation, xs[0]) : Einsum(equation, xs[0], xs[1]);
        }},
       {"Print", [](const Tensors& xs, std::string_view format) { return PrintLine(format, AsOperands(xs)); }}});
  module.def("Interpolate", [](const Tensor& x, const Tensor& points, const Tensor& values) {
    return RunForOne([&] { return Interpolate(x, points, values); });
  });
  module.def("Pad", [](const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& widths, const Tensor& value) {
    std::vector<Margin> margins(widths.size());
    for (size_t i = 0; i < widths.size(); ++i) margins[i] = {widths[i].first, widths[i].second};
    return RunForOne([&] { return Pad(x, margins, value); });
  });
  module.def("Index", [](const Tensor& x, const py::list& items) {
    const std::vector<Subscript> subscripts = SubscriptsOf(items);
    return subscripts.empty() ? x : RunForOne([&] { return SubscriptAccess::Apply(x, subscripts); });
  });
  module.def("SetIndex", [](const Tensor& x, const py::list& items, const Tensor& values) {
    const std::vector<Subscript> subscripts = SubscriptsOf(items);
    return RunForOne([&] { return SubscriptAccess::Apply(x, subscripts, values); });
  });
}

template <typename Factors, auto... kParts>
void BindParts(py::module_& module, const char* name, Factors (*builder)(In)) {
  module.def(name, [builder](const Tensor& x) {
    return RunForAll([&] {
      const Factors factors = builder(x);
      return Tensors{factors.*kParts...};
    });
  });
}

}  // namespace

void BindOps(py::module_& module) {
  BindPlainOps(module);
  BindOpsWithOptions(module);
  BindParts<QrFactors, &QrFactors::q, &QrFactors::r>(module, "Qr", Qr);
  BindParts<SvdFactors, &SvdFactors::u, &SvdFactors::s, &SvdFactors::v>(module, "Svd", Svd);
  BindParts<Eigenpairs, &Eigenpairs::values, &Eigenpairs::vectors>(module, "Eigh", Eigh);
  BindParts<ValuesAndIndices, &ValuesAndIndices::values, &ValuesAndIndices::indices>(module, "Unique", Unique);
  module.def("Unstack",
             [](const Tensor& x, int count, int axis) { return RunForAll([&] { return Unstack(x, count, axis); }); });
  module.def("AllReduce", [](const Tensors& xs, int reduction) {
    return RunForAll([&] { return AllReduce(xs, static_cast<Reduction>(reduction)); });
  });
}

}  // namespace loopgrad::internal::python
