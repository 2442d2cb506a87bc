// The memory of one run of machine code at a time, and the host's side of that run.
#ifndef LOOPGRAD_COMPILER_WORKSPACE_H_
#define LOOPGRAD_COMPILER_WORKSPACE_H_

#include <functional>
#include <memory>
#include <vector>

#include "loopgrad/compiler/ir/program.h"
#include "loopgrad/compiler/loan.h"
#include "loopgrad/compiler/support/frame.h"
#include "loopgrad/runtime/executable.h"
#include "loopgrad/runtime/scratch_pool.h"

namespace loopgrad::internal::native {

// Its buffers and lists are kept from run to run. It serves no run after one that failed.
class Workspace : public Scratch {
 public:
  // Hears of the bytes that the workspace is about to grow to, and of the run's memory limit.
  using GrowthListener = std::function<void(int64_t bytes, int64_t memory_limit)>;

  // `context` is that of its first run.
  static absl::StatusOr<std::unique_ptr<Workspace>> Create(const Program& program, GrowthListener before_growth,
                                                           RunContext& context);
  ~Workspace() override;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  absl::StatusOr<std::vector<Value>> Run(EntryPoint entry, std::vector<Value> arguments,
                                         absl::Span<const Type> result_types, RunContext& context);
  // Allocates nothing but what the program's lists and host calls need.
  absl::Status RunOnBuffers(EntryPoint entry, const Buffers& buffers, RunContext& context);

  int64_t bytes() const override { return bytes_; }

 private:
  Workspace(const Program& program, GrowthListener before_growth, RunContext& context);

  absl::Status MakeFrame();
  absl::Status Charge(int64_t more_bytes);
  void Refund();

  int64_t PlaceOf(StorageId storage) const { return program_.storages[storage].place; }
  void Prepare(RunContext& context);
  void Put(int64_t place, Value value);
  absl::Status Carry(const HostCall& call, const void* const* tensors, int64_t rows);
  // For the kinds of call that take and give values.
  absl::Status Answer(const HostCall& call, internal::Values& inputs, internal::Values& outputs);
  absl::Status ReturnLoans();
  absl::Status Enter(EntryPoint entry);
  absl::Status Failure(int32_t code) const;
  absl::Status CauseAt(const Site& site) const;
  template <typename Work>
  bool Serve(const Work& work);

  const Program& program_;
  GrowthListener before_growth_;
  Frame* frame_ = nullptr;
  // Of the frame and the lists, and how many of them count against the limit of the run that is under way.
  int64_t bytes_ = 0;
  int64_t charged_bytes_ = 0;
  // For each slot, what it points into, unless it is a list's.
  std::vector<Value> held_;
  std::vector<const Storage*> constants_;
  std::vector<Loan> loans_;
  RunContext* context_;
  absl::Status status_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_WORKSPACE_H_
