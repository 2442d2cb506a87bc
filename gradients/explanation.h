// How a gradient's backward loops get their forward values.

#ifndef LOOPGRAD_GRADIENTS_EXPLANATION_H_
#define LOOPGRAD_GRADIENTS_EXPLANATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "loopgrad/gradients/gradients.h"

namespace loopgrad {

// What Explain finds.
struct Explanation {
  // A forward value that a backward body needs.
  struct Value {
    std::string tensor;
    // accumulated, identity, constant, invariant, resource, recomputed, static_shape or reused.
    std::string how;
    std::string why;
  };

  // One loop that the gradient crosses.
  struct Loop {
    // After the names of the loops, branches and calls around it, with slashes.
    std::string name;
    // The TensorLists that differentiation added to it, those that it carries for loops and branches inside included.
    int accumulators = 0;
    // What one trip stores, not counting the trips of inner loops; nothing if a shape is not static.
    std::optional<int64_t> bytes_per_iteration;
    // The number of states kept, if it is checkpointed; else zero.
    int checkpoints = 0;
    std::vector<Value> values;
    // Whether its trips are problems of their own. The backward loop then solves each again, and nothing is stored.
    bool is_independent = false;
  };

  // Outer loops come before those inside them.
  std::vector<Loop> loops;
  // What was asked for but could not be done, such as checkpoints for a loop that writes a variable.
  std::vector<std::string> warnings;

  // For people.
  std::string ToString() const;
  // For programs.
  std::string ToJson() const;
};

// What Gradients(y, xs, options) would do. The graph stays as it is.
absl::StatusOr<Explanation> Explain(const Tensor& y, const std::vector<Tensor>& xs,
                                    const GradientOptions& options = {});

}  // namespace loopgrad

#endif  // LOOPGRAD_GRADIENTS_EXPLANATION_H_
