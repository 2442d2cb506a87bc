// Functions that are generic in their attributes, made concrete.

#ifndef LOOPGRAD_FORMATS_INSTANTIATE_H_
#define LOOPGRAD_FORMATS_INSTANTIATE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/dtype.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// Attributes by name, as nodes and references to functions hold them.
using AttrValues = google::protobuf::Map<std::string, proto::AttrValue>;

// The function's name with a value for each attribute that `signature` declares and that is settled: by `given`, by
// the dtypes of the `arguments`, or by its default.
proto::NameAttrList BindAttributes(const proto::OpDef& signature, const AttrValues& given,
                                   absl::Span<const DType> arguments);

// The nodes of `function` with `bound` in the place of their placeholders.
google::protobuf::RepeatedPtrField<proto::NodeDef> SubstitutedNodes(const proto::FunctionDef& function,
                                                                    const AttrValues& bound);

// The dtypes of the tensors that one argument or result stands for.
absl::StatusOr<std::vector<DType>> DeclaredDTypes(const proto::OpDef::ArgDef& argument, const AttrValues& bound);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_INSTANTIATE_H_
