// One op in a graph.

#ifndef LOOPGRAD_GRAPH_NODE_H_
#define LOOPGRAD_GRAPH_NODE_H_

#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "loopgrad/graph/attrs.h"
#include "loopgrad/graph/type.h"

namespace loopgrad::internal {

struct OpDef;

// A node's index in its graph.
using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

// One result of a node.
struct Port {
  NodeId node = kNoNode;
  int32_t index = 0;

  bool valid() const { return node != kNoNode; }

  friend auto operator<=>(Port, Port) = default;
  template <typename H>
  friend H AbslHashValue(H state, Port port) {
    return H::combine(std::move(state), port.node, port.index);
  }
};

using Ports = absl::InlinedVector<Port, 2>;

// How far a node's output types can be trusted.
enum class Typing : uint8_t {
  kStatic,    // The shape rule saw all that it needs, so nothing is left to check.
  kDynamic,   // The types hold if the node succeeds; the rule runs again on the actual values.
  kDeferred,  // The rule failed or needs to know more. The types are wide, and the node may fail if it is reached.
};

// Where in the user's program an op was written. Like std::source_location, but it can also name a line of the program
// that wrote a graph's file.
class SourceLine {
 public:
  // No line at all.
  SourceLine() = default;
  SourceLine(const std::source_location& location) : in_this_program_(location) {}
  // The process keeps one copy of each file name, so that a SourceLine costs nothing to copy.
  SourceLine(std::string_view file_name, uint32_t line);

  const char* file_name() const { return file_name_ ? file_name_ : in_this_program_.file_name(); }
  // 0 if there is none.
  uint32_t line() const { return file_name_ ? line_ : in_this_program_.line(); }
  // Empty for a line of another program. Eager ops keep this smaller form.
  std::source_location in_this_program() const { return in_this_program_; }

 private:
  std::source_location in_this_program_;
  const char* file_name_ = nullptr;
  uint32_t line_ = 0;
};

// Whether TensorFlow accepts `name` for a node.
bool IsValidNodeName(std::string_view name);

struct Node {
  std::string name;
  const OpDef* op = nullptr;
  Ports inputs;
  std::vector<NodeId> control_inputs;
  Attrs attrs;
  Types outputs;
  Typing typing = Typing::kDynamic;
  // The user's line, if it was built from C++ or its file has debug info.
  SourceLine location;

  // Its op's name; for a foreign node or a host function, the name that its file or its maker gave.
  const std::string& op_name() const;
  // As in "Mul 'scale'", for messages.
  std::string Describe() const;
  // The bodies among its attributes: a While's condition and body, an If's then and else, a Case's branches.
  std::vector<Function> functions() const;
  void set_functions(std::vector<Function> functions);
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_NODE_H_
