// Calls from Python into the library, and from the library back into Python.

#ifndef PYTHON_BINDING_CALLS_H_
#define PYTHON_BINDING_CALLS_H_

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <stdexcept>
#include <utility>

#include "absl/functional/function_ref.h"
#include "loopgrad/loopgrad.h"

namespace loopgrad::internal::python {

namespace py = pybind11;

// Python sees it as loopgrad.Error.
struct Error : std::runtime_error {
  explicit Error(const absl::Status& status) : std::runtime_error(std::string(status.message())) {}
};

// Calls `work` without the GIL, where Ctrl-C cancels its runs. The nodes that it adds get the user's Python line. An
// error is raised, as the very exception if a Callback's caused it.
void Run(absl::FunctionRef<absl::Status()> work, bool may_last = true);
Tensors RunForAll(absl::FunctionRef<Tensors()> work);
Tensor RunForOne(absl::FunctionRef<Tensor()> work);

// What Run does for Ctrl-C if the work `may_last`. It takes a system call.
void ListenForInterrupts();

// Owns `pointer`, and calls `release` on it with the GIL. Any thread may drop it, without waiting for the GIL.
std::shared_ptr<void> OwnedUnderGil(void* pointer, void (*release)(void*));

// Calls `work` with the GIL. No exception may pass through the library, so one becomes an error.
absl::Status InPython(absl::FunctionRef<void()> work);

// A Python function from a list of arrays to another, which any thread may call and drop.
class Callback {
 public:
  explicit Callback(py::object function);

  // After an exception, one tensor that carries it.
  Tensors operator()(const Tensors& arguments) const;

 private:
  std::shared_ptr<void> function_;
};

// An array, a number or a list of integers.
Operand OperandOf(py::handle value);

// The array for an object with a buffer. It shares the memory if `may_share`, and if that is safe.
Tensor FromBuffer(py::handle object, bool may_share);

void BindArrays(py::module_& module);
void BindOps(py::module_& module);
void BindTransforms(py::module_& module);
void BindJit(py::module_& module);
void BindState(py::module_& module);
void BindSolvers(py::module_& module);
void BindFiles(py::module_& module);

}  // namespace loopgrad::internal::python

namespace pybind11::detail {

// Python knows a dtype by its number.
template <>
struct type_caster<loopgrad::DType> {
  PYBIND11_TYPE_CASTER(loopgrad::DType, const_name("int"));

  bool load(handle source, bool /*convert*/) {
    value = static_cast<loopgrad::DType>(source.cast<int>());
    return true;
  }

  static handle cast(loopgrad::DType dtype, return_value_policy /*policy*/, handle /*parent*/) {
    return int_(static_cast<int>(dtype)).release();
  }
};

}  // namespace pybind11::detail

#endif  // PYTHON_BINDING_CALLS_H_
