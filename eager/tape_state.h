// The library's view of a GradientTape.

#ifndef LOOPGRAD_EAGER_TAPE_STATE_H_
#define LOOPGRAD_EAGER_TAPE_STATE_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/eager/graph_watch.h"
#include "loopgrad/eager/history.h"
#include "loopgrad/eager/listeners.h"
#include "loopgrad/eager/tape.h"

namespace loopgrad::internal {

// A tape or, of kind kWatcher, one that only lists variables. It is made stopped.
class TapeState final : public Listener {
 public:
  TapeState(Kind kind, const TapeOptions& options);

  absl::Status StartRecording();
  void StopRecording();
  void Reset();
  void Watch(const Tensor& tensor);
  std::vector<Variable> Variables() const;
  // As History::Backward, for any tensors.
  absl::StatusOr<Tensors> Answer(const Tensors& ys, const Tensors& xs, const Tensors& cotangents);

  bool Follows(const Tensor& tensor) const override;
  void SeeVariable(const Tensor& handle) override;
  void Hear(const Operation& operation) override;

 private:
  absl::StatusOr<Tensors> AnswerInGraph(const Tensors& ys, const Tensors& xs, const Tensors& cotangents) const;

  TapeOptions options_;
  // The graph that it was made in, if any, and its state there.
  std::shared_ptr<GraphBuilder> graph_;
  std::optional<GraphWatch> in_graph_;
  // Null once it has given its only answer. A backward pass shares it, as a user's rule may reset the tape.
  std::shared_ptr<History> history_;
  Tensors variables_;
  // By the id of each of those handles, its Versioned form when it was first watched.
  absl::flat_hash_map<TensorId, Tensor> first_versions_;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_EAGER_TAPE_STATE_H_
