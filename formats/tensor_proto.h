// Shapes and dense values to and from their messages.

#ifndef LOOPGRAD_FORMATS_TENSOR_PROTO_H_
#define LOOPGRAD_FORMATS_TENSOR_PROTO_H_

#include "absl/status/statusor.h"
#include "loopgrad/graph/array.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// The two enumerations have the same numbers.
inline DType FromProto(proto::DataType dtype) { return static_cast<DType>(dtype); }
inline proto::DataType ToProto(DType dtype) { return static_cast<proto::DataType>(dtype); }

// Fails on a size below -1, or on too many dimensions.
absl::StatusOr<Shape> FromProto(const proto::TensorShapeProto& shape);
proto::TensorShapeProto ToProto(const Shape& shape);

// Reads any encoding of a tensor of a dense dtype. Nothing is allocated until the sizes have been checked.
absl::StatusOr<Array> FromProto(const proto::TensorProto& tensor);
// Writes one element if all are alike, and otherwise the raw bytes.
proto::TensorProto ToProto(const Array& array);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_TENSOR_PROTO_H_
