// The class of arrays, and their way in and out by the buffer protocol and by DLPack.

#include <dlpack/dlpack.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "python/binding/calls.h"

namespace loopgrad::internal::python {
namespace {

// DLPack's headers have this code from version 0.8 on.
constexpr uint8_t kDlBool = 6;

struct ElementKind {
  DType dtype;
  // Of the module `struct`.
  const char* format;
  uint8_t dlpack_code;
};

constexpr ElementKind kKinds[] = {
    {kFloat64, "d", kDLFloat},     {kFloat32, "f", kDLFloat}, {kInt64, "l", kDLInt},   {kInt32, "i", kDLInt},
    {kInt16, "h", kDLInt},         {kInt8, "b", kDLInt},      {kUInt64, "L", kDLUInt}, {kUInt32, "I", kDLUInt},
    {kUInt16, "H", kDLUInt},       {kUInt8, "B", kDLUInt},    {kBool, "?", kDlBool},   {kComplex128, "Zd", kDLComplex},
    {kComplex64, "Zf", kDLComplex}};

const ElementKind& KindOf(DType dtype) { return *std::ranges::find(kKinds, dtype, &ElementKind::dtype); }

DType DTypeOf(uint8_t dlpack_code, size_t bytes) {
  for (const ElementKind& kind : kKinds) {
    if (kind.dlpack_code == dlpack_code && SizeOf(kind.dtype) == bytes) return kind.dtype;
  }
  throw py::type_error("loopgrad has no such dtype; convert the array to float32 or float64");
}

DType DTypeOf(const Py_buffer& view) {
  std::string_view format = view.format;
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<')) format.remove_prefix(1);
  if (format == "q" || format == "Q") format = format == "q" ? "l" : "L";
  const auto* kind = std::ranges::find(kKinds, format, &ElementKind::format);
  if (kind != std::end(kKinds)) return DTypeOf(kind->dlpack_code, view.itemsize);
  throw py::type_error(Text("loopgrad cannot take elements of the format ", Quoted(view.format),
                            "; convert the array to float32, float64 or integers, in this machine's byte order"));
}

const Array& ArrayOf(const Tensor& x) {
  const Value* value = ValueOf(x);
  if (value == nullptr || !value->is_array()) throw py::buffer_error("a traced array has no elements yet");
  return value->array();
}

// Elements that a trace or a tape may read much later must not change meanwhile.
Tensor Imported(DType dtype, const Sizes& sizes, const void* data, std::shared_ptr<void> owner, bool may_share) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(data) % SizeOf(HeldAs(dtype)) == 0;
  if (may_share && is_aligned && !IsRecording() && Context::Current().graph() == nullptr)
    return EagerTensor(Array::Share(dtype, sizes, data, std::move(owner)));
  return RunForOne([&] { return EagerTensor(Array::Copy(dtype, sizes, data)); });
}

Tensor FromDlpack(const py::capsule& capsule) {
  auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (managed == nullptr) throw py::error_already_set();
  PyCapsule_SetName(capsule.ptr(), "used_dltensor");
  const std::shared_ptr<void> owner = OwnedUnderGil(managed, [](void* own) {
    if (auto* tensor = static_cast<DLManagedTensor*>(own); tensor->deleter) tensor->deleter(tensor);
  });
  const DLTensor& source = managed->dl_tensor;
  if (source.device.device_type != kDLCPU) throw py::buffer_error("the array is not in the CPU's memory");
  const DType dtype = DTypeOf(source.dtype.code, source.dtype.bits * source.dtype.lanes / 8);
  const auto bytes = static_cast<Py_ssize_t>(SizeOf(dtype));
  const Sizes sizes(source.shape, source.shape + source.ndim);
  void* data = static_cast<std::byte*>(source.data) + source.byte_offset;
  if (source.strides == nullptr || std::ranges::count(sizes, 0) > 0 ||
      std::ranges::equal(RowMajorStrides(sizes), absl::MakeSpan(source.strides, source.ndim)))
    return Imported(dtype, sizes, data, owner, /*may_share=*/true);
  std::vector<Py_ssize_t> strides(source.strides, source.strides + source.ndim);
  for (Py_ssize_t& stride : strides) stride *= bytes;
  return FromBuffer(py::memoryview::from_buffer(data, bytes, KindOf(dtype).format, sizes, strides, /*readonly=*/true),
                    /*may_share=*/false);
}

struct Exported {
  Array array;
  Sizes sizes = array.sizes();
  Sizes strides = RowMajorStrides(sizes);
  DLManagedTensor managed = {};
};

py::capsule ToDlpack(const Tensor& x) {
  auto* exported = new Exported{ArrayOf(x)};
  const DLDataType dtype = {KindOf(x.dtype()).dlpack_code, static_cast<uint8_t>(8 * SizeOf(x.dtype())), 1};
  exported->managed = {.dl_tensor = {exported->array.raw(),
                                     {kDLCPU, 0},
                                     exported->array.rank(),
                                     dtype,
                                     exported->sizes.data(),
                                     exported->strides.data(),
                                     0},
                       .manager_ctx = exported,
                       .deleter = [](DLManagedTensor* own) { delete static_cast<Exported*>(own->manager_ctx); }};
  return py::reinterpret_steal<py::capsule>(PyCapsule_New(&exported->managed, "dltensor", [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;  // Its consumer has renamed it.
    auto* unused = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    unused->deleter(unused);
  }));
}

// pybind11's own cannot fail, as it must for a traced array.
int GetBuffer(PyObject* self, Py_buffer* view, int flags) try {
  view->obj = nullptr;
  auto exported = std::make_unique<Exported>(ArrayOf(py::handle(self).cast<const Tensor&>()));
  Array& array = exported->array;
  if (PyBuffer_FillInfo(view, self, array.raw(), static_cast<Py_ssize_t>(array.bytes()), /*readonly=*/1, flags) != 0)
    return -1;
  if ((flags & PyBUF_FORMAT) != 0 && (flags & PyBUF_ND) != 0) {
    view->itemsize = static_cast<Py_ssize_t>(SizeOf(array.dtype()));
    for (int64_t& stride : exported->strides) stride *= view->itemsize;
    view->format = const_cast<char*>(KindOf(array.dtype()).format);
    view->ndim = array.rank();
    view->shape = exported->sizes.data();
    view->strides = exported->strides.data();
  }
  view->internal = exported.release();
  return 0;
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_BufferError, error.what());
  return -1;
}

void AddBufferProtocol(PyHeapTypeObject* type) {
  type->as_buffer = {GetBuffer,
                     [](PyObject* /*self*/, Py_buffer* view) { delete static_cast<Exported*>(view->internal); }};
  type->ht_type.tp_as_buffer = &type->as_buffer;
}

std::vector<std::optional<int64_t>> ShapeOfArray(const Tensor& x) {
  const Shape shape = x.shape();
  if (!shape.has_rank()) throw Error(InvalidArgument("the rank of ", x, " is not known before it runs"));
  std::vector<std::optional<int64_t>> sizes;
  for (const int64_t size : shape.dims()) sizes.push_back(size == kUnknownDim ? std::nullopt : std::optional(size));
  return sizes;
}

}  // namespace

Tensor FromBuffer(py::handle object, bool may_share) {
  auto request = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(object.ptr(), request.get(), PyBUF_RECORDS_RO) != 0) throw py::error_already_set();
  Py_buffer* view = request.release();
  const std::shared_ptr<void> owner = OwnedUnderGil(view, [](void* own) {
    const std::unique_ptr<Py_buffer> released(static_cast<Py_buffer*>(own));
    PyBuffer_Release(released.get());
  });
  const DType dtype = DTypeOf(*view);
  const Sizes sizes(view->shape, view->shape + view->ndim);
  if (PyBuffer_IsContiguous(view, 'C') != 0) return Imported(dtype, sizes, view->buf, owner, may_share);
  absl::StatusOr<Array> copy = Array::Allocate(dtype, sizes);
  if (!copy.ok()) throw Error(copy.status());
  if (PyBuffer_ToContiguous(copy->raw(), view, view->len, 'C') != 0) throw py::error_already_set();
  return EagerTensor(*std::move(copy));
}

void BindArrays(py::module_& module) {
  py::class_<Tensor>(module, "Array", "An array that never changes: computed, or traced inside jit or a loop.",
                     py::custom_type_setup(AddBufferProtocol))
      .def_property_readonly(
          "shape", [](const Tensor& x) { return py::tuple(py::cast(ShapeOfArray(x))); },
          "Its sizes. One that depends on the data is None.")
      // Unlike `shape`, this leaves a trace free to serve other sizes.
      .def_property_readonly(
          "ndim",
          [](const Tensor& x) {
            return TypeOf(x).has_rank() ? TypeOf(x).rank() : static_cast<int>(ShapeOfArray(x).size());
          },
          "The number of its axes.")
      .def_property_readonly("_dtype", &Tensor::dtype)
      .def_property_readonly("_is_traced", [](const Tensor& x) { return ValueOf(x) == nullptr; })
      .def("__repr__", &Tensor::ToString)
      .attr("__module__") = "loopgrad";
  module.def("from_number", [](py::handle number, std::optional<DType> dtype) {
    const Operand operand = OperandOf(number);
    const Context computed(nullptr);
    return RunForOne([&] { return dtype ? Constant(operand, *dtype) : operand.tensor(); });
  });
  module.def("from_buffer", FromBuffer);
  module.def("from_bytes", [](std::string_view bytes, DType dtype, const std::vector<int64_t>& sizes) {
    const absl::StatusOr<Array> array = Array::Allocate(dtype, sizes);
    if (array.ok() && array->bytes() != bytes.size()) throw py::value_error("the bytes do not fit the shape");
    return RunForOne([&] { return EagerTensor(Array::Copy(dtype, sizes, bytes.data())); });
  });
  // It stays the same array to every derivative.
  module.def("unshared", [](const Tensor& x) {
    const Value* value = ValueOf(x);
    if (value == nullptr || !value->is_array()) return x;
    return RunForOne([&] {
      Array own = value->array();
      if (const absl::Status status = own.MakeUnique(); !status.ok()) return Tensor(status);
      const TensorState& state = *TensorAccess::State(x);
      return TensorAccess::Make(
          {.value = std::move(own), .id = state.id, .origin = state.origin, .result_index = state.result_index});
    });
  });
  module.def("has_buffer", [](py::handle object) { return PyObject_CheckBuffer(object.ptr()) != 0; });
  module.def("from_dlpack", FromDlpack);
  module.def("to_dlpack", ToDlpack);
}

}  // namespace loopgrad::internal::python
