#include "loopgrad/compiler/lowering/library_calls.h"

#include <algorithm>
#include <utility>

namespace loopgrad::internal::native {

std::optional<Outputs> LowerLibraryCall(Builder& b, const FuncGraph& graph, const Node& node, const Outputs& inputs) {
  const auto has_elements = [](const Lowered& x) {
    return std::holds_alternative<Dense>(x) && std::get<Dense>(x)->size() != 0;
  };
  if (!node.op->library_call || node.typing != Typing::kStatic || !std::ranges::all_of(inputs, has_elements) ||
      !std::ranges::all_of(node.outputs, IsDenseType)) {
    return std::nullopt;
  }
  Extern call{.call = node.op->library_call(graph.types(node.inputs), node.outputs, node.attrs),
              .input_count = static_cast<int>(inputs.size())};
  for (const Lowered& input : inputs) {
    const auto& x = std::get<Dense>(input);
    // In a gang each lane needs its own.
    call.buffers.push_back(
        {b.is_gang() || x->is_small() ? MutableCopy(b, x) : ContiguousAddressOf(b, x), x->dtype, x->size()});
  }
  const auto add_buffer = [&](DType dtype, Dim size) {
    call.buffers.push_back({b.NewBuffer(dtype, size == 0 ? 1 : size), dtype, size});
  };
  for (const Type& type : node.outputs) add_buffer(type.dtype(), type.element_count());
  add_buffer(kFloat64, call.call.scratch);
  call.site = b.AddSite(call.call.failure);
  if (call.call.explain)
    b.root().sites[call.site].explain = [explain = call.call.explain](const int64_t* details) {
      return explain(details[0]);
    };
  b.Emit(call);
  Outputs outputs;
  for (const Type& type : node.outputs) {
    outputs.emplace_back(FromMemory(b, type.dtype(), DimsOf(type), call.buffers[inputs.size() + outputs.size()].start));
  }
  return outputs;
}

}  // namespace loopgrad::internal::native
