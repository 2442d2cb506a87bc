#include "python/binding/calls.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/runtime/run_context.h"

namespace loopgrad::internal::python {
namespace {

// Of the main thread's runs, as only that thread hears of Ctrl-C in Python.
constinit Alarm main_alarm;
constinit std::atomic<void (*)(int)> pythons_handler = nullptr;

void OnInterrupt(int signal) {
  pythons_handler.load()(signal);
  main_alarm.Cancel();
}

// The innermost line outside the package.
SourceLine UsersLine() {
  for (auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
       frame && !frame.is_none(); frame = frame.attr("f_back")) {
    if (frame.attr("f_globals").attr("get")("__package__").equal(py::str("loopgrad"))) continue;
    const py::bytes file = py::module_::import("os").attr("fsencode")(frame.attr("f_code").attr("co_filename"));
    return {std::string(file), frame.attr("f_lineno").cast<uint32_t>()};
  }
  return {};
}

// What was dropped by threads that did not have the GIL.
class Leftovers {
 public:
  static Leftovers& Get() {
    static auto* const kLeftovers = new Leftovers;
    return *kLeftovers;
  }

  void Add(void* pointer, void (*release)(void*)) {
    const std::lock_guard lock(mutex_);
    dropped_.emplace_back(pointer, release);
    has_any_ = true;
  }

  void Release() {
    if (!has_any_) return;
    std::unique_lock lock(mutex_);
    const auto dropped = std::exchange(dropped_, {});
    has_any_ = false;
    lock.unlock();
    for (const auto& [pointer, release] : dropped) release(pointer);
  }

 private:
  std::mutex mutex_;
  std::vector<std::pair<void*, void (*)(void*)>> dropped_;
  std::atomic<bool> has_any_ = false;
};

// The exception of a callback, and the text that stands for it in the library's errors.
struct Raised {
  py::error_already_set exception;
  std::string text;

  // As KeyboardInterrupt must, even where the library gets past an error.
  bool must_pass() const { return !exception.matches(PyExc_Exception); }
};

// That of this thread's innermost Run.
thread_local std::optional<Raised>* raised_in_run = nullptr;

}  // namespace

// Each call of signal.signal, as a notebook makes for every cell, puts Python's own handler back.
void ListenForInterrupts() {
  static thread_local const bool kIsMainThread = gettid() == getpid();
  if (!kIsMainThread) return;
  Alarm::of_this_thread = &main_alarm;
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  const auto handler = action.sa_handler;
  if (handler == OnInterrupt || handler == SIG_DFL || handler == SIG_IGN || (action.sa_flags & SA_SIGINFO) != 0) return;
  // Another's handler may pass the signal on to this one, and must not get it back.
  if (pythons_handler != nullptr && pythons_handler != handler) return;
  pythons_handler = handler;
  action.sa_handler = OnInterrupt;
  sigaction(SIGINT, &action, nullptr);
}

void Run(absl::FunctionRef<absl::Status()> work, bool may_last) {
  if (Context::Current().graph() != nullptr) {
    Context::Current().location = UsersLine();
  } else if (may_last) {
    ListenForInterrupts();
  }
  std::optional<Raised> raised;
  std::optional<Raised>* const outer = std::exchange(raised_in_run, &raised);
  PyThreadState* const thread = PyEval_SaveThread();
  const absl::Status status = CatchOutOfMemory(work);
  PyEval_RestoreThread(thread);
  raised_in_run = outer;
  Leftovers::Get().Release();
  if (raised && (raised->must_pass() || absl::StrContains(status.message(), raised->text))) throw raised->exception;
  if (status.ok()) return;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  throw Error(status);
}

Tensors RunForAll(absl::FunctionRef<Tensors()> work) {
  Tensors results;
  Run([&] { return FirstError(results = work()); });
  return results;
}

Tensor RunForOne(absl::FunctionRef<Tensor()> work) {
  Tensor result;
  Run([&] { return (result = work()).defined() ? result.status() : absl::OkStatus(); });
  return result;
}

std::shared_ptr<void> OwnedUnderGil(void* pointer, void (*release)(void*)) {
  // A thread that waited for the GIL here might hold a lock that the GIL's holder wants.
  return {pointer, [release](void* own) {
            Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? release(own) : Leftovers::Get().Add(own, release);
          }};
}

absl::Status InPython(absl::FunctionRef<void()> work) {
  const py::gil_scoped_acquire gil;
  try {
    work();
    return absl::OkStatus();
  } catch (const py::error_already_set& exception) {
    const std::string text = exception.what();
    if (raised_in_run && !(*raised_in_run && (*raised_in_run)->must_pass()))
      raised_in_run->emplace(Raised{exception, text.substr(0, std::min<size_t>(text.find('\n'), 200))});
    return absl::UnknownError(text);
  } catch (const std::exception& exception) {
    return absl::UnknownError(exception.what());
  }
}

Callback::Callback(py::object function)
    : function_(OwnedUnderGil(function.release().ptr(),
                              [](void* own) { py::handle(static_cast<PyObject*>(own)).dec_ref(); })) {}

Tensors Callback::operator()(const Tensors& arguments) const {
  Tensors results;
  absl::Status status = FirstError(arguments);
  if (status.ok())
    status =
        InPython([&] { results = py::handle(static_cast<PyObject*>(function_.get()))(arguments).cast<Tensors>(); });
  return status.ok() ? results : Tensors{Tensor(status)};
}

Operand OperandOf(py::handle value) {
  if (PyFloat_Check(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (PyLong_Check(value.ptr())) {
    const int64_t number = PyLong_AsLongLong(value.ptr());
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    return std::in_range<int32_t>(number) ? Operand(static_cast<int32_t>(number)) : Operand(number);
  }
  if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) return value.cast<std::vector<int64_t>>();
  return value.cast<Tensor>();
}

}  // namespace loopgrad::internal::python
