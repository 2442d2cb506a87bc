// The functions of a file, imported as nodes ask for them.

#ifndef LOOPGRAD_FORMATS_FUNCTION_LIBRARY_H_
#define LOOPGRAD_FORMATS_FUNCTION_LIBRARY_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "loopgrad/formats/foreign_node.h"
#include "loopgrad/formats/registered_gradient.h"
#include "loopgrad/graph/op_def.h"
#include "loopgrad/proto/graph.pb.h"

namespace loopgrad::internal {

// Attributes by name, as nodes and references to functions hold them.
using AttrValues = google::protobuf::Map<std::string, proto::AttrValue>;

// The file and the table must outlive it.
class FunctionLibrary {
 public:
  // A function for one binding of its attributes. Its arguments have the widest types.
  struct Instance {
    Function function;
    std::vector<OutputGroup> results;
  };

  // Fails if two different functions have one name.
  static absl::StatusOr<FunctionLibrary> Create(const proto::GraphDef& file, const OpTable& ops);

  const OpTable& ops() const { return *ops_; }
  // The version of the file's writer.
  int producer() const { return file_->versions().producer(); }
  const proto::GraphDebugInfo& debug_info() const { return file_->debug_info(); }
  // Null if there is none.
  const proto::FunctionDef* Find(const std::string& name) const;

  // Imports a function, once per binding. `arguments` settle the type attributes that `attrs` leave out.
  absl::StatusOr<Instance> Import(const std::string& name, const AttrValues& attrs, absl::Span<const DType> arguments);
  // The gradient that is registered under `name`. One that cannot be imported counts as absent, as no run needs it.
  std::optional<RegisteredRule> ImportRule(const std::string& name);
  // The first error inside a function. It names that function, and not the chain of its callers.
  const absl::Status& innermost_error() const { return innermost_error_; }

  // Notes that `node` will be written back as it is, and so needs its functions as they are.
  void KeepFunctionsOf(const proto::NodeDef& node);
  // Those functions and the ones never imported, with all that they use.
  proto::FunctionDefLibrary Leftovers() const;

 private:
  FunctionLibrary(const proto::GraphDef& file, const OpTable& ops) : file_(&file), ops_(&ops) {}

  absl::StatusOr<Instance> ImportBody(const proto::FunctionDef& def, const AttrValues& bound);
  absl::StatusOr<Function> WithGradient(const Function& function, const AttrValues& bound);

  const proto::GraphDef* file_;
  const OpTable* ops_;
  absl::flat_hash_map<std::string, const proto::FunctionDef*> definitions_;
  absl::flat_hash_map<std::string, std::string> gradients_;
  absl::flat_hash_map<std::string, std::string> registered_gradients_;
  // By name and binding. The function is null while its body is being imported.
  absl::flat_hash_map<std::string, Instance> instances_;
  absl::flat_hash_set<std::string> imported_;
  std::vector<std::string> kept_;
  int depth_ = 0;
  absl::Status innermost_error_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_FORMATS_FUNCTION_LIBRARY_H_
