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
    "Abs", "Acos", "Acosh", "AddN", "AddV2", "All", "Angle", "Any", "ApproximateEqual", "ArgMax", "ArgMin",
    "AsString", "Asin", "Asinh", "Assert", "AssignAddVariableOp", "AssignSubVariableOp", "AssignVariableOp", "Atan",
    "Atan2", "Atanh", "AvgPool", "AvgPoolGrad", "BandedTriangularSolve", "BatchMatMulV2", "BatchMatMulV3",
    "BatchToSpaceND", "BiasAdd", "BiasAddGrad", "BiasAddV1", "Bitcast", "BitwiseAnd", "BitwiseOr", "BitwiseXor",
    "BroadcastArgs", "BroadcastGradientArgs", "BroadcastTo", "Case", "Cast", "Ceil", "CheckNumerics", "Cholesky",
    "ClipByValue", "CollectiveGatherV2", "CollectiveReduceV2", "Complex", "ComplexAbs", "Concat", "ConcatOffset",
    "ConcatV2", "Conj", "ConjugateTranspose", "Const", "Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput",
    "Cos", "Cosh", "Cross", "Cumprod", "Cumsum", "CumulativeLogsumexp", "DepthToSpace", "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropFilter", "DepthwiseConv2dNativeBackpropInput", "Diag", "DiagPart", "Digamma",
    "DisableCopyOnRead", "Div", "DivNoNan", "DynamicPartition", "DynamicStitch", "Einsum", "Elu", "EluGrad",
    "Empty", "EmptyTensorList", "EnsureShape", "Equal", "Erf", "Erfc", "Erfinv", "EuclideanNorm", "Exp",
    "ExpandDims", "Expm1", "FFT", "FFT2D", "FFT3D", "Fill", "Floor", "FloorDiv", "FloorMod", "FusedBatchNorm",
    "FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3", "FusedBatchNormV2", "FusedBatchNormV3",
    "GRUBlockCell", "Gather", "GatherNd", "GatherV2", "Greater", "GreaterEqual", "IFFT", "IFFT2D", "IFFT3D",
    "IRFFT", "IRFFT2D", "IRFFT3D", "Identity", "IdentityN", "If", "Imag", "InplaceAdd", "InplaceSub",
    "InplaceUpdate", "Invert", "InvertPermutation", "IsFinite", "IsInf", "IsNan", "L2Loss", "LSTMBlockCell",
    "LeakyRelu", "LeakyReluGrad", "LeftShift", "Less", "LessEqual", "Lgamma", "LinSpace", "ListDiff", "Log",
    "Log1p", "LogMatrixDeterminant", "LogSoftmax", "LogicalAnd", "LogicalNot", "LogicalOr", "LowerBound", "MatMul",
    "MatrixBandPart", "MatrixDeterminant", "MatrixDiag", "MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3",
    "MatrixDiagV2", "MatrixDiagV3", "MatrixInverse", "MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3",
    "MatrixSolve", "MatrixTriangularSolve", "Max", "MaxPool", "MaxPoolGrad", "MaxPoolGradGrad", "Maximum", "Mean",
    "Min", "Minimum", "MirrorPad", "MirrorPadGrad", "Mul", "MulNoNan", "Ndtri", "Neg", "NextAfter", "NoOp",
    "NotEqual", "OneHot", "OnesLike", "OptionalFromValue", "OptionalGetValue", "OptionalHasValue", "OptionalNone",
    "Pack", "Pad", "PadV2", "ParallelConcat", "Placeholder", "PlaceholderWithDefault", "Polygamma",
    "PopulationCount", "Pow", "PreventGradient", "Print", "PrintV2", "Prod", "Qr", "RFFT", "RFFT2D", "RFFT3D",
    "RandomStandardNormal", "RandomUniform", "RandomUniformInt", "Range", "Rank", "ReadVariableOp", "Real",
    "RealDiv", "Reciprocal", "ReciprocalGrad", "Relu", "Relu6", "Relu6Grad", "ReluGrad", "Reshape",
    "ResourceGather", "ResourceGatherNd", "ResourceScatterAdd", "ResourceScatterMax", "ResourceScatterMin",
    "ResourceScatterNdAdd", "ResourceScatterNdMax", "ResourceScatterNdMin", "ResourceScatterNdSub",
    "ResourceScatterNdUpdate", "ResourceScatterSub", "ResourceScatterUpdate", "ResourceStridedSliceAssign",
    "ReverseSequence", "ReverseV2", "RightShift", "Rint", "RngReadAndSkip", "Roll", "Round", "Rsqrt", "RsqrtGrad",
    "ScatterNd", "SegmentMax", "SegmentMean", "SegmentMin", "SegmentProd", "SegmentSum", "Select", "SelectV2",
    "SelfAdjointEigV2", "Selu", "SeluGrad", "Shape", "ShapeN", "Sigmoid", "SigmoidGrad", "Sign", "Sin", "Sinh",
    "Size", "Slice", "Softmax", "SoftmaxCrossEntropyWithLogits", "Softplus", "SoftplusGrad", "Softsign",
    "SoftsignGrad", "SpaceToBatchND", "SpaceToDepth", "SparseSegmentMean", "SparseSegmentMeanGrad",
    "SparseSegmentMeanGradV2", "SparseSegmentMeanWithNumSegments", "SparseSegmentSqrtN", "SparseSegmentSqrtNGrad",
    "SparseSegmentSqrtNGradV2", "SparseSegmentSqrtNWithNumSegments", "SparseSegmentSum", "SparseSegmentSumGrad",
    "SparseSegmentSumGradV2", "SparseSegmentSumWithNumSegments", "SparseSoftmaxCrossEntropyWithLogits",
    "SparseTensorDenseMatMul", "Split", "SplitV", "Sqrt", "SqrtGrad", "Square", "SquaredDifference", "Squeeze",
    "StatefulPartitionedCall", "StatelessRandomGetKeyCounter", "StatelessRandomNormal", "StatelessRandomNormalV2",
    "StatelessRandomUniform", "StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2",
    "StatelessRandomUniformInt", "StatelessRandomUniformIntV2", "StatelessRandomUniformV2",
    "StatelessTruncatedNormal", "StatelessTruncatedNormalV2", "StopGradient", "StridedSlice", "StridedSliceGrad",
    "StringFormat", "StringJoin", "Sub", "Sum", "Svd", "SymbolicGradient", "Tan", "Tanh", "TanhGrad",
    "TensorListConcat", "TensorListConcatV2", "TensorListElementShape", "TensorListFromTensor", "TensorListGather",
    "TensorListGetItem", "TensorListLength", "TensorListPopBack", "TensorListPushBack", "TensorListReserve",
    "TensorListResize", "TensorListScatter", "TensorListScatterIntoExistingList", "TensorListScatterV2",
    "TensorListSetItem", "TensorListSplit", "TensorListStack", "TensorScatterAdd", "TensorScatterMax",
    "TensorScatterMin", "TensorScatterSub", "TensorScatterUpdate", "TensorStridedSliceUpdate", "Tile", "ToBool",
    "TopKV2", "Transpose", "TridiagonalMatMul", "TridiagonalSolve", "TruncateDiv", "TruncateMod", "TruncatedNormal",
    "Unique", "UniqueWithCounts", "Unpack", "UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd",
    "UnsortedSegmentSum", "UpperBound", "VarHandleOp", "VarIsInitializedOp", "VariableShape", "Where", "While",
    "Xdivy", "XlaReplicaId", "Xlog1py", "Xlogy", "ZerosLike",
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

// Prefer a Trait where one says what matters. An op's twin is not the op, as a rule for real numbers may not hold for
// it.
inline bool Is(const OpDef& op, OpName name) { return op.name == name.text() && op.original == nullptr; }
inline bool Is(const OpDef& op, std::initializer_list<OpName> names) {
  return std::ranges::any_of(names, [&](OpName name) { return Is(op, name); });
}
inline bool Is(const Node& node, OpName name) { return Is(*node.op, name); }
inline bool Is(const Node& node, std::initializer_list<OpName> names) { return Is(*node.op, names); }

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_OPS_NAMES_H_
