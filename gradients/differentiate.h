// Both modes as the rest of the library calls them, and what they do before and after their own work.

#ifndef LOOPGRAD_GRADIENTS_DIFFERENTIATE_H_
#define LOOPGRAD_GRADIENTS_DIFFERENTIATE_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/gradients/activity.h"
#include "loopgrad/gradients/explanation.h"
#include "loopgrad/gradients/gradients.h"
#include "loopgrad/gradients/variable_flow.h"

namespace loopgrad::internal {

// A derivative that is asked for.
struct Derivation {
  Tensors ys;
  Tensors xs;
  GradientOptions options;
  // Set by a tape or an accumulator in a graph.
  const Watching* watching = nullptr;
  // For a part of another derivative, whose variables have been followed.
  bool is_prepared = false;
};

// Follows the variables between `xs` and `ys`, and returns the layers of `graph` as they are then. It replaces each of
// those tensors by the one that stands for it there.
absl::StatusOr<std::vector<Layer>> Prepare(GraphBuilder& graph, Derivation& derivation);

// Finds the graph, prepares it, calls `derive` with that graph as the context, and undoes all if that fails. Then there
// are `count` results, which carry the error.
using Derive = absl::FunctionRef<absl::StatusOr<Tensors>(std::vector<Layer>&, const Derivation&)>;
Tensors DeriveInGraph(Derivation derivation, size_t count, Derive derive);

// Vjp, where an undefined cotangent stands for ones. After a failure every result carries the error, and the graph
// is as it was. Warnings go to `explanation`, or else to the standard error.
Tensors Differentiate(Derivation derivation, const Tensors& cotangents, Explanation* explanation = nullptr);

// Jvp.
Tensors PushForward(Derivation derivation, const Tensors& tangents);

// The function from the arguments of `function` and its results' cotangents, which have the types `inputs`, to its
// arguments' cotangents.
absl::StatusOr<Function> GradientFunction(const Function& function, absl::Span<const Type> inputs);

// `derivative`, a cotangent or a tangent that a user gave for `value`, once it is sure to fit.
absl::StatusOr<Tensor> FitDerivative(const Tensor& derivative, const Tensor& value);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_DIFFERENTIATE_H_
