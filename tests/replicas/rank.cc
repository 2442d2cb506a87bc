// One rank of a job for ranks_test.sh.
//
// usage: rank killed | exits | fails | leaves | halves | cores

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "loopgrad/graph/replica_link.h"
#include "loopgrad/loopgrad.h"
#include "loopgrad/mpi.h"

namespace lg = loopgrad;

namespace {

// The even ranks sum their numbers, and so do the odd ones.
absl::Status SumInHalves() {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  lg::Replicas replicas = lg::ReplicasOn(half);
  absl::Status status = replicas.Run([&](const lg::Replica& /*replica*/) {
    std::printf("%d\n", lg::AllReduce(rank).Item<int32_t>().value_or(-1));
    return absl::OkStatus();
  });
  MPI_Finalize();
  return status;
}

absl::Status Act(std::string_view part) {
  if (part == "halves") return SumInHalves();
  const lg::Replicas earlier;
  const bool is_second = std::string_view(std::getenv("OMPI_COMM_WORLD_RANK")) == "1";
  if (is_second && part == "fails") return absl::NotFoundError("no data");
  if (is_second && part == "leaves") return absl::OkStatus();
  lg::Replicas replicas;
  return replicas.Run([&](const lg::Replica& replica) {
    if (replica.id == 1 && part == "killed") std::raise(SIGKILL);
    if (replica.id == 1 && part == "exits") std::exit(0);
    const lg::Tensor cores = lg::AllReduce(lg::internal::ReplicaLink::Current()->place.cores);
    if (replica.id == 0 && cores.ok()) std::printf("%d\n", *cores.Item<int32_t>());
    return cores.status();
  });
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Act(argc == 2 ? argv[1] : "");
  if (!status.ok()) std::puts(status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
