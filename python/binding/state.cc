// Variables, tapes, replicas, and Python functions that compiled code calls.

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/subnormals.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/runtime/run_context.h"
#include "python/binding/calls.h"

namespace loopgrad::internal::python {
namespace {

// The package holds a variable by its handle.
void BindVariables(py::module_& module) {
  module.def("variable", [](const std::string& name, const Tensor& initial, bool trainable) {
    return RunForOne([&] { return Variable(name, initial, {trainable}).handle(); });
  });
  module.def("variable_id", [](const Tensor& handle) { return IdOf(handle); });
  module.def("variable_type", [](const Tensor& handle) {
    const Type type = TypeOf(handle).element();
    const Sizes sizes = type.sizes();
    return std::pair(type.dtype(), std::vector<int64_t>(sizes.begin(), sizes.end()));
  });
  module.def("read", [](const Tensor& handle) { return RunForOne([&] { return VariableAccess::Of(handle).Read(); }); });
  for (const auto& [name, write] : {std::pair("assign", &Variable::Assign),
                                    {"assign_add", &Variable::AssignAdd},
                                    {"assign_sub", &Variable::AssignSub}}) {
    module.def(name, [write](const Tensor& handle, const Tensor& value) {
      Run([&] { return (VariableAccess::Of(handle).*write)(value).status(); });
    });
  }
}

void BindTapes(py::module_& module) {
  py::class_<GradientTape>(module, "Tape")
      .def(py::init([](bool persistent, bool watch_accessed_variables) {
        auto tape = std::make_unique<GradientTape>(TapeOptions{persistent, watch_accessed_variables});
        tape->Stop();
        return tape;
      }))
      .def("start", [](GradientTape& tape) { Run([&] { return tape.Start(); }); })
      .def("stop", &GradientTape::Stop)
      .def("watch", py::overload_cast<const Tensor&>(&GradientTape::Watch))
      .def("watched_variables",
           [](const GradientTape& tape) {
             Tensors handles;
             for (const Variable& variable : tape.WatchedVariables()) handles.push_back(variable.handle());
             return handles;
           })
      .def("vjp",
           [](GradientTape& tape, const Tensors& ys, const Tensors& xs, const Tensors& cotangents) {
             return RunForAll([&] { return tape.Vjp(ys, xs, cotangents, Unconnected::kZeros); });
           })
      .def("gradients", [](GradientTape& tape, const Tensors& ys, const Tensors& xs, const Tensors& cotangents) {
        std::vector<std::optional<Tensor>> connected;
        Run([&] {
          absl::Status status;
          for (const Tensor& gradient : tape.Vjp(ys, xs, cotangents)) {
            connected.push_back(gradient.defined() ? std::optional(gradient) : std::nullopt);
            if (gradient.defined()) status.Update(gradient.status());
          }
          return status;
        });
        return connected;
      });
}

// Waiting for other ranks, as the end of a Replicas does, must not hold up this one's threads.
struct DeleteWithoutGil {
  void operator()(Replicas* replicas) const {
    const py::gil_scoped_release released;
    delete replicas;
  }
};

void BindReplicas(py::module_& module) {
  py::class_<Replicas, std::unique_ptr<Replicas, DeleteWithoutGil>>(module, "Replicas")
      .def(py::init<int>())
      .def("count", &Replicas::count)
      .def("mirror",
           [](Replicas& replicas, const std::string& name, const Tensor& initial, bool trainable) {
             return RunForOne([&] { return replicas.Mirror(name, initial, {trainable}).handle(); });
           })
      .def("run", [](Replicas& replicas, const py::function& function) {
        Run([&] {
          return replicas.Run([&, alarm = Alarm::of_this_thread](const Replica& replica) {
            Alarm::of_this_thread = alarm;
            return InPython([&] { function(replica.id, replica.count); });
          });
        });
      });
  module.def("shard",
             [](const Tensor& x, int id, int count) { return RunForOne([&] { return Replica{id, count}.Shard(x); }); });
}

// `function` must return arrays of the types of `results`. It gets copies, which it may keep.
Tensors CallHost(const std::string& name, const py::function& function, const Tensors& arguments,
                 const std::vector<std::pair<std::vector<int64_t>, DType>>& results, bool is_pure) {
  FlatCallable flat;
  std::vector<Shape> given;
  std::vector<Shape> wanted;
  for (const Tensor& argument : arguments) {
    flat.arguments.push_back(argument.dtype());
    if (!given.emplace_back(argument.shape()).is_static())
      throw py::type_error("a callback needs arguments whose shapes are known");
  }
  for (const auto& [sizes, dtype] : results) {
    flat.results.push_back(dtype);
    wanted.emplace_back(sizes);
  }
  flat.call = [call = Callback(function), dtypes = flat.arguments, given](void* const* starts,
                                                                          const int64_t* /*sizes*/) {
    const Context afresh(nullptr);
    const SubnormalMode pythons(/*flushes=*/false);
    Tensors copies;
    for (size_t i = 0; i < given.size(); ++i)
      copies.push_back(EagerTensor(Array::Copy(dtypes[i], given[i].dims(), *starts++)));
    for (const Tensor& result : call(copies)) {
      if (!result.ok()) return result.status();
      const Array& array = ValueOf(result)->array();
      std::copy_n(array.raw(), array.bytes(), static_cast<std::byte*>(*starts++));
    }
    return absl::OkStatus();
  };
  const HostFunction host(name, std::move(flat), wanted, {.is_pure = is_pure, .is_thread_safe = true});
  return RunForAll([&] { return host.Call(AsOperands(arguments)); });
}

}  // namespace

void BindState(py::module_& module) {
  BindVariables(module);
  BindTapes(module);
  BindReplicas(module);
  module.def("call_host", CallHost);
}

}  // namespace loopgrad::internal::python
