#include "loopgrad/replicas/replicas.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "loopgrad/core.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/state/variable_handles.h"
#include "loopgrad/replicas/member.h"

namespace loopgrad {
namespace {

using internal::Member;
using internal::ReplicaLink;

constexpr int kMaxThreads = 1024;

// Open MPI sets the first, MPICH the second, and Slurm either of the last two.
bool WasLaunchedAsRank() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

absl::Status Guarded(const std::function<absl::Status(const Replica&)>& function, const Replica& replica) try {
  return function(replica);
} catch (const std::exception& exception) {
  return absl::UnknownError(internal::Text("it threw an exception: ", exception.what()));
} catch (...) {
  return absl::UnknownError("it threw an exception");
}

absl::Status RunAs(Member& member, const std::function<absl::Status(const Replica&)>& function) {
  const internal::Context afresh(nullptr);
  ReplicaLink::Current() = &member;
  member.StartRun();
  const absl::Status own = Guarded(function, {member.place.id, member.place.count});
  ReplicaLink::Current() = nullptr;
  return member.EndRun(own);
}

}  // namespace

Tensor Replica::Shard(const Operand& x) const {
  const Tensor rows = Dimensions(x)[0];
  const auto start_of = [&](int replica) { return FloorDiv(rows, count) * replica + Minimum(rows % count, replica); };
  return x.tensor()[Slice(start_of(id), start_of(id + 1))];
}

Replicas::Replicas(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    status_ =
        internal::InvalidArgument("there can be from 1 to ", kMaxThreads, " replicas as threads, but not ", threads);
  } else if (!WasLaunchedAsRank()) {
    for (auto& transport : internal::ThreadTransports(threads > 0 ? threads : internal::OwnCores()))
      members_.push_back(std::make_unique<Member>(std::move(transport)));
  } else if (internal::WorldTransport == nullptr) {
    status_ =
        absl::FailedPreconditionError("this program was started by mpirun, but does not link loopgrad's MPI target");
  } else {
    members_.push_back(std::make_unique<Member>(internal::WorldTransport()));
  }
}

Replicas::Replicas(std::unique_ptr<internal::Transport> transport) {
  members_.push_back(std::make_unique<Member>(std::move(transport)));
}

Replicas::~Replicas() {
  if (members_.size() == 1 && !members_[0]->is_of_the_world()) members_[0]->Leave();
}

int Replicas::count() const { return members_.empty() ? 0 : members_[0]->place.count; }

absl::Status Replicas::Run(const std::function<absl::Status(const Replica&)>& function) {
  LG_RETURN_IF_ERROR(status_);
  if (internal::Context::Current().graph() != nullptr || IsRecording())
    return absl::FailedPreconditionError(
        "replicas cannot run in traced code or under a derivative; compile and differentiate inside their function");
  if (ReplicaLink::Current() != nullptr || is_running_.exchange(true))
    return absl::FailedPreconditionError("replicas cannot be run or given variables while they run");
  const absl::Cleanup at_end = [&] { is_running_ = false; };
  // None may start unless all can.
  std::promise<bool> all_started;
  const std::shared_future<bool> may_run = all_started.get_future();
  std::vector<std::jthread> threads;
  try {
    for (size_t i = 1; i < members_.size(); ++i) {
      threads.emplace_back([&, i, may_run] {
        if (may_run.get()) RunAs(*members_[i], function).IgnoreError();  // It is the same on all.
      });
    }
  } catch (const std::exception& exception) {
    all_started.set_value(false);
    return absl::ResourceExhaustedError(internal::Text("cannot start a replica's thread: ", exception.what()));
  }
  all_started.set_value(true);
  return RunAs(*members_[0], function);
}

Variable Replicas::Mirror(std::string_view name, const Operand& initial, const VariableOptions& options) {
  const auto whole = std::make_shared<internal::VariableState>();
  const StopRecording unrecorded;
  whole->name = name;
  whole->copies.resize(members_.size());
  const absl::Status status = Run([&](const Replica& /*replica*/) {
    const ReplicaLink::Place& place = ReplicaLink::Current()->place;
    const Tensor value = Broadcast(initial);
    LG_RETURN_IF_ERROR(value.status());
    if (internal::GraphOf(value)) return internal::InvalidArgument("a mirrored variable cannot be made in a graph");
    auto& copy = whole->copies[place.local_id] = std::make_shared<internal::VariableState>();
    copy->trainable = options.trainable;
    copy->name = name;
    copy->declared = internal::TypeOf(value).WithoutValues();
    copy->value = internal::ValueOf(value)->array();
    copy->group = place.group;
    copy->mirrored = whole;
    return absl::OkStatus();
  });
  if (!status.ok()) return {name, Tensor(status)};
  whole->group = whole->copies[0]->group;
  return internal::VariableAccess::Of(internal::EagerTensor(internal::Value(whole)));
}

}  // namespace loopgrad
