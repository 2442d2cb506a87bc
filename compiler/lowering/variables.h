// Variables that machine code reads and writes by itself.

#ifndef LOOPGRAD_COMPILER_LOWERING_VARIABLES_H_
#define LOOPGRAD_COMPILER_LOWERING_VARIABLES_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "loopgrad/compiler/lowering/lowered.h"

namespace loopgrad::internal::native {

// A variable of code that stands alone. Its caller passes the elements.
struct PassedVariable {
  std::string name;
  Type type;
  StorageId storage;
};

// The outermost loop borrows its variables from the host, and returns them when it ends. Outside loops their ops call
// kernels. Code that stands alone has all its variables throughout.
class Variables {
 public:
  explicit Variables(Builder& b) : b_(b) {}

  // Before a loop. Returns whether it has borrowed any, which it does only if it can have all that the loop uses.
  bool Borrow(const FuncGraph& graph, const Node& loop, const Outputs& inputs);
  void Return();

  // Nothing unless the node is an op on one of these variables.
  std::optional<Outputs> Lower(const FuncGraph& graph, const Node& node, const Outputs& inputs);

  const std::vector<PassedVariable>& passed() const { return passed_; }

 private:
  struct Held {
    Type handle;
    StorageId elements;
    StorageId state;  // A LoanState; kNone for a passed variable.
  };

  std::optional<Outputs> Pass(const Type& handle);
  void RequireValue(const Held& variable);
  void LowerWrite(const Held& variable, const Node& node, const Outputs& inputs);

  Builder& b_;
  // By the boxes of their handles.
  std::map<StorageId, Held> held_;
  std::vector<PassedVariable> passed_;
};

bool IsVariableOp(const OpDef& op);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_VARIABLES_H_
