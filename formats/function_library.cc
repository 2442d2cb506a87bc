#include "loopgrad/formats/function_library.h"

#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/formats/attr_value.h"
#include "loopgrad/formats/node_importer.h"
#include "loopgrad/graph/dtype.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/proto/graph.pb.h"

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

// The function's name with a value for each attribute that `signature` declares and that is settled: by `given`, by
// the dtypes of the `arguments`, or by its default.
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

// The nodes of `function` with `bound` in the place of their placeholders.
google::protobuf::RepeatedPtrField<proto::NodeDef> SubstitutedNodes(const proto::FunctionDef& function,
                                                                    const AttrValues& bound) {
  google::protobuf::RepeatedPtrField<proto::NodeDef> nodes = function.node_def();
  for (proto::NodeDef& node : nodes) Substitute(bound, *node.mutable_attr());
  return nodes;
}

// The dtypes of the tensors that one argument or result stands for.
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

// One result of a function: the tensor that it returns, and the dtypes that its signature promises.
struct Result {
  const std::string* name;
  InputName value;
  std::vector<DType> dtypes;
};

absl::StatusOr<std::vector<Result>> DeclaredResults(const proto::FunctionDef& def, const AttrValues& bound) {
  std::vector<Result> results;
  for (const proto::OpDef::ArgDef& output : def.signature().output_arg()) {
    const auto returned = def.ret().find(output.name());
    if (returned == def.ret().end()) return InvalidArgument("returns nothing for its result ", Quoted(output.name()));
    const std::optional<InputName> value = InputName::Parse(returned->second);
    if (!value || value->is_control) {
      return InvalidArgument("returns ", Quoted(returned->second), ", which is not the name of a tensor");
    }
    LG_ASSIGN_OR_RETURN(std::vector<DType> dtypes, DeclaredDTypes(output, bound));
    results.push_back({&output.name(), *value, std::move(dtypes)});
  }
  return results;
}

absl::Status AddResult(const Result& result, const NodeImporter& importer, GraphBuilder& graph) {
  Ports ports;
  LG_RETURN_IF_ERROR(importer.Resolve(result.value, ports));
  if (ports.size() != result.dtypes.size()) {
    return InvalidArgument("stands for ", result.dtypes.size(), " tensors, but is given ", ports.size());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (const DType dtype = graph.type(ports[i]).dtype(); dtype != result.dtypes[i] && dtype != kNoDType) {
      return InvalidArgument("is declared as ", result.dtypes[i], ", but ", Quoted(result.value.node), " is ", dtype);
    }
    graph.AddResult(ports[i]);
  }
  return absl::OkStatus();
}

// The shapes of the arguments that TensorFlow traced `def` with. Empty if it does not say.
std::vector<Shape> TracedShapes(const proto::FunctionDef& def) {
  const auto found = def.attr().find("_input_shapes");
  if (found == def.attr().end()) return {};
  const absl::StatusOr<Attr> shapes = AttrFromProto(found->second, "list(shape)");
  return shapes.ok() ? std::get<std::vector<Shape>>(*shapes) : std::vector<Shape>();
}

}  // namespace

absl::StatusOr<FunctionLibrary> FunctionLibrary::Create(const proto::GraphDef& file, const OpTable& ops) {
  FunctionLibrary library(file, ops);
  for (const proto::FunctionDef& def : file.library().function()) {
    if (def.signature().name().empty()) return InvalidArgument("a function has no name");
    const auto [entry, is_new] = library.definitions_.emplace(def.signature().name(), &def);
    if (!is_new && CanonicalBytes(*entry->second) != CanonicalBytes(def)) {
      return InvalidArgument("two functions are called ", Quoted(entry->first));
    }
  }
  for (const proto::GradientDef& gradient : file.library().gradient()) {
    library.gradients_.emplace(gradient.function_name(), gradient.gradient_func());
  }
  for (const proto::RegisteredGradient& gradient : file.library().registered_gradients()) {
    library.registered_gradients_.emplace(gradient.registered_op_type(), gradient.gradient_func());
  }
  return library;
}

const proto::FunctionDef* FunctionLibrary::Find(const std::string& name) const {
  const auto found = definitions_.find(name);
  return found == definitions_.end() ? nullptr : found->second;
}

absl::StatusOr<FunctionLibrary::Instance> FunctionLibrary::Import(const std::string& name, const AttrValues& attrs,
                                                                  absl::Span<const DType> arguments) {
  const proto::FunctionDef* def = Find(name);
  if (def == nullptr) return InvalidArgument("the library has no function called ", Quoted(name));
  const proto::NameAttrList binding = BindAttributes(def->signature(), attrs, arguments);
  const std::string key = CanonicalBytes(binding);
  if (const auto [entry, is_new] = instances_.try_emplace(key); !is_new) {
    if (entry->second.function) return entry->second;
    return InvalidArgument("the function ", Quoted(name), " calls itself; recursion is not supported");
  }
  if (depth_ >= kMaxNesting) return InvalidArgument("bodies nest more than ", kMaxNesting, " deep");
  ++depth_;
  const absl::Cleanup leave = [this] { --depth_; };
  absl::StatusOr<Instance> instance = ImportBody(*def, binding.attr());
  if (!instance.ok()) {
    instances_.erase(key);
    innermost_error_.Update(WithContext(instance.status(), Text("function ", Quoted(name))));
    return instance;
  }
  imported_.insert(name);
  // Stored first, as a gradient may call the function that it belongs to.
  instances_[key] = *instance;
  LG_ASSIGN_OR_RETURN(instance->function, WithGradient(instance->function, binding.attr()));
  return instances_[key] = *instance;
}

std::optional<RegisteredRule> FunctionLibrary::ImportRule(const std::string& name) {
  const auto found = registered_gradients_.find(name);
  if (found == registered_gradients_.end()) return std::nullopt;
  const std::string function = found->second;
  // Meanwhile it is absent, so that a rule may use the op that it is for, and a broken one is tried only once.
  registered_gradients_.erase(found);
  const absl::Status earlier = innermost_error_;
  const absl::StatusOr<Instance> instance = Import(function, {}, {});
  innermost_error_ = earlier;
  if (!instance.ok()) return std::nullopt;
  registered_gradients_.emplace(name, function);
  const proto::FunctionDef& def = *Find(function);
  const auto attr = [&](std::string_view key) -> const proto::AttrValue& {
    const auto entry = def.attr().find(std::string(key));
    return entry == def.attr().end() ? proto::AttrValue::default_instance() : entry->second;
  };
  const auto& captures = attr(kRuleCapturesAttr).list().s();
  const auto& targets = attr(kRuleTargetsAttr).list().i();
  return RegisteredRule{instance->function,
                        TracedShapes(def),
                        {captures.begin(), captures.end()},
                        attr(kRuleOwnerAttr).s(),
                        {targets.begin(), targets.end()}};
}

absl::StatusOr<FunctionLibrary::Instance> FunctionLibrary::ImportBody(const proto::FunctionDef& def,
                                                                      const AttrValues& bound) {
  const NodeDefs substituted = bound.empty() ? NodeDefs() : SubstitutedNodes(def, bound);
  const NodeDefs& nodes = bound.empty() ? def.node_def() : substituted;
  LG_ASSIGN_OR_RETURN(const Wiring wiring, Wiring::Create(nodes, /*in_function=*/true));
  const std::shared_ptr<GraphBuilder> graph = GraphBuilder::Create(def.signature().name());
  NodeImporter importer(nodes, wiring, *this, *graph);
  for (const proto::OpDef::ArgDef& input : def.signature().input_arg()) {
    LG_ASSIGN_OR_RETURN(const std::vector<DType> dtypes, DeclaredDTypes(input, bound));
    LG_RETURN_IF_ERROR(importer.AddArgument(input.name(), dtypes));
  }
  LG_ASSIGN_OR_RETURN(const std::vector<Result> results, DeclaredResults(def, bound));
  for (const Result& result : results) {
    LG_RETURN_IF_ERROR(importer.NoteUse(result.value, result.dtypes.size() == 1 ? result.dtypes[0] : kNoDType));
  }
  LG_RETURN_IF_ERROR(importer.AddNodes());
  Instance instance;
  for (const Result& result : results) {
    LG_RETURN_IF_ERROR(WithContext(AddResult(result, importer, *graph), Text("result ", Quoted(*result.name))));
    instance.results.push_back({*result.name, static_cast<int>(result.dtypes.size())});
  }
  LG_RETURN_IF_ERROR(importer.BindGradients());
  instance.function = graph->Finish();
  return instance;
}

absl::StatusOr<Function> FunctionLibrary::WithGradient(const Function& function, const AttrValues& bound) {
  const auto found = gradients_.find(function->name());
  if (found == gradients_.end()) return function;
  const DTypes arguments = DTypesOf(function->argument_types());
  LG_ASSIGN_OR_RETURN(const Instance gradient, Import(found->second, bound, arguments));
  return WithCustomGradient(*function, gradient.function);
}

void FunctionLibrary::KeepFunctionsOf(const proto::NodeDef& node) { AppendFunctionNames(node, kept_); }

proto::FunctionDefLibrary FunctionLibrary::Leftovers() const {
  const proto::FunctionDefLibrary& all = file_->library();
  std::vector<std::string> pending = kept_;
  for (const auto& [name, def] : definitions_) {
    if (!imported_.contains(name)) pending.push_back(name);
  }
  for (const auto& registered : all.registered_gradients()) pending.push_back(registered.gradient_func());
  proto::FunctionDefLibrary leftovers;
  *leftovers.mutable_registered_gradients() = all.registered_gradients();
  absl::flat_hash_set<const proto::FunctionDef*> needed;
  while (!pending.empty()) {
    const proto::FunctionDef* def = Find(pending.back());
    pending.pop_back();
    if (def == nullptr || !needed.insert(def).second) continue;
    for (const proto::NodeDef& node : def->node_def()) AppendFunctionNames(node, pending);
    if (const auto found = gradients_.find(def->signature().name()); found != gradients_.end()) {
      pending.push_back(found->second);
    }
  }
  for (const proto::FunctionDef& def : all.function()) {
    if (needed.contains(&def)) *leftovers.add_function() = def;
  }
  for (const proto::GradientDef& gradient : all.gradient()) {
    if (needed.contains(Find(gradient.function_name()))) *leftovers.add_gradient() = gradient;
  }
  return leftovers;
}

}  // namespace loopgrad::internal
