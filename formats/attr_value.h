// Shapes, dense values and attributes to and from their messages. Functions are left to the callers, which know the
// library.

#ifndef LOOPGRAD_FORMATS_ATTR_VALUE_H_
#define LOOPGRAD_FORMATS_ATTR_VALUE_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/graph/array.h"
#include "loopgrad/graph/attrs.h"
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

// Null if `node` has no such attribute.
const proto::AttrValue* FindAttr(const proto::NodeDef& node, const std::string& name);

// `value` as an attribute of `kind`, in the words of Signature.
absl::StatusOr<Attr> AttrFromProto(const proto::AttrValue& value, std::string_view kind);

// `value` as it is.
RawAttr ToRawAttr(const proto::AttrValue& value);

// The inverse of both. `kind` tells a string from a scalar string tensor.
proto::AttrValue AttrToProto(const Attr& attr, std::string_view kind = {});

// Appends the names of the functions that `node` may use: its op, and those in its attributes at any depth.
void AppendFunctionNames(const proto::NodeDef& node, std::vector<std::string>& names);

// The bytes of `message` with its maps sorted, so that equal messages give equal bytes.
std::string CanonicalBytes(const google::protobuf::MessageLite& message);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_ATTR_VALUE_H_
