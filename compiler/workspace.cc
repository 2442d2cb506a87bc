#include "loopgrad/compiler/workspace.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "absl/strings/substitute.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/evaluate.h"
#include "loopgrad/graph/memory.h"
#include "loopgrad/graph/out_of_memory.h"
#include "loopgrad/graph/subnormals.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/state/random_streams.h"

namespace loopgrad::internal::native {
namespace {

constexpr size_t kHugePage = size_t{1} << 21;

Workspace& HostOf(Frame* frame) { return *static_cast<Workspace*>(frame->host); }

// A large frame takes whole huge pages, which spares the processor's address translation.
void* AllocateFrame(size_t bytes) {
  const size_t alignment = bytes < kHugePage / 4 ? kFrameAlignment : kHugePage;
  bytes = (bytes + alignment - 1) / alignment * alignment;
  void* memory = std::aligned_alloc(alignment, bytes);
  if (memory != nullptr && alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

static_assert(kMaxRunTimeSizes <= kFrameSizes);

}  // namespace

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(const Program& program, GrowthListener before_growth,
                                                             RunContext& context) {
  std::unique_ptr<Workspace> workspace(new Workspace(program, std::move(before_growth), context));
  LG_RETURN_IF_ERROR(workspace->MakeFrame());
  return workspace;
}

Workspace::Workspace(const Program& program, GrowthListener before_growth, RunContext& context)
    : program_(program), before_growth_(std::move(before_growth)), held_(program.slot_count), context_(&context) {
  for (const Storage& storage : program.storages) {
    if (storage.place != kNone && !storage.constant.empty()) constants_.push_back(&storage);
  }
}

Workspace::~Workspace() {
  if (frame_ != nullptr) ReleaseContents(frame_, program_.slot_count);
  std::free(frame_);
  Refund();
}

// Does what generated code asks of the host. No exception can pass through that code.
template <typename Work>
bool Workspace::Serve(const Work& work) {
  status_ = CatchOutOfMemory(work);
  return status_.ok();
}

absl::Status Workspace::MakeFrame() {
  LG_RETURN_IF_ERROR(Charge(program_.frame_bytes));
  void* memory = AllocateFrame(program_.frame_bytes + program_.loop_names.size() * sizeof(int64_t));
  if (memory == nullptr) {
    return absl::ResourceExhaustedError(Text("there is no memory for ", program_.frame_bytes, " bytes of buffers"));
  }
  frame_ = new (memory) Frame{.host = this};
  std::fill_n(frame_->slots(), program_.slot_count, Slot());
  frame_->trips = reinterpret_cast<int64_t*>(static_cast<std::byte*>(memory) + program_.frame_bytes);
  frame_->loop_count = std::ssize(program_.loop_names);
  std::fill_n(frame_->trips, frame_->loop_count, kNone);
  frame_->poll = [](Frame* frame, int64_t loop, int64_t trips) {
    Workspace& self = HostOf(frame);
    const bool goes_on =
        self.Serve([&] { return self.context_->Poll({loop == kNone ? "" : self.program_.loop_names[loop], trips}); });
    frame->seen_alerts = self.context_->seen_alerts();
    return goes_on;
  };
  frame_->call_host = [](Frame* frame, const void* call, const void* const* tensors, int64_t rows) {
    return HostOf(frame).Serve([&] { return HostOf(frame).Carry(*static_cast<const HostCall*>(call), tensors, rows); });
  };
  frame_->charge = [](Frame* frame, int64_t bytes) {
    return HostOf(frame).Serve([&] { return HostOf(frame).Charge(bytes); });
  };
  return absl::OkStatus();
}

// A run that makes the workspace grow answers for all of it, or runs could pass the limit a step at a time.
absl::Status Workspace::Charge(int64_t more_bytes) {
  const int64_t bytes = bytes_ + more_bytes;
  if (more_bytes > 0) {
    LG_RETURN_IF_ERROR(context_->memory().Charge(bytes - charged_bytes_));
    charged_bytes_ = bytes;
    before_growth_(bytes, context_->limits().memory_limit);
  } else if (charged_bytes_ > bytes) {
    context_->memory().Refund(charged_bytes_ - bytes);
    charged_bytes_ = bytes;
  }
  bytes_ = bytes;
  return absl::OkStatus();
}

void Workspace::Refund() {
  if (charged_bytes_ > 0) RefundMemory(std::exchange(charged_bytes_, 0));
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

absl::Status Workspace::ReturnLoans() {
  absl::Status status;
  for (const Loan& loan : std::exchange(loans_, {})) status.Update(loan.Return());
  return status;
}

// What a run wrote before it failed stays written.
absl::Status Workspace::Enter(EntryPoint entry) {
  const SubnormalMode mode(!context_->limits().keeps_subnormals);
  const int32_t code = entry(frame_);
  if (code == kDone) return absl::OkStatus();
  ReturnLoans().IgnoreError();
  return Failure(code);
}

absl::StatusOr<std::vector<Value>> Workspace::Run(EntryPoint entry, std::vector<Value> arguments,
                                                  absl::Span<const Type> result_types, RunContext& context) {
  Prepare(context);
  for (const auto& [size, argument, axis] : program_.sizes)
    frame_->sizes[size.index] = arguments[argument].array().dim(axis);
  for (size_t i = 0; i < arguments.size(); ++i) Put(PlaceOf(program_.arguments[i]), std::move(arguments[i]));
  for (size_t i = 0; i < result_types.size(); ++i) {
    const Storage& result = program_.storages[program_.results[i]];
    if (result.kind != Storage::Kind::kResult) continue;
    LG_ASSIGN_OR_RETURN(Array array, Array::Allocate(result.dtype, SizesAt(result_types[i].dims(), frame_->sizes)));
    Put(result.place, std::move(array));
  }
  LG_RETURN_IF_ERROR(Enter(entry));
  // Short code never polls, but compiling it may have taken all the time.
  if (context.alerted()) LG_RETURN_IF_ERROR(context.Poll({}));
  std::vector<Value> results;
  results.reserve(program_.results.size());
  for (StorageId result : program_.results) results.push_back(held_[PlaceOf(result)]);
  std::ranges::fill(held_, Value());
  Refund();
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
  LG_RETURN_IF_ERROR(Enter(entry));
  for (size_t i = 0; i < program_.results.size(); ++i) {
    const Storage& result = program_.storages[program_.results[i]];
    if (result.kind == Storage::Kind::kResult) continue;
    const Array& boxed = held_[result.place].array();
    if (boxed.size() > 0) std::memcpy(buffers.output(i), boxed.raw(), boxed.bytes());
  }
  for (Value& value : held_) {
    if (!value.empty()) value = Value();
  }
  Refund();
  return absl::OkStatus();
}

absl::Status Workspace::Answer(const HostCall& call, internal::Values& inputs, internal::Values& outputs) {
  switch (call.kind) {
    case HostCall::Kind::kKernel:
      return Evaluate(*call.node, absl::MakeSpan(inputs), context_->environment(), outputs);
    case HostCall::Kind::kBox:
      outputs = std::move(inputs);
      break;
    case HostCall::Kind::kRows:
      outputs = {Array::FromInts(kInt64, {}, {inputs[0].array().dim(0)})};
      break;
    case HostCall::Kind::kBranch: {
      const Array& selector = inputs[0].array();
      const int branch =
          call.node->op->role == Role::kCase ? TakenBranch(*call.node, selector) : (IsTrue(selector) ? 0 : 1);
      outputs = {Array::FromInts(kInt32, {}, {branch})};
      break;
    }
    case HostCall::Kind::kBorrow: {
      LG_ASSIGN_OR_RETURN(const Loan loan, Loan::Of(inputs[0], call.use));
      outputs = {loan.elements(), loan.state()};
      loans_.push_back(loan);
      break;
    }
    case HostCall::Kind::kReturn:
      return ReturnLoans();
    case HostCall::Kind::kStream:
      outputs = {StreamPosition(*context_->environment(), call.node->attrs)};
      break;
  }
  return absl::OkStatus();
}

absl::Status Workspace::Carry(const HostCall& call, const void* const* tensors, int64_t rows) {
  // A kernel that gives only tensors keeps no input, so it can read them where they lie.
  const bool borrows = call.node != nullptr && std::ranges::all_of(call.node->outputs, &Type::is_tensor);
  internal::Values inputs;
  for (const HostCall::Input& input : call.inputs) {
    const Storage& storage = program_.storages[input.address.storage];
    if (!input.shape) {
      input.is_last_use ? inputs.push_back(std::exchange(held_[storage.place], {}))
                        : inputs.push_back(held_[storage.place]);
      continue;
    }
    Sizes shape = SizesAt(*input.shape, frame_->sizes);
    if (call.rows != kNone) shape[0] = rows;
    const void* data = tensors[inputs.size()];
    LG_ASSIGN_OR_RETURN(Array array,
                        borrows ? Array::Borrow(storage.dtype, shape, data) : Array::Copy(storage.dtype, shape, data));
    inputs.emplace_back(std::move(array));
  }

  internal::Values outputs;
  LG_RETURN_IF_ERROR(Answer(call, inputs, outputs));
  for (Value& output : outputs) {
    for (size_t i = 0; borrows && i < call.inputs.size(); ++i) {
      if (call.inputs[i].shape && output.is_array() && output.array().raw() == tensors[i])
        LG_RETURN_IF_ERROR(output.array().MakeUnique());
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) Put(PlaceOf(call.outputs[i].storage), std::move(outputs[i]));
  return absl::OkStatus();
}

absl::Status Workspace::CauseAt(const Site& site) const {
  const int64_t first = frame_->details[0];
  if (site.explain) return site.explain(frame_->details);
  if (!site.message.empty())
    return InvalidArgument(absl::Substitute(site.message, first, frame_->details[1], frame_->details[2]));
  if (!status_.ok()) return status_;
  return first >= 0 ? InvalidArgument("the list is full: it is bounded to ", first, " elements")
                    : absl::ResourceExhaustedError("there is no memory for the list");
}

// A site's context names the loops around it, from the outside in, which is also the order of their numbers.
absl::Status Workspace::Failure(int32_t code) const {
  if (code == kNoBuffers)
    return status_.ok() ? absl::ResourceExhaustedError("there is no memory for the buffers") : status_;
  absl::Status cause = code == kStopped ? status_ : CauseAt(program_.sites[code - 1]);
  std::string_view rest;
  if (code != kStopped) rest = program_.sites[code - 1].context;
  std::string context;
  for (int64_t loop = 0; loop < frame_->loop_count; ++loop) {
    if (frame_->trips[loop] == kNone) continue;
    const std::string& name = program_.loop_names[loop];
    if (const size_t start = rest.find(name); start != std::string_view::npos) {
      context += rest.substr(0, start);
      rest.remove_prefix(start + name.size());
    } else if (!context.empty()) {
      context += ": ";
    }
    context += RunPosition{name, frame_->trips[loop]}.ToString();
  }
  context += rest;
  return context.empty() ? cause : WithContext(cause, context);
}

}  // namespace loopgrad::internal::native
