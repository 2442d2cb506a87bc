// How replicas keep in step, and learn of a failure.

#ifndef LOOPGRAD_REPLICAS_MEMBER_H_
#define LOOPGRAD_REPLICAS_MEMBER_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "loopgrad/graph/replica_link.h"
#include "loopgrad/replicas/transport.h"

namespace loopgrad::internal {

// Before any data move, the replicas compare what each is about to do. One that has failed says so at the same place,
// so all learn of a failure or a disagreement together, and then send nothing more until the next run.
class Member final : public ReplicaLink {
 public:
  explicit Member(std::unique_ptr<Transport> transport)
      : ReplicaLink(transport->place), transport_(std::move(transport)) {}

  absl::StatusOr<Array> Sum(std::string_view step, const Array& own) override;
  absl::StatusOr<Array> Gather(std::string_view step, const Array& own) override;
  void Abort(const absl::Status& error) override { Meet("", error).IgnoreError(); }

  void StartRun();
  // What all replicas return, when this one's function has returned `own`.
  absl::Status EndRun(const absl::Status& own) { return Meet("the end of its function", own); }
  // Tells any that wait for this one that it will never come.
  void Leave();
  bool is_of_the_world() const { return transport_->is_of_the_world; }

 private:
  // Waits for the others. It fails unless all are at `step`, and `own` is OK on all.
  absl::Status Meet(std::string_view step, const absl::Status& own);
  // After a meeting that failed, finds out why.
  absl::Status CompareReports(std::string_view step, const absl::Status& own);

  std::unique_ptr<Transport> transport_;
  absl::Status failure_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_REPLICAS_MEMBER_H_
