// What ops and variables know of the replica that their thread is.

#ifndef LOOPGRAD_GRAPH_REPLICA_LINK_H_
#define LOOPGRAD_GRAPH_REPLICA_LINK_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "loopgrad/graph/array.h"

namespace loopgrad::internal {

// One replica's side of the collectives. Each fails if any replica has failed, or is at another `step` or shape.
class ReplicaLink {
 public:
  struct Place {
    int id = 0;
    int count = 1;
    // Among those of this process.
    int local_id = 0;
    // Its share of the machine.
    int cores = 1;
    // The same for the replicas of one process that belong together, and never used twice.
    uint64_t group = 0;
  };

  explicit ReplicaLink(const Place& place) : place(place) {}
  virtual ~ReplicaLink() = default;
  ReplicaLink(const ReplicaLink&) = delete;
  ReplicaLink& operator=(const ReplicaLink&) = delete;

  // Null outside Replicas::Run.
  static ReplicaLink*& Current() {
    static thread_local ReplicaLink* current = nullptr;
    return current;
  }

  // Every replica gets the same bits.
  virtual absl::StatusOr<Array> Sum(std::string_view step, const Array& own) = 0;
  // The rows of all, in the order of their ids.
  virtual absl::StatusOr<Array> Gather(std::string_view step, const Array& own) = 0;
  // Fails this replica, and with it the others.
  virtual void Abort(const absl::Status& error) = 0;

  const Place place;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRAPH_REPLICA_LINK_H_
