// State that outlasts a run.

#ifndef LOOPGRAD_OPS_STATE_VARIABLES_H_
#define LOOPGRAD_OPS_STATE_VARIABLES_H_

#include <string_view>
#include <utility>

#include "loopgrad/graph/tensor.h"

namespace loopgrad {
namespace internal {
struct VariableAccess;
}  // namespace internal

// How tapes treat a Variable.
struct VariableOptions {
  // Whether tapes watch it without being asked to.
  bool trainable = true;
};

// A handle to a tensor that can be assigned; copies are handles to the same one. Its reads and writes happen in
// the order in which they were written. Derivatives follow a value through a write.
class Variable {
 public:
  // In a graph it is the node `name`, each Session has its own value, and that must be set by running initializer().
  // Outside a graph it holds `initial` at once.
  Variable(std::string_view name, const Operand& initial, const VariableOptions& options = {});

  // Differentiate by this, for the gradient by the value that a run starts with, or that a tape first watches.
  const Tensor& handle() const { return handle_; }
  // The node "<name>/init", which assigns the initial value.
  const Tensor& initializer() const { return initializer_; }

  // Its value now.
  Tensor Read() const;
  // Each returns the write, which has no value: run it as a target, or give it to ControlDependencies.
  Tensor Assign(const Operand& value) const;
  Tensor AssignAdd(const Operand& value) const;
  Tensor AssignSub(const Operand& value) const;

 private:
  friend struct internal::VariableAccess;

  Variable(DType dtype, Tensor handle) : dtype_(dtype), handle_(std::move(handle)) {}

  Tensor Write(std::string_view op, const Operand& value) const;

  DType dtype_;
  Tensor handle_;
  Tensor initializer_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_STATE_VARIABLES_H_
