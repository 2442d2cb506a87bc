// Naming an op so that the compiler checks the name.

#ifndef LOOPGRAD_OPS_NAMES_H_
#define LOOPGRAD_OPS_NAMES_H_

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "loopgrad/graph/op_def.h"

namespace loopgrad::internal {

// Every op of the table, without aliases. A test keeps the two alike.
// clang-format off
inline constexpr std::string_view kOpNames[] = {
    "Abs", "Acos", "Acosh", "AddN", "AddV2", "All", "Any", "ApproximateEqual", "ArgMax", "ArgMin", "Asin", "Asinh",
    "Assert", "AssignAddVariableOp", "AssignSubVariableOp", "AssignVariableOp", "Atan", "Atan2", "Atanh", "AvgPool",
    "AvgPoolGrad", "BandedTriangularSolve", "BatchMatMulV2", "BatchMatMulV3", "BiasAdd", "BiasAddGrad", "BiasAddV1",
    "BroadcastArgs", "BroadcastGradientArgs", "BroadcastTo", "Case", "Cast", "Ceil", "CheckNumerics", "Cholesky",
    "ClipByValue", "Concat", "ConcatOffset", "ConcatV2", "Const", "Conv2D", "Conv2DBackpropFilter",
    "Conv2DBackpropInput", "Cos", "Cosh", "Cumprod", "Cumsum", "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropFilter", "DepthwiseConv2dNativeBackpropInput", "Diag", "DiagPart", "Digamma",
    "DisableCopyOnRead", "Div", "DivNoNan", "DynamicPartition", "DynamicStitch", "Einsum", "Elu", "EluGrad",
    "EmptyTensorList", "EnsureShape", "Equal", "Erf", "Erfc", "Erfinv", "EuclideanNorm", "Exp", "ExpandDims",
    "Expm1", "Fill", "Floor", "FloorDiv", "FloorMod", "FusedBatchNorm", "FusedBatchNormGrad",
    "FusedBatchNormGradV2", "FusedBatchNormGradV3", "FusedBatchNormV2", "FusedBatchNormV3", "Gather", "GatherNd",
    "GatherV2", "Greater", "GreaterEqual", "Identity", "IdentityN", "If", "InvertPermutation", "IsFinite", "IsInf",
    "IsNan", "L2Loss", "LeakyRelu", "LeakyReluGrad", "Less", "LessEqual", "Lgamma", "LinSpace", "Log", "Log1p",
    "LogMatrixDeterminant", "LogSoftmax", "LogicalAnd", "LogicalNot", "LogicalOr", "MatMul", "MatrixBandPart",
    "MatrixDeterminant", "MatrixDiag", "MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", "MatrixDiagV2",
    "MatrixDiagV3", "MatrixInverse", "MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", "MatrixSolve",
    "MatrixTriangularSolve", "Max", "MaxPool", "MaxPoolGrad", "MaxPoolGradGrad", "Maximum", "Mean", "Min",
    "Minimum", "MirrorPad", "MirrorPadGrad", "Mul", "MulNoNan", "Ndtri", "Neg", "NoOp", "NotEqual", "OneHot",
    "OnesLike", "OptionalFromValue", "OptionalGetValue", "OptionalHasValue", "OptionalNone", "Pack", "Pad", "PadV2",
    "Placeholder", "PlaceholderWithDefault", "Polygamma", "Pow", "PreventGradient", "PrintV2", "Prod",
    "RandomStandardNormal", "RandomUniform", "RandomUniformInt", "Range", "Rank", "ReadVariableOp", "RealDiv",
    "Reciprocal", "ReciprocalGrad", "Relu", "Relu6", "Relu6Grad", "ReluGrad", "Reshape", "ResourceGather",
    "ResourceGatherNd", "ResourceScatterAdd", "ResourceScatterMax", "ResourceScatterMin", "ResourceScatterNdAdd",
    "ResourceScatterNdMax", "ResourceScatterNdMin", "ResourceScatterNdSub", "ResourceScatterNdUpdate",
    "ResourceScatterSub", "ResourceScatterUpdate", "ReverseSequence", "ReverseV2", "Rint", "Roll", "Round", "Rsqrt",
    "RsqrtGrad", "ScatterNd", "SegmentMax", "SegmentMean", "SegmentMin", "SegmentSum", "Select", "SelectV2", "Selu",
    "SeluGrad", "Shape", "ShapeN", "Sigmoid", "SigmoidGrad", "Sign", "Sin", "Sinh", "Size", "Slice", "Softmax",
    "SoftmaxCrossEntropyWithLogits", "Softplus", "SoftplusGrad", "Softsign", "SoftsignGrad",
    "SparseSoftmaxCrossEntropyWithLogits", "Split", "SplitV", "Sqrt", "SqrtGrad", "Square", "SquaredDifference",
    "Squeeze", "StatefulPartitionedCall", "StatelessRandomGetKeyCounter", "StatelessRandomNormal",
    "StatelessRandomNormalV2", "StatelessRandomUniform", "StatelessRandomUniformFullInt",
    "StatelessRandomUniformFullIntV2", "StatelessRandomUniformInt", "StatelessRandomUniformIntV2",
    "StatelessRandomUniformV2", "StopGradient", "StridedSlice", "StridedSliceGrad", "StringFormat", "Sub", "Sum",
    "SymbolicGradient", "Tan", "Tanh", "TanhGrad", "TensorListConcat", "TensorListConcatV2",
    "TensorListElementShape", "TensorListFromTensor", "TensorListGather", "TensorListGetItem", "TensorListLength",
    "TensorListPopBack", "TensorListPushBack", "TensorListReserve", "TensorListResize", "TensorListScatter",
    "TensorListScatterIntoExistingList", "TensorListScatterV2", "TensorListSetItem", "TensorListSplit",
    "TensorListStack", "TensorScatterAdd", "TensorScatterMax", "TensorScatterMin", "TensorScatterSub",
    "TensorScatterUpdate", "Tile", "TopKV2", "Transpose", "TruncateDiv", "TruncateMod", "Unpack",
    "UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentSum", "VarHandleOp", "VarIsInitializedOp",
    "VariableShape", "Where", "While", "Xdivy", "Xlog1py", "Xlogy", "ZerosLike",
};
// clang-format on

// It has no definition, and cannot be called while compiling, so a compiler's error names it.
void ThisNameIsNotInKOpNames();

class OpName {
 public:
  consteval OpName(const char* name) : name_(name) {  // NOLINT(google-explicit-constructor)
    if (std::ranges::find(kOpNames, name_) == std::end(kOpNames)) ThisNameIsNotInKOpNames();
  }

  std::string_view text() const { return name_; }

 private:
  std::string_view name_;
};

const OpDef& OpNamed(OpName name);

// Prefer a Trait where one says what matters.
inline bool Is(const OpDef& op, OpName name) { return op.name == name.text(); }
inline bool Is(const OpDef& op, std::initializer_list<OpName> names) {
  return std::ranges::any_of(names, [&](OpName name) { return Is(op, name); });
}
inline bool Is(const Node& node, OpName name) { return Is(*node.op, name); }
inline bool Is(const Node& node, std::initializer_list<OpName> names) { return Is(*node.op, names); }

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_NAMES_H_
