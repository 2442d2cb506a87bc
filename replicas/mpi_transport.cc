#include "loopgrad/replicas/mpi_transport.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <vector>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/value.h"
#include "loopgrad/replicas/member.h"

namespace loopgrad::internal {
namespace {

bool IsFinalized() {
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  return is_finalized != 0;
}

// The cores that this rank may use, divided among the ranks of its machine that may use any of them.
int ShareOfCores(MPI_Comm communicator) {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int count = 0;
  MPI_Comm_size(machine, &count);
  cpu_set_t own = {};
  sched_getaffinity(0, sizeof own, &own);
  std::vector<cpu_set_t> all(count);
  MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, machine);
  MPI_Comm_free(&machine);
  int sharers = 0;
  for (cpu_set_t& other : all) {
    CPU_AND(&other, &other, &own);
    sharers += CPU_COUNT(&other) > 0 ? 1 : 0;
  }
  return std::max(CPU_COUNT(&own) / std::max(sharers, 1), 1);
}

MPI_Datatype MpiTypeOf(DType dtype) {
  if (IsFloat(dtype)) return dtype == kFloat32 ? MPI_FLOAT : MPI_DOUBLE;
  return dtype == kInt32 ? MPI_INT32_T : MPI_INT64_T;
}

// An error of MPI's own, as when a rank is lost, ends the job.
MPI_Comm DuplicateOf(MPI_Comm communicator) {
  MPI_Comm duplicate = MPI_COMM_NULL;
  MPI_Comm_dup(communicator, &duplicate);
  MPI_Comm_set_errhandler(duplicate, MPI_ERRORS_ARE_FATAL);
  return duplicate;
}

ReplicaLink::Place PlaceIn(MPI_Comm communicator) {
  ReplicaLink::Place place = {.cores = ShareOfCores(communicator), .group = NewTensorId()};
  MPI_Comm_rank(communicator, &place.id);
  MPI_Comm_size(communicator, &place.count);
  return place;
}

class Ranks final : public Transport {
 public:
  Ranks(const ReplicaLink::Place& place, MPI_Comm communicator) : Transport(place), communicator_(communicator) {}

  ~Ranks() override {
    if (!is_of_the_world && !IsFinalized()) MPI_Comm_free(&communicator_);
  }

  // The last meeting of a Replicas may come after the program's own MPI_Finalize, which has waited for all.
  void Max(absl::Span<int64_t> values) override {
    if (!IsFinalized())
      MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T, MPI_MAX, communicator_);
  }

  void Sum(const Array& own, Array& sum) override {
    MPI_Allreduce(own.raw(), sum.raw(), static_cast<int>(own.size()), MpiTypeOf(own.dtype()), MPI_SUM, communicator_);
  }

  void Gather(const void* own, absl::Span<const int64_t> bytes, void* all) override {
    const std::vector<int> counts(bytes.begin(), bytes.end());
    std::vector<int> starts(counts.size());
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    MPI_Allgatherv(own, counts[place.id], MPI_BYTE, all, counts.data(), starts.data(), MPI_BYTE, communicator_);
  }

 private:
  MPI_Comm communicator_;
};

// A rank that fails, or exits in the middle of a run, must not wait for the others. Without this call, mpirun ends the
// job.
void FinalizeIfDone(int exit_status, void* /*argument*/) {
  if (exit_status == 0 && ReplicaLink::Current() == nullptr && !IsFinalized()) MPI_Finalize();
}

// MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF.
int LeaveTheWorld(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  Member(MpiWorldTransport()).Leave();
  return MPI_SUCCESS;
}

struct World {
  World() {
    int is_started = 0;
    MPI_Initialized(&is_started);
    if (is_started == 0) {
      int provided = 0;
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
      on_exit(FinalizeIfDone, nullptr);
    }
    communicator = DuplicateOf(MPI_COMM_WORLD);
    place = PlaceIn(communicator);
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, LeaveTheWorld, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  }

  MPI_Comm communicator;
  ReplicaLink::Place place;
  std::shared_ptr<bool> has_lost_a_replica = std::make_shared<bool>(false);
};

}  // namespace

std::unique_ptr<Transport> MpiTransport(MPI_Comm communicator) {
  return std::make_unique<Ranks>(PlaceIn(communicator), DuplicateOf(communicator));
}

std::unique_ptr<Transport> MpiWorldTransport() {
  static const auto* const kWorld = new World;
  ReplicaLink::Place place = kWorld->place;
  place.group = NewTensorId();
  auto transport = std::make_unique<Ranks>(place, kWorld->communicator);
  transport->is_of_the_world = true;
  transport->has_lost_a_replica = kWorld->has_lost_a_replica;
  return transport;
}

}  // namespace loopgrad::internal
