// What each engine makes of a function.

#ifndef LOOPGRAD_RUNTIME_EXECUTABLE_H_
#define LOOPGRAD_RUNTIME_EXECUTABLE_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/value.h"
#include "loopgrad/runtime/run_context.h"

namespace loopgrad::internal {

// A node for which native code calls the interpreter's kernel.
struct KernelCall {
  std::string node;
  std::string op;
  bool in_loop = false;
};

// The caller's memory for a function's first arguments and for all its results. Their types are static.
struct Buffers {
  absl::Span<const Type> input_types;
  absl::FunctionRef<const void*(size_t)> input;
  absl::Span<const Value> other_arguments;
  absl::Span<const Type> output_types;
  absl::FunctionRef<void*(size_t)> output;
};

// A function that is ready to run, on any number of threads at once.
class Executable {
 public:
  virtual ~Executable() = default;

  // `arguments` must have the function's types.
  virtual absl::StatusOr<std::vector<Value>> Run(std::vector<Value> arguments, RunContext& context) const = 0;
  // By default it calls Run, and copies the results.
  virtual absl::Status RunOnBuffers(const Buffers& buffers, RunContext& context) const;
  virtual std::vector<KernelCall> fallbacks() const { return {}; }
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_EXECUTABLE_H_
