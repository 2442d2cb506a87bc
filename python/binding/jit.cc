// Calling a compiled function. The commonest calls never run a line of Python.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/passes.h"
#include "python/binding/calls.h"

namespace loopgrad::internal::python {
namespace {

// The package numbers the nests that it meets, and these two are known here.
constexpr int64_t kFlatTuple = 0;
constexpr int64_t kOneArray = 1;

// The base of a Python class, which has the methods that take nests apart and trace the function.
struct Jitted {
  std::shared_ptr<JitTraces> traces;
  bool has_static_arguments;
  // Whether any trace has. Guarded by the GIL.
  mutable bool has_loop = false;
};

// As a cast, for an object of the right type, without looking that type up.
template <typename T>
const T& HeldBy(PyObject* object) {
  const auto* held = reinterpret_cast<py::detail::instance*>(object)->get_value_and_holder().value_ptr<T>();
  if (held == nullptr) throw py::type_error("the object was never initialised");
  return *held;
}

Nest NestFrom(const py::handle& numbered) {
  auto [number, tensors] = numbered.cast<std::pair<int64_t, Tensors>>();
  return {std::move(tensors), {number}};
}

// `kwargs` may be null.
Nest ArgumentsOf(py::handle self, py::handle args, py::handle kwargs) {
  static auto* const kArrayType = reinterpret_cast<PyTypeObject*>(py::type::handle_of<Tensor>().ptr());
  const Py_ssize_t count = PyTuple_GET_SIZE(args.ptr());
  const bool is_plain = !kwargs && !HeldBy<Jitted>(self.ptr()).has_static_arguments;
  Nest flat{.lengths = {kFlatTuple}};
  for (Py_ssize_t i = 0; i < count && is_plain; ++i) {
    PyObject* argument = PyTuple_GET_ITEM(args.ptr(), i);
    if (Py_IS_TYPE(argument, kArrayType)) {
      flat.tensors.push_back(HeldBy<Tensor>(argument));
    } else if (PyFloat_Check(argument)) {
      flat.tensors.push_back(EagerTensor(Array::Scalar(kFloat64, PyFloat_AS_DOUBLE(argument))));
    } else if (PyObject_CheckBuffer(argument) != 0) {
      flat.tensors.push_back(FromBuffer(argument, /*may_share=*/true));
    }
  }
  if (is_plain && std::ssize(flat.tensors) == count) return flat;
  return NestFrom(self.attr("_flatten")(args, kwargs ? py::reinterpret_borrow<py::dict>(kwargs) : py::dict()));
}

JitCall Describe(py::handle self, py::handle args, py::handle kwargs) {
  return {typeid(Jitted), ArgumentsOf(self, args, kwargs), [self](const Nest& given) {
            Nest results;
            const absl::Status status = InPython([&] {
              results = NestFrom(self.attr("_trace")(given.lengths[0], given.tensors));
              if (!HasLoop(*Context::Current().graph())) return;
              HeldBy<Jitted>(self.ptr()).has_loop = true;
              ListenForInterrupts();
            });
            return status.ok() ? results : Nest{{Tensor(status)}};
          }};
}

py::object CallJitted(py::handle self, py::handle args, py::handle kwargs) {
  const auto& jitted = HeldBy<Jitted>(self.ptr());
  const JitCall call = Describe(self, args, kwargs);
  Nest results;
  Run([&] { return FirstError((results = CallJit(*jitted.traces, call)).tensors); }, /*may_last=*/jitted.has_loop);
  if (results.lengths[0] == kOneArray) return py::cast(std::move(results.tensors[0]));
  const py::object leaves = py::cast(std::move(results.tensors));
  return results.lengths[0] == kFlatTuple ? py::tuple(leaves) : self.attr("_unflatten")(results.lengths[0], leaves);
}

// As the type's own slot, since pybind11's dispatch would take as long as a short run.
PyObject* CallSlot(PyObject* self, PyObject* args, PyObject* kwargs) try {
  return CallJitted(self, args, kwargs).release().ptr();
} catch (const std::exception&) {
  // A bound function turns the exception into Python's.
  const py::cpp_function raise([thrown = std::current_exception()] { std::rethrow_exception(thrown); });
  return PyObject_CallNoArgs(raise.ptr());
}

void SaveJitted(py::handle self, const std::string& path, const py::args& args, const py::kwargs& kwargs) {
  JitTraces& traces = *self.cast<const Jitted&>().traces;
  const JitCall call = Describe(self, args, kwargs.empty() ? nullptr : kwargs.ptr());
  Run([&]() -> absl::Status {
    LG_ASSIGN_OR_RETURN(const Graph graph, ExportJit(traces, call));
    return WriteGraphDef(graph, path);
  });
}

}  // namespace

void BindJit(py::module_& module) {
  py::class_<Jitted>(module, "Jitted",
                     py::custom_type_setup([](PyHeapTypeObject* type) { type->ht_type.tp_call = CallSlot; }))
      .def(py::init([](bool has_static_arguments, int threads, bool check_numerics) {
        return Jitted{NewJitTraces({.threads = threads, .check_numerics = check_numerics}), has_static_arguments};
      }))

      .def("_save", SaveJitted);
}

}  // namespace loopgrad::internal::python
