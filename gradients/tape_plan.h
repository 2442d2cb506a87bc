// Deciding what a forward body stores for its backward body, and what that gets in some other way.
#ifndef LOOPGRAD_GRADIENTS_TAPE_PLAN_H_
#define LOOPGRAD_GRADIENTS_TAPE_PLAN_H_

#include <string_view>
#include <vector>

#include "loopgrad/gradients/gradients.h"
#include "loopgrad/gradients/provenance.h"

namespace loopgrad::internal {

// How the backward body gets one forward value.
struct Supply {
  enum class Way : uint8_t {
    kDirect,        // As its Provenance says.
    kHoisted,       // Computed once, before the backward loop.
    kRecomputed,    // Computed again from other supplies.
    kAccumulated,   // Pushed on a new list, and popped.
    kExistingList,  // Popped from the list that is loop variable `variable`.
    kCarried,       // It is the next value of loop variable `variable`, which the backward trip before has seen.
    kUndone,        // It is loop variable `variable`, got from its next value by an Undo.
  };

  Port port;
  Way way;
  int variable = -1;
};

// A loop variable that each trip changes by one scatter, and so is its next value with the old rows put back.
struct Undo {
  int variable;
  Port indices;
  Port old_rows;
};

struct TapeRequest {
  const BodySite& site;
  const FuncGraph& body;
  absl::Span<const Provenance> provenance;
  // The forward values that the backward body reads.
  absl::Span<const Port> needed;
  absl::Span<const Undo> undos;
  TapePolicy policy;
  // Whether the loop's results reach the backward loop without being stored in their turn.
  bool results_are_free;
  // Whether the body lies in an independent loop.
  bool holds_one_problem;
};

// The supplies that cost least, in an order in which each comes after those that it is computed from.
absl::StatusOr<std::vector<Supply>> PlanTape(const TapeRequest& request);

// The words of an Explanation::Value.
struct Reason {
  std::string_view how;
  std::string_view why;
};

Reason ReasonFor(const Supply& supply, const Node& node, const Provenance& provenance);

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_GRADIENTS_TAPE_PLAN_H_
