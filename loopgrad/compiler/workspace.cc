#include "loopgrad/compiler/workspace.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/substitute.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/graph/memory.h"
#include "loopgrad/ops/bodies.h"

namespace loopgrad::internal::native {
namespace {

constexpr size_t kHugePage = size_t{1} << 21;

Workspace& HostOf(Frame* frame) { return *static_cast<Workspace*>(frame->host); }

// A large frame takes whole huge pages, which spares the processor's address translation.
void* AllocateFrame(size_t bytes) {
  if (bytes < kHugePage / 4) return std::aligned_alloc(kFrameAlignment, bytes);
  bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
  void* memory = std::aligned_alloc(kHugePage, bytes);
  if (memory != nullptr) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(const Program& program) {
  LG_RETURN_IF_ERROR(ChargeMemory(program.frame_bytes));
  void* memory = AllocateFrame(program.frame_bytes);
  if (memory == nullptr) {
    RefundMemory(program.frame_bytes);
    return absl::ResourceExhaustedError(Text("there is no memory for ", program.frame_bytes, " bytes of buffers"));
  }
  std::memset(memory, 0, sizeof(Frame) + program.slot_count * sizeof(Slot));
  return std::unique_ptr<Workspace>(new Workspace(program, static_cast<Frame*>(memory)));
}

Workspace::Workspace(const Program& program, Frame* frame)
    : program_(program), frame_(frame), held_(program.slot_count) {
  frame->host = this;
  frame->poll = [](Frame* own, int64_t loop, int64_t trips) {
    Workspace& self = HostOf(own);
    const RunPosition position = {loop == kNone ? "" : self.program_.loop_names[loop], trips};
    const absl::Status status = self.context_->Poll(position);
    const bool goes_on = self.Note(status.ok() || loop == kNone ? status : WithContext(status, position.ToString()));
    own->seen_alerts = self.context_->seen_alerts();
    return goes_on;
  };
  frame->call_host = [](Frame* own, const void* call, const void* const* tensors, int64_t rows) {
    return HostOf(own).Note(HostOf(own).Carry(*static_cast<const HostCall*>(call), tensors, rows));
  };
  frame->charge = [](Frame* own, int64_t bytes) {
    if (bytes < 0) RefundMemory(-bytes);
    return bytes < 0 || HostOf(own).Note(ChargeMemory(bytes));
  };
  for (const Storage& storage : program.storages) {
    if (storage.place != kNone && !storage.constant.empty()) constants_.push_back(&storage);
  }
}

Workspace::~Workspace() {
  for (int slot = 0; slot < program_.slot_count; ++slot) ReleaseList(frame_, frame_->slots() + slot);
  std::free(frame_);
  RefundMemory(program_.frame_bytes);
}

bool Workspace::Note(absl::Status status) {
  status_ = std::move(status);
  return status_.ok();
}

void Workspace::Put(int64_t place, Value value) {
  held_[place] = std::move(value);
  if (held_[place].is_array()) frame_->slots()[place] = {.data = held_[place].array().raw(), .bound = -1};
}

void Workspace::Prepare(RunContext& context) {
  context_ = &context;
  frame_->alerts = context.alerts();
  frame_->seen_alerts = context.seen_alerts();
  for (const Storage* constant : constants_) Put(constant->place, constant->constant);
}

absl::StatusOr<std::vector<Value>> Workspace::Run(EntryPoint entry, std::vector<Value> arguments,
                                                  absl::Span<const Type> result_types, RunContext& context) {
  Prepare(context);
  for (size_t i = 0; i < arguments.size(); ++i) Put(PlaceOf(program_.arguments[i]), std::move(arguments[i]));
  for (size_t i = 0; i < result_types.size(); ++i) {
    const Storage& result = program_.storages[program_.results[i]];
    if (result.kind != Storage::Kind::kResult) continue;
    LG_ASSIGN_OR_RETURN(Array array, Array::Allocate(result.dtype, result_types[i].sizes()));
    Put(result.place, std::move(array));
  }
  if (const int32_t code = entry(frame_); code != kDone) return Failure(code);
  std::vector<Value> results;
  results.reserve(program_.results.size());
  for (StorageId result : program_.results) results.push_back(held_[PlaceOf(result)]);
  std::ranges::fill(held_, Value());
  return results;
}

absl::Status Workspace::RunOnBuffers(EntryPoint entry, const Buffers& buffers, RunContext& context) {
  Prepare(context);
  const size_t input_count = buffers.input_types.size();
  for (size_t i = 0; i < program_.arguments.size(); ++i) {
    const Storage& argument = program_.storages[program_.arguments[i]];
    const Value* other = i < input_count ? nullptr : &buffers.other_arguments[i - input_count];
    if (argument.kind == Storage::Kind::kArgument) {
      const void* data = other ? other->array().raw() : buffers.input(i);
      frame_->slots()[argument.place].data = static_cast<std::byte*>(const_cast<void*>(data));
    } else {
      Put(argument.place,
          other ? *other : Array::Borrow(argument.dtype, buffers.input_types[i].sizes(), buffers.input(i)));
    }
  }
  for (size_t i = 0; i < program_.results.size(); ++i) {
    const Storage& result = program_.storages[program_.results[i]];
    if (result.kind != Storage::Kind::kResult) continue;
    frame_->slots()[result.place].data = static_cast<std::byte*>(buffers.output(i));
  }
  if (const int32_t code = entry(frame_); code != kDone) return Failure(code);
  for (size_t i = 0; i < program_.results.size(); ++i) {
    const Storage& result = program_.storages[program_.results[i]];
    if (result.kind == Storage::Kind::kResult) continue;
    const Array& boxed = held_[result.place].array();
    if (boxed.size() > 0) std::memcpy(buffers.output(i), boxed.raw(), boxed.bytes());
  }
  for (Value& value : held_) {
    if (!value.empty()) value = Value();
  }
  return absl::OkStatus();
}

absl::Status Workspace::Carry(const HostCall& call, const void* const* tensors, int64_t rows) {
  // A kernel that gives only tensors keeps no input, so it can read them where they lie.
  const bool borrows = call.node && std::ranges::all_of(call.node->outputs, &Type::is_tensor);
  internal::Values inputs;
  for (const HostCall::Input& input : call.inputs) {
    const Storage& storage = program_.storages[input.address.storage];
    if (!input.shape) {
      input.is_last_use ? inputs.push_back(std::exchange(held_[storage.place], {}))
                        : inputs.push_back(held_[storage.place]);
      continue;
    }
    Sizes shape = *input.shape;
    if (call.rows != kNone) shape[0] = rows;
    const void* data = tensors[inputs.size()];
    LG_ASSIGN_OR_RETURN(Array array,
                        borrows ? Array::Borrow(storage.dtype, shape, data) : Array::Copy(storage.dtype, shape, data));
    inputs.emplace_back(std::move(array));
  }

  internal::Values outputs;
  if (call.kind == HostCall::Kind::kBox) {
    outputs = std::move(inputs);
  } else if (call.kind == HostCall::Kind::kKernel) {
    LG_RETURN_IF_ERROR(Evaluate(*call.node, absl::MakeSpan(inputs), context_->environment(), outputs));
  } else if (call.kind == HostCall::Kind::kRows) {
    outputs.emplace_back(Array::FromInts(kInt64, {}, {inputs[0].array().dim(0)}));
  } else {
    const Array& selector = inputs[0].array();
    const int branch =
        call.node->op->role == Role::kCase ? TakenBranch(*call.node, selector) : (IsTrue(selector) ? 0 : 1);
    outputs.emplace_back(Array::FromInts(kInt32, {}, {branch}));
  }
  for (Value& output : outputs) {
    for (size_t i = 0; borrows && i < call.inputs.size(); ++i) {
      if (call.inputs[i].shape && output.is_array() && output.array().raw() == tensors[i])
        LG_RETURN_IF_ERROR(output.array().MakeUnique());
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) Put(PlaceOf(call.outputs[i].storage), std::move(outputs[i]));
  return absl::OkStatus();
}

absl::Status Workspace::Failure(int32_t code) const {
  if (code == kStopped) return status_;
  const Site& site = program_.sites[code - 1];
  const auto [first, second] = frame_->details;
  absl::Status cause = status_;
  if (!site.message.empty()) {
    cause = InvalidArgument(absl::Substitute(site.message, first, second));
  } else if (cause.ok()) {
    cause = first >= 0 ? InvalidArgument("the list is full: it is bounded to ", first, " elements")
                       : absl::ResourceExhaustedError("there is no memory for the list");
  }
  return site.context.empty() ? cause : WithContext(cause, site.context);
}

}  // namespace loopgrad::internal::native
