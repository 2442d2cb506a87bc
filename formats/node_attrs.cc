#include "loopgrad/formats/node_attrs.h"

#include <algorithm>

#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/spelling.h"
#include "loopgrad/formats/tensor_proto.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {
namespace {

// Before this version, a placeholder could not tell a scalar from an unknown shape.
constexpr int kFirstVersionWithScalarPlaceholders = 22;
// The shared_name of a variable that was made eagerly, and is shared with no other.
constexpr std::string_view kAnonymousVariable = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

class AttrImporter {
 public:
  AttrImporter(const proto::NodeDef& def, absl::Span<const DType> arguments, FunctionLibrary& library)
      : def_(def), arguments_(arguments), library_(library) {}

  // Converts the attribute `name`, if the node has it.
  absl::Status Import(const std::string& name, std::string_view kind) {
    const proto::AttrValue* value = name.empty() || attrs_.Find(name) ? nullptr : FindAttr(def_, name);
    if (value == nullptr) return absl::OkStatus();
    absl::StatusOr<Attr> attr = Convert(*value, kind);
    if (!attr.ok()) return WithContext(attr.status(), Text("attribute '", name, "'"));
    attrs_.Set(name, *std::move(attr));
    return absl::OkStatus();
  }

  // Converts the dtypes and counts that `arguments` name.
  absl::Status ImportImplied(const std::vector<Signature::Argument>& arguments) {
    for (const Signature::Argument& argument : arguments) {
      LG_RETURN_IF_ERROR(Import(argument.type_attr, argument.is_list ? "list(type)" : "type"));
      LG_RETURN_IF_ERROR(Import(argument.count_attr, "int"));
    }
    return absl::OkStatus();
  }

  Attrs& attrs() { return attrs_; }

 private:
  absl::StatusOr<Function> ImportFunction(const proto::NameAttrList& reference) {
    LG_ASSIGN_OR_RETURN(const auto instance, library_.Import(reference.name(), reference.attr(), arguments_));
    return instance.function;
  }

  absl::StatusOr<Attr> Convert(const proto::AttrValue& value, std::string_view kind) {
    if (kind == "func" && value.has_func()) {
      LG_ASSIGN_OR_RETURN(Function function, ImportFunction(value.func()));
      return Attr(std::move(function));
    }
    if (kind != "list(func)" || value.list().func().empty()) return AttrFromProto(value, kind);
    std::vector<Function> functions;
    for (const proto::NameAttrList& reference : value.list().func()) {
      LG_ASSIGN_OR_RETURN(functions.emplace_back(), ImportFunction(reference));
    }
    return Attr(std::move(functions));
  }

  const proto::NodeDef& def_;
  absl::Span<const DType> arguments_;
  FunctionLibrary& library_;
  Attrs attrs_;
};

bool Mentions(const std::vector<Signature::Argument>& arguments, const std::string& name) {
  return std::ranges::any_of(arguments, [&](const auto& a) { return a.type_attr == name || a.count_attr == name; });
}

// Unknown attributes are ignored, but a misspelt one would leave the default in its place.
absl::Status CheckSpelling(const proto::NodeDef& def, const Signature& signature) {
  for (const Signature::Attribute& declared : signature.attributes()) {
    if (!declared.has_default || FindAttr(def, declared.name)) continue;
    for (const auto& [name, value] : def.attr()) {
      if (name.starts_with('_') || !LooksLike(name, declared.name) || signature.FindAttribute(name) ||
          Mentions(signature.inputs(), name) || Mentions(signature.outputs(), name)) {
        continue;
      }
      return InvalidArgument("it has no attribute ", Quoted(name), "; did you mean '", declared.name, "'?");
    }
  }
  return absl::OkStatus();
}

// Variables are told apart by name, so one that has none takes its node's.
void NameVariable(const proto::NodeDef& def, const FuncGraph& graph, Attrs& attrs) {
  const auto* name = attrs.FindAs<std::string>("shared_name");
  if (name && !name->empty() && *name != kAnonymousVariable) return;
  attrs.Set("shared_name", graph.name().empty() ? def.name() : Text(graph.name(), "/", def.name()));
}

}  // namespace

void ImportGradientName(const proto::NodeDef& def, Attrs& attrs) {
  const proto::AttrValue* name = FindAttr(def, std::string(kGradientOpTypeAttr));
  // tf.function registers the plain derivative of each call under such a name, which only its own process knows.
  // An op's own name stands for its own derivative.
  if (name && !name->s().empty() && !name->s().starts_with("PartitionedCall") && name->s() != def.op()) {
    attrs.Set(kGradientOpTypeAttr, name->s());
  }
}

absl::StatusOr<Attrs> ImportAttrs(const proto::NodeDef& def, const OpDef& op, absl::Span<const DType> inputs,
                                  const FuncGraph& graph, FunctionLibrary& library) {
  LG_RETURN_IF_ERROR(CheckSpelling(def, op.signature));
  const bool selects = (op.role == Role::kIf || op.role == Role::kCase) && !inputs.empty();
  AttrImporter importer(def, inputs.subspan(selects ? 1 : 0), library);
  for (const Signature::Attribute& attribute : op.signature.attributes()) {
    LG_RETURN_IF_ERROR(importer.Import(attribute.name, attribute.kind));
  }
  LG_RETURN_IF_ERROR(importer.ImportImplied(op.signature.inputs()));
  LG_RETURN_IF_ERROR(importer.ImportImplied(op.signature.outputs()));
  if (op.role == Role::kWhile) {
    LG_RETURN_IF_ERROR(importer.Import("_checkpoints", "int"));
    LG_RETURN_IF_ERROR(importer.Import("_fixed_point_tolerance", "float"));
    LG_RETURN_IF_ERROR(importer.Import("_fixed_point_iterations", "int"));
  }
  for (const char* mark : {"_baked", "_careful", "_early_read", "_variable_link"}) {
    LG_RETURN_IF_ERROR(importer.Import(mark, "bool"));
  }
  Attrs& attrs = importer.attrs();
  ImportGradientName(def, attrs);
  if (Is(op, "VarHandleOp")) NameVariable(def, graph, attrs);
  if (op.role == Role::kPlaceholder && library.producer() < kFirstVersionWithScalarPlaceholders) {
    if (const auto* shape = attrs.FindAs<Shape>("shape"); shape && shape->rank() == 0) attrs.Erase("shape");
  }
  return std::move(attrs);
}

Attrs TakeOutputAttrs(const Signature& signature, Attrs& attrs) {
  Attrs taken;
  for (const auto& [name, value] : attrs) {
    if (Mentions(signature.outputs(), name) && !Mentions(signature.inputs(), name) && !signature.FindAttribute(name)) {
      taken.Set(name, value);
    }
  }
  for (const auto& [name, value] : taken) attrs.Erase(name);
  return taken;
}

absl::Status CheckOutputAttrs(const Node& node, const Attrs& taken) {
  if (taken.empty()) return absl::OkStatus();
  const DTypes dtypes = DTypesOf(node.outputs);
  const Attrs implied = node.op->signature.ImpliedAttrs({}, dtypes);
  for (const auto& [name, value] : taken) {
    if (const Attr* actual = implied.Find(name); actual == nullptr || *actual == value) continue;
    std::string listed;
    for (DType dtype : dtypes) listed += Text(listed.empty() ? "" : ", ", dtype);
    return InvalidArgument(node.Describe(), ": attribute '", name, "' does not match its results, [", listed, "]");
  }
  return absl::OkStatus();
}

DType DeclaredInputDType(const proto::NodeDef& def, int index, int count, const FunctionLibrary& library) {
  const OpDef* op = library.ops().Find(def.op());
  if (op == nullptr) {
    const proto::FunctionDef* callee = library.Find(def.op());
    const bool one_each = callee && callee->signature().input_arg_size() == count;
    return one_each ? FromProto(callee->signature().input_arg(index).type()) : kNoDType;
  }
  const Signature::Argument* argument = op->signature.InputAt(index, count);
  if (argument == nullptr) return kNoDType;
  const proto::AttrValue* declared = FindAttr(def, argument->type_attr);
  if (declared == nullptr) return argument->dtype;
  if (!argument->is_list) return FromProto(declared->type());
  // The arguments before the list take one input each.
  const int offset = index - static_cast<int>(argument - op->signature.inputs().data());
  return offset < declared->list().type_size() ? FromProto(declared->list().type(offset)) : kNoDType;
}

}  // namespace loopgrad::internal
