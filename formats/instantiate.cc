#include "loopgrad/formats/instantiate.h"

#include "loopgrad/formats/tensor_proto.h"
#include "loopgrad/graph/errors.h"

namespace loopgrad::internal {
namespace {

// One argument stands for at most this many tensors.
constexpr int64_t kMaxListLength = 1 << 16;

// The dtype that `arguments` give to the type attribute `name`, if their places can be told.
DType DTypeFromArguments(const proto::OpDef& signature, const std::string& name, absl::Span<const DType> arguments) {
  for (int i = 0; i < signature.input_arg_size() && i < std::ssize(arguments); ++i) {
    const proto::OpDef::ArgDef& argument = signature.input_arg(i);
    if (argument.type_attr() == name) return arguments[i];
    if (!argument.number_attr().empty() || !argument.type_list_attr().empty()) break;
  }
  return kNoDType;
}

// The parsers bound the depth of this recursion.
void Substitute(const AttrValues& bound, AttrValues& attrs) {
  for (auto& [name, value] : attrs) {
    if (value.value_case() == proto::AttrValue::kPlaceholder) {
      if (const auto found = bound.find(value.placeholder()); found != bound.end()) value = found->second;
    } else if (value.has_func()) {
      Substitute(bound, *value.mutable_func()->mutable_attr());
    } else if (value.has_list()) {
      for (auto& function : *value.mutable_list()->mutable_func()) Substitute(bound, *function.mutable_attr());
    }
  }
}

absl::StatusOr<const proto::AttrValue*> Require(const AttrValues& bound, const std::string& name) {
  const auto found = bound.find(name);
  if (found == bound.end()) return InvalidArgument("its caller gives no value for the attribute ", Quoted(name));
  return &found->second;
}

}  // namespace

proto::NameAttrList BindAttributes(const proto::OpDef& signature, const AttrValues& given,
                                   absl::Span<const DType> arguments) {
  proto::NameAttrList instance;
  instance.set_name(signature.name());
  AttrValues& bound = *instance.mutable_attr();
  for (const proto::OpDef::AttrDef& attribute : signature.attr()) {
    const std::string& name = attribute.name();
    if (const auto found = given.find(name); found != given.end()) {
      bound[name] = found->second;
    } else if (const DType dtype = DTypeFromArguments(signature, name, arguments); dtype != kNoDType) {
      bound[name].set_type(ToProto(dtype));
    } else if (attribute.has_default_value()) {
      bound[name] = attribute.default_value();
    }
  }
  return instance;
}

google::protobuf::RepeatedPtrField<proto::NodeDef> SubstitutedNodes(const proto::FunctionDef& function,
                                                                    const AttrValues& bound) {
  google::protobuf::RepeatedPtrField<proto::NodeDef> nodes = function.node_def();
  for (proto::NodeDef& node : nodes) Substitute(bound, *node.mutable_attr());
  return nodes;
}

absl::StatusOr<std::vector<DType>> DeclaredDTypes(const proto::OpDef::ArgDef& argument, const AttrValues& bound) {
  if (!argument.type_list_attr().empty()) {
    LG_ASSIGN_OR_RETURN(const proto::AttrValue* listed, Require(bound, argument.type_list_attr()));
    std::vector<DType> dtypes;
    for (int dtype : listed->list().type()) dtypes.push_back(static_cast<DType>(dtype));
    return dtypes;
  }
  DType dtype = FromProto(argument.type());
  if (!argument.type_attr().empty()) {
    LG_ASSIGN_OR_RETURN(const proto::AttrValue* given, Require(bound, argument.type_attr()));
    dtype = FromProto(given->type());
  }
  if (dtype == kNoDType) return InvalidArgument(Quoted(argument.name()), " has no dtype");
  if (argument.number_attr().empty()) return std::vector<DType>{dtype};
  LG_ASSIGN_OR_RETURN(const proto::AttrValue* count, Require(bound, argument.number_attr()));
  if (count->i() < 0 || count->i() > kMaxListLength) {
    return InvalidArgument(Quoted(argument.name()), " cannot stand for ", count->i(), " tensors");
  }
  return std::vector<DType>(count->i(), dtype);
}

}  // namespace loopgrad::internal
