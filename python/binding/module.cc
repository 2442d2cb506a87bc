// The extension module under the package.

#include "python/binding/calls.h"

// NOLINTNEXTLINE(misc-use-anonymous-namespace): the macro declares its own functions.
PYBIND11_MODULE(_core, module) {
  namespace python = loopgrad::internal::python;
  auto& error = pybind11::register_exception<python::Error>(module, "Error", PyExc_ValueError);
  error.attr("__module__") = "loopgrad";
  error.attr("__doc__") = "An op, a run or a file failed. The message names the cause.";
  python::BindArrays(module);
  python::BindOps(module);
  python::BindTransforms(module);
  python::BindJit(module);
  python::BindState(module);
  python::BindSolvers(module);
  python::BindFiles(module);
}
