// One program on several threads, or on the ranks of mpirun.

#ifndef LOOPGRAD_REPLICAS_REPLICAS_H_
#define LOOPGRAD_REPLICAS_REPLICAS_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "loopgrad/graph/tensor.h"
#include "loopgrad/ops/state/variables.h"

namespace loopgrad {

namespace internal {
class Member;
class Transport;
}  // namespace internal

// What a function knows of the replica that runs it.
struct Replica {
  // From 0 up to but without `count`.
  int id;
  int count;

  // This replica's rows of `x`, which all have whole. The first replicas get one more, if the rows do not divide
  // evenly.
  Tensor Shard(const Operand& x) const;
};

// A group of replicas. Under mpirun each rank is one, and every rank must make the same calls.
class Replicas {
 public:
  // Without mpirun there are as many as `threads`, by default one for each core.
  explicit Replicas(int threads = 0);
  explicit Replicas(std::unique_ptr<internal::Transport> transport);
  ~Replicas();
  Replicas(const Replicas&) = delete;
  Replicas& operator=(const Replicas&) = delete;

  int count() const;

  // Calls `function` once on each replica, and waits for all. No tape of the caller's may be recording. If one fails,
  // or they disagree on a collective, each collective from then on fails, and all return one error that names the
  // replica.
  absl::Status Run(const std::function<absl::Status(const Replica&)>& function);

  // A variable with a copy on each replica, which starts as replica 0's `initial`. A replica reads its own copy. A
  // write is a collective, and fails unless all write the same. Outside Run it can only be read.
  Variable Mirror(std::string_view name, const Operand& initial, const VariableOptions& options = {});

 private:
  // Why there are no members.
  absl::Status status_;
  // Those in this process.
  std::vector<std::unique_ptr<internal::Member>> members_;
  std::atomic<bool> is_running_ = false;
};

}  // namespace loopgrad

#endif  // LOOPGRAD_REPLICAS_REPLICAS_H_
