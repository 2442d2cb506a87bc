#include "loopgrad/formats/tensor_proto.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor_content is little-endian");

// The field of `tensor` that lists elements of type T.
template <typename T>
const auto& Listed(const proto::TensorProto& tensor) {
  if constexpr (std::same_as<T, float>) return tensor.float_val();
  if constexpr (std::same_as<T, double>) return tensor.double_val();
  if constexpr (std::same_as<T, int32_t>) return tensor.int_val();
  if constexpr (std::same_as<T, int64_t>) return tensor.int64_val();
  if constexpr (std::same_as<T, bool>) return tensor.bool_val();
}

template <typename T>
void AddListed(T value, proto::TensorProto& tensor) {
  if constexpr (std::same_as<T, float>) tensor.add_float_val(value);
  if constexpr (std::same_as<T, double>) tensor.add_double_val(value);
  if constexpr (std::same_as<T, int32_t>) tensor.add_int_val(value);
  if constexpr (std::same_as<T, int64_t>) tensor.add_int64_val(value);
  if constexpr (std::same_as<T, bool>) tensor.add_bool_val(value);
}

absl::StatusOr<Array> FromContent(DType dtype, const Shape& shape, int64_t count, const std::string& content) {
  if (content.size() != count * SizeOf(dtype)) {
    return InvalidArgument("a ", dtype, " tensor of shape ", shape, " takes ", count * SizeOf(dtype),
                           " bytes, but has ", content.size());
  }
  LG_ASSIGN_OR_RETURN(Array array, Array::Copy(dtype, shape.dims(), content.data()));
  if (dtype == kBool) std::ranges::transform(content, array.data<bool>(), [](char byte) { return byte != 0; });
  return array;
}

// The last element that is listed fills the rest.
template <typename T>
absl::StatusOr<Array> FromListed(const Shape& shape, int64_t count, const proto::TensorProto& tensor) {
  const auto& listed = Listed<T>(tensor);
  if (listed.size() > std::max<int64_t>(count, 1)) {
    return InvalidArgument("a tensor of shape ", shape, " cannot hold ", listed.size(), " values");
  }
  LG_ASSIGN_OR_RETURN(Array array, Array::Allocate(kDTypeOf<T>, shape.dims()));
  if (count == 0) return array;
  T* rest = std::copy(listed.begin(), listed.end(), array.data<T>());
  std::fill(rest, array.data<T>() + count, listed.empty() ? T{} : listed[listed.size() - 1]);
  return array;
}

bool AllAlike(const Array& array) {
  const size_t width = SizeOf(array.dtype());
  return std::memcmp(array.raw(), array.raw() + width, array.bytes() - width) == 0;
}

}  // namespace

absl::StatusOr<Shape> FromProto(const proto::TensorShapeProto& shape) {
  if (shape.unknown_rank()) return Shape::UnknownRank();
  if (shape.dim_size() > kMaxRank) return InvalidArgument("a shape of ", shape.dim_size(), " dimensions is too long");
  std::vector<int64_t> sizes;
  for (const proto::TensorShapeProto::Dim& dim : shape.dim()) {
    if (dim.size() < kUnknownDim) return InvalidArgument("a shape has the negative size ", dim.size());
    sizes.push_back(dim.size());
  }
  return Shape(std::move(sizes));
}

proto::TensorShapeProto ToProto(const Shape& shape) {
  proto::TensorShapeProto message;
  message.set_unknown_rank(!shape.has_rank());
  for (int64_t size : shape.dims()) message.add_dim()->set_size(size);
  return message;
}

absl::StatusOr<Array> FromProto(const proto::TensorProto& tensor) {
  const DType dtype = FromProto(tensor.dtype());
  LG_ASSIGN_OR_RETURN(const Shape shape, FromProto(tensor.tensor_shape()));
  if (!shape.is_static()) return InvalidArgument("a tensor's shape must be fully known, but is ", shape);
  LG_ASSIGN_OR_RETURN(const int64_t count, CountElements(shape.dims()));
  if (!tensor.tensor_content().empty()) return FromContent(dtype, shape, count, tensor.tensor_content());
  return Dispatch(dtype, [&]<typename T> { return FromListed<T>(shape, count, tensor); });
}

proto::TensorProto ToProto(const Array& array) {
  proto::TensorProto tensor;
  tensor.set_dtype(ToProto(array.dtype()));
  *tensor.mutable_tensor_shape() = ToProto(Shape(std::vector<int64_t>(array.sizes().begin(), array.sizes().end())));
  if (array.size() == 0) return tensor;
  if (AllAlike(array)) {
    Dispatch(array.dtype(), [&]<typename T> { AddListed(array.data<T>()[0], tensor); });
  } else {
    tensor.set_tensor_content(array.data<char>(), array.bytes());
  }
  return tensor;
}

}  // namespace loopgrad::internal
