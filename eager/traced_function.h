// Graphs that are called on eager tensors, and that tapes record as one operation.

#ifndef LOOPGRAD_EAGER_TRACED_FUNCTION_H_
#define LOOPGRAD_EAGER_TRACED_FUNCTION_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/func_graph.h"
#include "loopgrad/graph/rule_contexts.h"
#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal {

class Listeners;

// What a traced function, and each of its derivatives, runs on.
struct Backend {
  std::function<absl::StatusOr<std::unique_ptr<Executable>>(const Function&, RunContext* run)> compile;
  RunLimits limits;
  // Whether its functions are called again and again.
  bool is_reused = true;
};

// For a function that is called once, and so is not worth machine code. It keeps subnormals, as eager ops do.
Backend InterpreterBackend();

// Its derivatives are traced functions too, made when they are first needed. Each runs the function again beside its
// own work, so that a tape keeps only the inputs and an engine sees both passes at once. Once a tape has asked for the
// gradient of a scalar result, with a cotangent of one or twice with another, recorded calls compute that along with
// the results, until one of those goes unused. Any thread may call it.
class TracedFunction : public std::enable_shared_from_this<TracedFunction> {
 public:
  TracedFunction(Function graph, Backend backend) : graph_(std::move(graph)), backend_(std::move(backend)) {}

  const Function& graph() const { return graph_; }
  const RunLimits& limits() const { return backend_.limits; }
  // Compiled at the first need, within the time of `run` if that is given.
  absl::StatusOr<std::shared_ptr<const Executable>> executable(RunContext* run = nullptr) const;

  // Runs it on eager `inputs` of its arguments' types, and tells the thread's listeners.
  Tensors Call(const Tensors& inputs) const;

 private:
  // The arguments whose variables a call has changed. What they then hold counts as further results.
  using Written = std::vector<int>;
  // Which derivative: of the arguments and results that are marked, in that order.
  struct Request {
    bool is_forward;
    Written written;
    std::vector<bool> marks;

    friend auto operator<=>(const Request&, const Request&) = default;
  };

  // Takes the arguments, and then the marked arguments' tangents or the marked results' cotangents.
  struct Derivative {
    std::shared_ptr<const TracedFunction> function;
    // The result that each of its first results is the tangent of, or the argument that it is the cotangent of.
    std::vector<int> indices;
    // Whether the function's own results follow those.
    bool has_results = false;
  };
  // A gradient that is likely to be asked for. One for another cotangent cannot be scaled to fit: it may have
  // overflowed, or gone through a custom rule that is not linear.
  struct Expected {
    Request request;
    Array cotangent;

    friend bool operator==(const Expected&, const Expected&) = default;
  };
  // What one call found for it.
  struct EarlyGradient;

  absl::StatusOr<Tensors> Run(const Tensors& inputs) const;
  // `before` is the snapshot of `inputs` from before the run.
  void Record(Listeners& listeners, const Tensors& inputs, const Tensors& before, Tensors outputs,
              const std::shared_ptr<EarlyGradient>& early) const;
  // Null unless a gradient is expected, and the run succeeds. Else it sets `outputs`.
  std::shared_ptr<EarlyGradient> RunWithGradient(const Tensors& inputs, Tensors& outputs) const;
  CompiledOnce<Derivative>::Result FindDerivative(const Request& request) const;
  // Whether the request is for the gradient of one scalar, of a function that changes nothing.
  bool MayComeEarly(const Request& request) const;
  CompiledOnce<Derivative>::Result Derive(const Request& request) const;
  // Gives `count` derivatives, undefined where nothing flows.
  Tensors CallDerivative(const Request& request, absl::Span<const Tensor> inputs, const Tensors& seeds,
                         int count) const;
  void GoBackward(const Written& written, const std::shared_ptr<EarlyGradient>& early, VjpContext& context) const;
  Tensors GoForward(const Written& written, const OpValues& values, const Tensors& tangents) const;

  Function graph_;
  Backend backend_;
  mutable CompiledOnce<Executable> executable_;
  mutable std::mutex mutex_;  // Held only to use the next two, or to find or add a key of `derivatives_`.
  mutable std::optional<Expected> expected_;
  mutable std::optional<Expected> last_asked_;
  mutable std::map<Request, CompiledOnce<Derivative>> derivatives_;
};

// A traced function with the eager tensors and variables that it captured, which are its last arguments.
struct Closure {
  std::shared_ptr<const TracedFunction> function;
  Tensors captures;

  Tensors Call(Tensors arguments) const;
};

// What a trace may count on of an eager argument. A later call may bring other numbers, and other variables.
Type ArgumentType(const Tensor& tensor);

absl::StatusOr<Closure> TraceClosure(absl::FunctionRef<Tensors(const Tensors&)> build,
                                     const std::vector<Type>& arguments, Backend backend);
// For the dtypes and shapes of the eager `arguments`.
absl::StatusOr<Closure> TraceClosure(absl::FunctionRef<Tensors(const Tensors&)> build, const Tensors& arguments,
                                     Backend backend);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_TRACED_FUNCTION_H_
