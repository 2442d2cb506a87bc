// An op's inputs, outputs and attributes, under TensorFlow's names.

#ifndef LOOPGRAD_GRAPH_SIGNATURE_H_
#define LOOPGRAD_GRAPH_SIGNATURE_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "loopgrad/graph/attrs.h"

namespace loopgrad::internal {

// Parsed from text such as
//   "values: N*T, axis: Tidx -> output: T; T in numeric, Tidx in integer, keep_dims: bool = false"
//
// An argument is `name: T`, `name: int32` (any dtype's name), `name: N*T` or `name: list(T)`. Inputs of
// variable length all have the same one.
//
// `T in float`, `integer`, `numeric`, `complex`, `dense` (the default) or `any` limits a type variable. Type variables
// and counts that the inputs settle are not stored in nodes, unless they are also declared as attributes.
//
// An attribute is `name: kind` or `name: kind = default`. The kinds are bool, int, float, string, type, shape
// (default `unknown`), tensor, func, list(int) (default `[1 1]`), list(type), list(shape) and list(func).
class Signature {
 public:
  struct Argument {
    std::string name;
    std::string type_attr;   // Empty if the dtype is fixed.
    DType dtype = kNoDType;  // If it is fixed.
    std::string count_attr;  // The N of `N*T`.
    bool is_list = false;    // `list(T)`: `type_attr` holds a dtype for each tensor.
    bool (*admits)(DType) = nullptr;

    // `admits`, for the dtype itself or for the one that it is held as.
    bool Takes(DType given) const { return admits(given) || admits(HeldAs(given)); }
    bool is_variadic() const { return is_list || !count_attr.empty(); }
  };

  struct Attribute {
    std::string name;
    std::string kind;
    Attr prototype;  // The default, if there is one; else any value of the right type.
    bool has_default = false;
  };

  // The part of a node's inputs or outputs that belongs to one Argument.
  struct Range {
    int start;
    int count;
  };

  Signature() = default;
  // Signatures are literals in the op table, so a malformed one aborts.
  Signature(const char* text);  // NOLINT(google-explicit-constructor)

  const std::vector<Argument>& inputs() const { return inputs_; }
  const std::vector<Argument>& outputs() const { return outputs_; }
  const std::vector<Attribute>& attributes() const { return attributes_; }
  const Attribute* FindAttribute(std::string_view name) const;

  // The argument that input `index` of `count` belongs to, or null if there cannot be that many.
  const Argument* InputAt(int index, int count) const;
  // One Range per output Argument, for a node with `count` outputs. At most one has a variable length.
  std::vector<Range> OutputRanges(int count) const;

  // Checks the inputs' number and dtypes and the attributes' types, and adds the defaults. Attributes that only
  // repeat the inputs are checked against them and removed. Inputs of no known dtype fit anywhere.
  absl::Status Bind(absl::Span<const DType> inputs, Attrs& attrs) const;

  // What Bind removes: the T, N and Tout that a file must have.
  Attrs ImpliedAttrs(absl::Span<const DType> inputs, absl::Span<const DType> outputs) const;

  // The dtypes of the outputs, as far as the inputs and the attributes (those of a file included) tell.
  absl::StatusOr<std::vector<DType>> OutputDTypes(absl::Span<const DType> inputs, const Attrs& attrs) const;

 private:
  absl::Status CheckInputs(absl::Span<const DType> inputs) const;

  std::vector<Argument> inputs_;
  std::vector<Argument> outputs_;
  std::vector<Attribute> attributes_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_SIGNATURE_H_
