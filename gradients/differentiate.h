// Both modes, as the rest of the library calls it.
#ifndef LOOPGRAD_GRADIENTS_DIFFERENTIATE_H_
#define LOOPGRAD_GRADIENTS_DIFFERENTIATE_H_

#include "loopgrad/gradients/derivation.h"
#include "loopgrad/gradients/explanation.h"
#include "loopgrad/gradients/gradients.h"

namespace loopgrad::internal {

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
