// A forward graph and the graph that holds its backward pass.
#ifndef LOOPGRAD_GRADIENTS_FRAME_H_
#define LOOPGRAD_GRADIENTS_FRAME_H_

#include <optional>
#include <string>
#include <vector>

#include "loopgrad/gradients/activity.h"
#include "loopgrad/gradients/explanation.h"
#include "loopgrad/gradients/gradients.h"
#include "loopgrad/gradients/provenance.h"

namespace loopgrad::internal {

// What all the frames of one gradient share.
struct GradientJob {
  GradientOptions options;
  Explanation explanation;
  // Whether the frames that are being differentiated lie in an independent loop.
  bool is_in_problem = false;
};

// An accumulator on its way through one frame. It is made at the top level and threaded through every loop, branch
// and call around the body that fills it, so a nest has flat stacks and no lists of lists.
struct Tape {
  Type element;
  Tensor forward_in;
  Tensor forward_out;
  Tensor backward_in;  // Undefined if this frame's own body pops it.
  Tensor backward_out;
};

struct Frame {
  static constexpr int kNoLoop = -1;

  GradientJob& job;
  GraphBuilder& forward;
  // It is `forward`, or captures from it.
  GraphBuilder& backward;
  Activity activity;
  // Whether the frame is the one in which the gradient was asked for, or only calls lie between that and this.
  bool is_root = true;
  bool runs_once = true;
  // The innermost loop around the frame's nodes, as an index into the explanation.
  int loop = kNoLoop;
  // The names of the nodes around it, each with a slash: all of them, and those inside that loop.
  std::string path;
  std::string path_in_loop;
  // Of the nodes that `forward` started with. Empty at the root.
  std::vector<Provenance> provenance;
  std::vector<Tape> tapes;
  // What one pass through `forward` stores, outside its loops.
  std::optional<int64_t> stored_bytes = 0;

  // Starts an accumulator for a node of `forward`, and returns its index. `bound` is its greatest length, if known.
  int OpenTape(const Type& element, const Tensor& bound = {});
  // Takes the list that the forward node returns, and gives the one that the backward node starts from.
  Tensor TurnTape(int index, const Tensor& filled);
};

// The type that a list of `element`s has anywhere on its way.
Type TapeType(const Type& element);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_FRAME_H_
