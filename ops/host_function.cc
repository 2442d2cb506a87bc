#include "loopgrad/ops/host_function.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/host_op.h"
#include "loopgrad/ops/linalg/matrix_batches.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {

namespace {

// A mutex that is given back by a plain store. The standard one would be most of the cost of a short call.
class Turns {
 public:
  void lock() {
    while (is_taken_.exchange(true, std::memory_order_acquire))
      std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  void unlock() { is_taken_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_taken_ = false;
};

}  // namespace

class HostCode {
 public:
  HostCode(std::string name, FlatCallable callable, std::vector<Shape> results, const HostFunctionOptions& options)
      : name(std::move(name)), callable(std::move(callable)), results(std::move(results)), options(options) {}

  // A LibraryCall::Function. Its parameters are the HostCode's address and the number of elements in each buffer.
  static int Call(void* const* buffers, const int64_t* parameters) {
    auto& code = *reinterpret_cast<HostCode*>(parameters[0]);
    std::unique_lock turn(code.turns_, std::defer_lock);
    if (!code.options.is_thread_safe) turn.lock();
    const absl::Status status = code.Guarded(buffers, parameters + 1);
    return status.ok() ? 0 : code.Keep(status);
  }

  absl::Status ErrorOf(int64_t code) {
    const std::lock_guard lock(errors_mutex_);
    return errors_[code - 1];
  }

  const std::string name;
  const FlatCallable callable;
  const std::vector<Shape> results;
  const HostFunctionOptions options;

 private:
  // No exception may pass through machine code.
  absl::Status Guarded(void* const* buffers, const int64_t* sizes) const try {
    return callable.call(buffers, sizes);
  } catch (const std::exception& exception) {
    return absl::UnknownError(Text("it threw an exception: ", exception.what()));
  } catch (...) {
    return absl::UnknownError("it threw an exception");
  }

  // Machine code carries only a number, so the latest errors wait here until their runs ask for them.
  int Keep(const absl::Status& error) {
    const std::lock_guard lock(errors_mutex_);
    newest_ = (newest_ + 1) % std::ssize(errors_);
    errors_[newest_] = error;
    return static_cast<int>(newest_) + 1;
  }

  Turns turns_;
  std::mutex errors_mutex_;
  std::array<absl::Status, 64> errors_;
  int64_t newest_ = 0;
};

namespace {

constexpr std::string_view kCodeAttr = " code";

// The functions by name, oldest first.
struct HostRegistry {
  std::mutex mutex;
  std::map<std::string, std::vector<std::weak_ptr<HostCode>>> functions;
};

HostRegistry& Registry() {
  static auto* const kRegistry = new HostRegistry;
  return *kRegistry;
}

std::shared_ptr<HostCode> CodeOf(const Attrs& attrs) {
  const auto* attached = attrs.FindAs<Attachment>(kCodeAttr);
  return attached ? std::static_pointer_cast<HostCode>(*attached) : nullptr;
}

absl::Status CheckAgainst(const HostCode& code, const ShapeContext& c) {
  if (!std::ranges::equal(DTypesOf(c.inputs()), code.callable.arguments)) {
    const auto name = [](std::string* text, DType dtype) { *text += ToString(dtype); };
    return InvalidArgument("the host function takes (", absl::StrJoin(code.callable.arguments, ", ", name), ")");
  }
  const bool has_its_results = c.attrs().Get<std::vector<DType>>("Tout") == code.callable.results &&
                               c.attrs().Get<std::vector<Shape>>("shapes") == code.results;
  if (has_its_results && (code.options.is_pure || !c.attrs().Bool(kHostFunctionAttr))) return absl::OkStatus();
  return InvalidArgument("the file was written for a host function that has other results, or is pure");
}

absl::StatusOr<Type> ResultType(DType dtype, const Shape& shape, absl::Span<const Type> inputs) {
  if (!IsDense(dtype)) return InvalidArgument("a host function cannot give ", dtype);
  if (shape.is_static()) return Type::OfShape(dtype, shape);
  if (inputs.empty()) return InvalidArgument("it has no argument to take the shape of a result from");
  if (!shape.has_rank()) return inputs[0].WithDType(dtype);
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_open = shape.dims()[axis] == kUnknownDim;
    if (is_open && inputs[0].has_rank() && axis >= inputs[0].rank())
      return InvalidArgument("its first argument has no axis ", axis, " to give a result its size");
    dims.push_back(is_open ? inputs[0].dim(axis) : shape.dims()[axis]);
  }
  return Type::Tensor(dtype, std::move(dims));
}

absl::Status HostShape(ShapeContext& c) {
  const auto& dtypes = c.attrs().Get<std::vector<DType>>("Tout");
  const auto& shapes = c.attrs().Get<std::vector<Shape>>("shapes");
  if (dtypes.size() != shapes.size())
    return InvalidArgument("it has ", dtypes.size(), " results, but ", shapes.size(), " shapes");
  if (const std::shared_ptr<HostCode> code = CodeOf(c.attrs())) LG_RETURN_IF_ERROR(CheckAgainst(*code, c));
  for (size_t i = 0; i < dtypes.size(); ++i) LG_RETURN_IF_ERROR(c.Output(ResultType(dtypes[i], shapes[i], c.inputs())));
  return absl::OkStatus();
}

LibraryCall HostCall(absl::Span<const Type> inputs, absl::Span<const Type> outputs, const Attrs& attrs) {
  const std::shared_ptr<HostCode> code = CodeOf(attrs);
  LibraryCall call{.function = HostCode::Call,
                   .symbol = attrs.String(kForeignOpAttr),
                   .parameters = {reinterpret_cast<intptr_t>(code.get())},
                   .failure = "it did not return 0",
                   .explain = [code](int64_t number) { return code->ErrorOf(number); },
                   .is_users = true};
  for (const absl::Span<const Type> types : {inputs, outputs}) {
    for (const Type& type : types) call.parameters.push_back(type.element_count());
  }
  if (code != nullptr) return call;
  call.function = [](void* const*, const int64_t*) { return 1; };
  call.explain = [](int64_t) {
    return absl::FailedPreconditionError(
        "it is a host function; make a HostFunction of that name before the graph is read");
  };
  return call;
}

// Files and linkers both take such a name.
absl::Status CheckName(const std::string& name) {
  const bool is_word = !name.empty() && absl::ascii_isalpha(name[0]) &&
                       std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  if (is_word && StandardOps().Find(name) == nullptr) return absl::OkStatus();
  return InvalidArgument("a host function cannot be called ", Quoted(name),
                         ": use letters, digits and _, and no op's name");
}

}  // namespace

const OpDef& HostOp(bool is_pure) {
  static const auto* const kOps = [] {
    auto* ops = new OpTable;
    for (const uint32_t effects : {uint32_t{kHasEffects | kReadsState | kIsOrdered}, uint32_t{0}}) {
      ops->Add({.name = "_Host",
                .signature = "input: list(Tin) -> output: list(Tout); Tout: list(type), shapes: list(shape)",
                .traits = effects | kMayFail,
                .cost = Cost::kHeavy,
                .shape = HostShape,
                .library_call = HostCall});
    }
    return ops;
  }();
  return kOps->ops()[is_pure ? 1 : 0];
}

void BindHostFunction(const std::string& name, Attrs& attrs) {
  attrs.Set(kForeignOpAttr, name);
  const std::lock_guard lock(Registry().mutex);
  const auto found = Registry().functions.find(name);
  if (found == Registry().functions.end()) return;
  for (const std::weak_ptr<HostCode>& each : found->second) {
    if (Attachment code = each.lock()) attrs.Set(kCodeAttr, std::move(code));
  }
}

}  // namespace internal

HostFunction::HostFunction(std::string name, internal::FlatCallable callable, std::vector<Shape> results,
                           const HostFunctionOptions& options)
    : code_(std::make_shared<internal::HostCode>(std::move(name), std::move(callable), std::move(results), options)) {
  const std::lock_guard lock(internal::Registry().mutex);
  auto& namesakes = internal::Registry().functions[code_->name];
  std::erase_if(namesakes, [](const auto& code) { return code.expired(); });
  namesakes.push_back(code_);
}

std::vector<Tensor> HostFunction::Call(absl::Span<const Operand> arguments) const {
  using namespace internal;  // NOLINT(google-build-using-namespace)
  const int64_t count = std::max<int64_t>(std::ssize(code_->results), 1);
  if (const absl::Status status = CheckName(code_->name); !status.ok()) return Tensors(count, Fail(status));
  const std::vector<DType>& dtypes = code_->callable.arguments;
  Tensors inputs;
  for (const Operand& argument : arguments) {
    inputs.push_back(
        TensorAccess::Materialize(argument, inputs.size() < dtypes.size() ? dtypes[inputs.size()] : kNoDType));
  }
  const Attrs attrs = {{"Tout", code_->callable.results},
                       {"shapes", code_->results},
                       {std::string(kHostFunctionAttr), code_->options.is_pure},
                       {std::string(kForeignOpAttr), code_->name},
                       {std::string(kCodeAttr), Attachment(code_)}};
  const Results results =
      ApplyToTensors(HostOp(code_->options.is_pure), inputs, attrs, code_->name, UserLocation(arguments));
  if (!results.all(count).empty()) return results.all(count);
  return {results.node().defined() ? results.node() : Operand(true).tensor()};
}

}  // namespace loopgrad
