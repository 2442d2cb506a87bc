#include "loopgrad/formats/attr_value.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor_content is little-endian");

// The field of `tensor` that lists elements of type T, or their parts.
template <typename T>
const auto& Listed(const proto::TensorProto& tensor) {
  if constexpr (std::same_as<T, float>) return tensor.float_val();
  if constexpr (std::same_as<T, double>) return tensor.double_val();
  if constexpr (std::same_as<T, std::complex<float>>) return tensor.scomplex_val();
  if constexpr (std::same_as<T, std::complex<double>>) return tensor.dcomplex_val();
  if constexpr (HeldAs(kDTypeOf<T>) == kInt32) return tensor.int_val();
  if constexpr (std::same_as<T, uint32_t>) return tensor.uint32_val();
  if constexpr (std::same_as<T, uint64_t>) return tensor.uint64_val();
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
  using Part =
      std::conditional_t<IsComplex(kDTypeOf<T>), typename std::remove_cvref_t<decltype(listed)>::value_type, T>;
  constexpr int kParts = IsComplex(kDTypeOf<T>) ? 2 : 1;
  const int64_t given = listed.size() / kParts;
  if (given > std::max<int64_t>(count, 1) || listed.size() % kParts != 0) {
    return InvalidArgument("a tensor of shape ", shape, " cannot hold ", listed.size(), " values");
  }
  LG_ASSIGN_OR_RETURN(Array array, Array::Allocate(kDTypeOf<T>, shape.dims()));
  if (count == 0) return array;
  std::copy(listed.begin(), listed.end(), array.data<Part>());
  T* elements = array.data<T>();
  std::fill(elements + given, elements + count, given == 0 ? T{} : elements[given - 1]);
  return array;
}

bool AllAlike(const Array& array) {
  const size_t width = SizeOf(array.dtype());
  return std::memcmp(array.raw(), array.raw() + width, array.bytes() - width) == 0;
}

using proto::AttrValue;

absl::Status WrongKind(std::string_view kind) { return InvalidArgument("must be of kind ", kind); }

absl::StatusOr<Attr> TensorFromProto(const AttrValue& value) {
  const proto::TensorProto& tensor = value.tensor();
  if (IsDense(FromProto(tensor.dtype()))) {
    LG_ASSIGN_OR_RETURN(Array array, FromProto(tensor));
    return Attr(std::move(array));
  }
  const bool one_string =
      tensor.dtype() == proto::DT_STRING && tensor.tensor_shape().dim().empty() && tensor.string_val_size() == 1;
  return one_string ? Attr(tensor.string_val(0)) : Attr(ToRawAttr(value));
}

absl::StatusOr<Attr> ListFromProto(const AttrValue::ListValue& list, std::string_view kind) {
  const int length = list.s_size() + list.i_size() + list.f_size() + list.b_size() + list.type_size() +
                     list.shape_size() + list.tensor_size() + list.func_size();
  if (kind == "list(int)" && list.i_size() == length) {
    return Attr(std::vector<int64_t>(list.i().begin(), list.i().end()));
  }
  if (kind == "list(type)" && list.type_size() == length) {
    std::vector<DType> dtypes;
    for (int dtype : list.type()) dtypes.push_back(static_cast<DType>(dtype));
    return Attr(std::move(dtypes));
  }
  if (kind != "list(shape)" || list.shape_size() != length) return WrongKind(kind);
  std::vector<Shape> shapes;
  for (const proto::TensorShapeProto& shape : list.shape()) {
    LG_ASSIGN_OR_RETURN(shapes.emplace_back(), FromProto(shape));
  }
  return Attr(std::move(shapes));
}

// Sets `value` from each alternative of Attr.
struct AttrWriter {
  void operator()(bool b) const { value.set_b(b); }
  void operator()(int64_t i) const { value.set_i(i); }
  void operator()(float f) const { value.set_f(f); }
  void operator()(DType dtype) const { value.set_type(ToProto(dtype)); }
  void operator()(const Shape& shape) const { *value.mutable_shape() = ToProto(shape); }
  void operator()(const Array& array) const { *value.mutable_tensor() = ToProto(array); }
  void operator()(const RawAttr& raw) const { value.ParseFromString(raw.bytes); }
  void operator()(const Function&) const {}
  void operator()(const Attachment&) const {}
  void operator()(const std::vector<Function>&) const {}
  void operator()(const std::vector<Dim>&) const {}

  void operator()(const std::string& text) const {
    if (kind != "tensor") return value.set_s(text);
    value.mutable_tensor()->set_dtype(proto::DT_STRING);
    value.mutable_tensor()->mutable_tensor_shape();
    value.mutable_tensor()->add_string_val(text);
  }
  void operator()(const std::vector<int64_t>& ints) const {
    value.mutable_list()->mutable_i()->Add(ints.begin(), ints.end());
  }
  void operator()(const std::vector<DType>& dtypes) const {
    AttrValue::ListValue& list = *value.mutable_list();
    for (DType dtype : dtypes) list.add_type(ToProto(dtype));
  }
  void operator()(const std::vector<Shape>& shapes) const {
    AttrValue::ListValue& list = *value.mutable_list();
    for (const Shape& shape : shapes) *list.add_shape() = ToProto(shape);
  }

  AttrValue& value;
  std::string_view kind;
};

// The parsers bound the depth of this recursion.
void AppendFunctionNames(const AttrValue& value, std::vector<std::string>& names) {
  const auto append = [&](const proto::NameAttrList& function) {
    names.push_back(function.name());
    for (const auto& [name, inner] : function.attr()) AppendFunctionNames(inner, names);
  };
  if (value.has_func()) append(value.func());
  for (const proto::NameAttrList& function : value.list().func()) append(function);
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
  return DispatchDense(dtype, [&]<typename T> { return FromListed<T>(shape, count, tensor); });
}

proto::TensorProto ToProto(const Array& array) {
  proto::TensorProto tensor;
  tensor.set_dtype(ToProto(array.dtype()));
  *tensor.mutable_tensor_shape() = ToProto(Shape(std::vector<int64_t>(array.sizes().begin(), array.sizes().end())));
  if (array.size() == 0) return tensor;
  if (!IsEmulated(array.dtype()) && AllAlike(array)) {
    Dispatch(array.dtype(), [&]<typename T> { AddListed(array.data<T>()[0], tensor); });
  } else {
    tensor.set_tensor_content(array.data<char>(), array.bytes());
  }
  return tensor;
}

const AttrValue* FindAttr(const proto::NodeDef& node, const std::string& name) {
  const auto found = node.attr().find(name);
  return found == node.attr().end() ? nullptr : &found->second;
}

absl::StatusOr<Attr> AttrFromProto(const AttrValue& value, std::string_view kind) {
  const AttrValue::ValueCase held = value.value_case();
  if (kind == "bool" && held == AttrValue::kB) return Attr(value.b());
  if (kind == "int" && held == AttrValue::kI) return Attr(value.i());
  if (kind == "float" && held == AttrValue::kF) return Attr(value.f());
  if (kind == "string" && held == AttrValue::kS) return Attr(value.s());
  if (kind == "type" && held == AttrValue::kType && value.type() != proto::DT_INVALID) {
    return Attr(FromProto(value.type()));
  }
  if (kind == "tensor" && held == AttrValue::kTensor) return TensorFromProto(value);
  if (kind == "shape" && held == AttrValue::kShape) {
    LG_ASSIGN_OR_RETURN(Shape shape, FromProto(value.shape()));
    return Attr(std::move(shape));
  }
  // The oldest files leave an empty list unset.
  if (held == AttrValue::kList || held == AttrValue::VALUE_NOT_SET) return ListFromProto(value.list(), kind);
  return WrongKind(kind);
}

RawAttr ToRawAttr(const AttrValue& value) { return {CanonicalBytes(value)}; }

AttrValue AttrToProto(const Attr& attr, std::string_view kind) {
  AttrValue value;
  std::visit(AttrWriter{value, kind}, attr);
  return value;
}

void AppendFunctionNames(const proto::NodeDef& node, std::vector<std::string>& names) {
  names.push_back(node.op());
  for (const auto& [name, value] : node.attr()) AppendFunctionNames(value, names);
}

std::string CanonicalBytes(const google::protobuf::MessageLite& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream output(&stream);
    output.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&output);
  }
  return bytes;
}

}  // namespace loopgrad::internal
