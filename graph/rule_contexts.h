// What an op's shape rule, kernel, expansion and derivative are given.

#ifndef LOOPGRAD_GRAPH_RULE_CONTEXTS_H_
#define LOOPGRAD_GRAPH_RULE_CONTEXTS_H_

#include <functional>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/attrs.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/graph/value.h"

namespace loopgrad::internal {

// Says that `what` (as in "the rank of its input") must be known first. It is no error until the op runs or is
// differentiated.
absl::Status NotKnownYet(std::string_view what);
bool IsNotKnownYet(const absl::Status& status);

class ShapeContext {
 public:
  // `values` is empty, or the actual inputs at run time.
  ShapeContext(absl::Span<const Type> inputs, absl::Span<const Value> values, Attrs& attrs)
      : inputs_(inputs), values_(values), attrs_(attrs) {}

  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Type& input(int i) const { return inputs_[i]; }
  absl::Span<const Type> inputs() const { return inputs_; }
  const Attrs& attrs() const { return attrs_; }
  // For control flow, which replaces its bodies by ones typed for these inputs.
  Attrs& mutable_attrs() { return attrs_; }

  // The elements of integer input i, if all are known. Asking in vain makes the rule run again at run time, so
  // ask only for what the shapes depend on.
  std::optional<Sizes> Ints(int i);
  // The same, each element as far as it is known, if their number is. To get formulas is not to ask in vain.
  std::optional<Dims> PartialInts(int i);
  // Input i itself, at run time only; else null. Like Ints, it makes the rule run again.
  const Array* Actual(int i);

  // Appends an output, and returns OK so that a rule can end with it.
  absl::Status Output(Type type) {
    outputs_.push_back(std::move(type));
    return absl::OkStatus();
  }

  // The same, or the error of a type that could not be found.
  absl::Status Output(absl::StatusOr<Type> type) { return type.ok() ? Output(*std::move(type)) : type.status(); }
  Types& outputs() { return outputs_; }
  bool asked_in_vain() const { return asked_in_vain_; }

 private:
  absl::Span<const Type> inputs_;
  absl::Span<const Value> values_;
  Attrs& attrs_;
  Types outputs_;
  bool asked_in_vain_ = false;
};

// What a kernel may ask of the run that it is part of.
class Environment {
 public:
  virtual ~Environment() = default;
  // The session's variable of that name, made on first use.
  virtual std::shared_ptr<VariableState> Variable(const std::string& name, const Type& declared) = 0;
};

class KernelContext {
 public:
  KernelContext(absl::Span<Value> inputs, absl::Span<Value> outputs, absl::Span<const Type> output_types,
                const Attrs& attrs, Environment* environment)
      : inputs_(inputs), outputs_(outputs), output_types_(output_types), attrs_(attrs), environment_(environment) {}

  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Array& input(int i) const { return inputs_[i].array(); }
  // Input i, of any kind. It belongs to this call: move it, and change it in place if it is unique.
  Value& value(int i) { return inputs_[i]; }
  const Attrs& attrs() const { return attrs_; }
  // Null outside a session.
  Environment* environment() const { return environment_; }

  int output_count() const { return static_cast<int>(outputs_.size()); }
  // Allocated but not initialised, unless the op has kSetsOutputs. An elementwise op's may share an input's memory.
  Array& output(int i = 0) { return outputs_[i].array(); }
  // What the shape rule said of output i for these very inputs. Not for a kSelfChecking op.
  const Type& output_type(int i = 0) const { return output_types_[i]; }
  // Returns OK so that a kernel can end with it.
  absl::Status SetOutput(int i, Value value) {
    outputs_[i] = std::move(value);
    return absl::OkStatus();
  }

 private:
  absl::Span<Value> inputs_;
  absl::Span<Value> outputs_;
  absl::Span<const Type> output_types_;
  const Attrs& attrs_;
  Environment* environment_;
};

// A composite's inputs, none of which carries an error, and its attributes.
class ExpandContext {
 public:
  ExpandContext(absl::Span<const Tensor> inputs, const Attrs& attrs) : inputs_(inputs), attrs_(attrs) {}

  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Tensor& input(int i) const { return inputs_[i]; }
  absl::Span<const Tensor> inputs() const { return inputs_; }
  Type type(int i) const { return TypeOf(inputs_[i]); }
  const Attrs& attrs() const { return attrs_; }
  // The elements of integer input i, if all are known.
  std::optional<Sizes> Ints(int i) const;

 private:
  absl::Span<const Tensor> inputs_;
  const Attrs& attrs_;
};

// One application of an op, as its derivative sees it. In a loop, every value that a rule uses must be stored or
// computed again, so take shapes with ShapeOf and ZerosLike, which do not keep their operand.
class OpValues : public ExpandContext {
 public:
  OpValues(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs, const Attrs& attrs)
      : ExpandContext(inputs, attrs), outputs_(outputs) {}

  int output_count() const { return static_cast<int>(outputs_.size()); }
  const Tensor& output(int i = 0) const { return outputs_[i]; }

 private:
  absl::Span<const Tensor> outputs_;
};

// A cotangent has the dtype and the run-time shape of its value. A variable's is a dense tensor; a list's, a list.
class VjpContext : public OpValues {
 public:
  using OpValues::OpValues;
  virtual ~VjpContext() = default;

  // Whether anything flows into output i. At least one output has a cotangent.
  virtual bool has_cotangent(int i) const = 0;
  // Zeros if it has none.
  virtual Tensor cotangent(int i = 0) = 0;
  // Whether input i needs a gradient. Add and Update ignore those that do not.
  virtual bool wants(int i) const = 0;
  // Adds `gradient` to input i's. A tensor that carries an error fails the whole gradient with it.
  virtual void Add(int i, const Tensor& gradient) = 0;
  // For a gradient that touches a small part of input i: `add_to` gets the sum so far (or zeros) and returns it
  // with that part added, which the engines do in place. In a loop this keeps the cost linear.
  virtual void Update(int i, const std::function<Tensor(const Tensor& sum)>& add_to) = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_RULE_CONTEXTS_H_
