// The memory of one run of machine code at a time, and the host's side of that run.
#ifndef LOOPGRAD_COMPILER_WORKSPACE_H_
#define LOOPGRAD_COMPILER_WORKSPACE_H_

#include <memory>
#include <vector>

#include "loopgrad/compiler/ir/program.h"
#include "loopgrad/compiler/support/frame.h"
#include "loopgrad/runtime/executable.h"

namespace loopgrad::internal::native {

// Its buffers and lists are kept from run to run, as page faults would cost more than the arithmetic.
class Workspace {
 public:
  static absl::StatusOr<std::unique_ptr<Workspace>> Create(const Program& program);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  absl::StatusOr<std::vector<Value>> Run(EntryPoint entry, std::vector<Value> arguments,
                                         absl::Span<const Type> result_types, RunContext& context);
  // Allocates nothing but what the program's lists and host calls need.
  absl::Status RunOnBuffers(EntryPoint entry, const Buffers& buffers, RunContext& context);

 private:
  Workspace(const Program& program, Frame* frame);

  int64_t PlaceOf(StorageId storage) const { return program_.storages[storage].place; }
  void Prepare(RunContext& context);
  void Put(int64_t place, Value value);
  absl::Status Carry(const HostCall& call, const void* const* tensors, int64_t rows);
  absl::Status Failure(int32_t code) const;
  bool Note(absl::Status status);

  const Program& program_;
  Frame* frame_;
  // For each slot, what it points into, unless it is a list's.
  std::vector<Value> held_;
  std::vector<const Storage*> constants_;
  RunContext* context_ = nullptr;
  absl::Status status_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_WORKSPACE_H_
