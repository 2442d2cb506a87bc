#include "loopgrad/compiled_function.h"

#include "loopgrad/compiled_state.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"

namespace loopgrad {

using namespace internal;  // NOLINT(google-build-using-namespace)

absl::StatusOr<CompiledFunction> internal::MakeCompiledFunction(CompiledState state) {
  for (const auto& [role, types] : {std::pair("input ", &state.inputs), std::pair("output ", &state.outputs)}) {
    for (size_t i = 0; i < types->size(); ++i) {
      if ((*types)[i].is_static()) continue;
      return InvalidArgument(role, i, " is ", (*types)[i], ", but a buffer holds only a tensor of a known shape");
    }
  }
  return CompiledFunction(std::make_shared<const CompiledState>(std::move(state)));
}

absl::Status CompiledFunction::Run(absl::Span<const InputBuffer> inputs, absl::Span<const OutputBuffer> outputs) const {
  const auto check = [](const char* role, const auto& buffers, const std::vector<Type>& types) {
    if (buffers.size() != types.size()) {
      return InvalidArgument("the function has ", types.size(), " ", role, "s, but is given ", buffers.size());
    }
    for (size_t i = 0; i < types.size(); ++i) {
      const auto size = static_cast<int64_t>(buffers[i].size_);
      if (buffers[i].dtype_ == types[i].dtype() && types[i].element_count() == size) continue;
      return InvalidArgument(role, " ", i, " is ", types[i], ", but its buffer holds ", size, " ", buffers[i].dtype_);
    }
    return absl::OkStatus();
  };
  LG_RETURN_IF_ERROR(check("input", inputs, state_->inputs));
  LG_RETURN_IF_ERROR(check("output", outputs, state_->outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto begin = [](const auto& buffer) { return reinterpret_cast<uintptr_t>(buffer.data_); };
    const auto end = [&](const auto& buffer) { return begin(buffer) + buffer.size_ * SizeOf(buffer.dtype_); };
    const auto overlaps = [&](const auto& other) {
      return std::max(begin(other), begin(outputs[i])) < std::min(end(other), end(outputs[i]));
    };
    if (std::ranges::any_of(inputs, overlaps) || std::ranges::any_of(outputs.first(i), overlaps)) {
      return InvalidArgument("the buffer of output ", i, " overlaps another");
    }
  }
  return CatchOutOfMemory([&] {
    RunContext context(*state_->shared, state_->limits);
    return state_->executable->RunOnBuffers({.input_types = state_->inputs,
                                             .input = [&](size_t i) { return inputs[i].data_; },
                                             .other_arguments = state_->captures,
                                             .output_types = state_->outputs,
                                             .output = [&](size_t i) { return outputs[i].data_; }},
                                            context);
  });
}

}  // namespace loopgrad
