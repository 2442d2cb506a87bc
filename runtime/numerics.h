// Finding where the NaN or the infinity in a result came from.

#ifndef LOOPGRAD_RUNTIME_NUMERICS_H_
#define LOOPGRAD_RUNTIME_NUMERICS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "loopgrad/graph/node.h"
#include "loopgrad/graph/value.h"
#include "loopgrad/runtime/run_context.h"

namespace loopgrad::internal {

// A loop, a branch or a call that a run is in.
struct Enclosure {
  const Node* node;
  int64_t trips = 0;

  // As in "While 'rnn', iteration 7".
  std::string ToString() const;
};

// Knows, through one run, the origin of every element that is not finite. It knows an array by the address of its
// elements, so it need not hear of the loops, branches, calls, lists and variables that only hand arrays on.
class NumericsTracker {
 public:
  explicit NumericsTracker(RunContext& context) : context_(context) {}

  void NoteFeed(const std::string& name, const Value& value);
  // Runs a node that lies within `path`, as the function Evaluate does.
  absl::Status RunNode(const Node& node, absl::Span<const Enclosure> path, absl::Span<Value> inputs, Values& outputs);
  // An error that names the first origin of any element of `results`, if there is one.
  absl::Status Blame(absl::Span<const Value> results) const;

 private:
  struct Origin;
  // For each element; null for a finite one.
  using Origins = std::vector<std::shared_ptr<const Origin>>;
  using Address = std::pair<const void*, int64_t>;

  struct Tracked {
    Array array;  // While this is held, its elements neither change nor give their address to others.
    Origins origins;
  };

  static Address AddressOf(const Array& array) { return {array.raw(), array.size()}; }
  bool IsNews(const Array& array) const;
  void NoteGiven(const Value& value, const char* kind, const std::string& name);
  absl::Status NoteResults(const Origin& own, const Values& inputs, const std::vector<Array>& results);
  void Track(const Array& array, Origins origins, const Origin& otherwise);
  void ForgetDeadArrays();

  RunContext& context_;
  absl::flat_hash_map<Address, Tracked> tracked_;
  int64_t clock_ = 0;
  // The elements in `tracked_`, now and when the dead arrays were last forgotten.
  int64_t element_count_ = 0;
  int64_t live_element_count_ = 0;
};

}  // namespace loopgrad::internal

#endif  // LOOPGRAD_RUNTIME_NUMERICS_H_
