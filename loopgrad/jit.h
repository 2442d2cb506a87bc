// Functions that are traced into graphs and compiled.

#ifndef LOOPGRAD_JIT_H_
#define LOOPGRAD_JIT_H_

#include <functional>
#include <memory>
#include <tuple>
#include <typeindex>
#include <utility>

#include "absl/status/statusor.h"
#include "loopgrad/compiled_function.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/ops/control/nest.h"
#include "loopgrad/session.h"

namespace loopgrad {
namespace internal {

// One call of a JitFunction, laid flat.
struct JitCall {
  // Of the arguments.
  std::type_index types;
  Nest arguments;
  std::function<Nest(const Nest&)> function;
};

// The traces of one JitFunction.
class JitTraces;
std::shared_ptr<JitTraces> NewJitTraces(const SessionOptions& options);
Nest CallJit(JitTraces& traces, const JitCall& call);
absl::StatusOr<CompiledFunction> CompileJit(JitTraces& traces, const JitCall& call);
absl::StatusOr<Graph> ExportJit(JitTraces& traces, const JitCall& call);

}  // namespace internal

template <typename Function>
class JitFunction;

// `function`, traced at its first call with given dtypes and shapes, and from then on run as machine code if the
// program links that. It takes and returns tensors, vectors of them, and tuples or pairs of those; numbers become
// tensors. The variables and tensors from outside that a trace uses stay part of it, and derivatives reach them.
template <typename Function>
JitFunction<Function> Jit(Function function, const SessionOptions& options = {}) {
  return {std::move(function), options};
}

// What Jit returns. Copies share their traces, which go with the last. Any number of threads may call it at once, and
// those with different shapes may trace the function at the same time.
template <typename Function>
class JitFunction {
 public:
  // Runs the code for these dtypes and shapes, which a tape records as one operation. In a graph it adds a call.
  template <typename... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Result = std::invoke_result_t<const Function&, internal::Unnested<Arguments>...>;
    return internal::FromNest<Result>(internal::CallJit(*traces_, Describe(arguments...)));
  }

  // The code for arguments like `examples`, to run on buffers: one for each tensor of the arguments and the results.
  template <typename... Arguments>
  absl::StatusOr<CompiledFunction> Compile(const Arguments&... examples) const {
    return internal::CompileJit(*traces_, Describe(examples...));
  }

  // The graph for arguments like `examples`, from "input_0", "input_1", ... to "output_0", .... Captured tensors are
  // constants in it, and captured variables are variables whose initial values are their present ones.
  template <typename... Arguments>
  absl::StatusOr<Graph> ToGraph(const Arguments&... examples) const {
    return internal::ExportJit(*traces_, Describe(examples...));
  }

 private:
  template <typename F>
  friend JitFunction<F> Jit(F function, const SessionOptions& options);

  JitFunction(Function function, const SessionOptions& options)
      : function_(std::move(function)), traces_(internal::NewJitTraces(options)) {}

  template <typename... Arguments>
  internal::JitCall Describe(const Arguments&... arguments) const {
    using Tuple = std::tuple<internal::Unnested<Arguments>...>;
    return {typeid(Tuple), internal::ToNest(arguments...), [this](const internal::Nest& given) {
              return internal::ToNest(std::apply(function_, internal::FromNest<Tuple>(given)));
            }};
  }

  Function function_;
  std::shared_ptr<internal::JitTraces> traces_;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_JIT_H_
