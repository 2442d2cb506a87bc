// Moving bytes between replicas.

#ifndef LOOPGRAD_REPLICAS_TRANSPORT_H_
#define LOOPGRAD_REPLICAS_TRANSPORT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "loopgrad/graph/array.h"
#include "loopgrad/graph/replica_link.h"

namespace loopgrad::internal {

// One replica's end. All must make the same calls in the same order, with sizes that fit, and each call waits for the
// others.
class Transport {
 public:
  // MPI counts in an int.
  static constexpr int64_t kMaxCount = INT32_MAX;

  explicit Transport(const ReplicaLink::Place& place) : place(place) {}
  virtual ~Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;

  // Replaces each of `values` by the largest of any replica.
  virtual void Max(absl::Span<int64_t> values) = 0;
  virtual void Sum(const Array& own, Array& sum) = 0;
  // Replica i gives `bytes[i]`.
  virtual void Gather(const void* own, absl::Span<const int64_t> bytes, void* all) = 0;

  const ReplicaLink::Place place;
  // The ends among all the ranks of mpirun share one channel, which lasts as long as MPI does.
  bool is_of_the_world = false;
  // Whether a replica has left the channel for good, so that nothing may be sent.
  std::shared_ptr<bool> has_lost_a_replica = std::make_shared<bool>(false);
};

// How many this process may use.
int OwnCores();

// The ends for `count` threads of this process.
std::vector<std::unique_ptr<Transport>> ThreadTransports(int count);

// This process's end among all the ranks of mpirun. It is null unless the program links the MPI target.
[[gnu::weak]] std::unique_ptr<Transport> WorldTransport();

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_REPLICAS_TRANSPORT_H_
