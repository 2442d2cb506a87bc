// The lists of a worker that need no storage of their own.
//
// A list from outside that is only read stays where it is. In a gang, a list that is made empty in one place and pushed
// on in one place, as a gradient's are, goes on a tape. The lists that one body pushes share a tape, to which each run
// of that body appends one record for all the lanes, active or not. A record also has each lane's position before it:
//
//   position    8           16          24
//   lane 0      x=.5, -1    x=.7,  8    x=.9, 16      top 24
//   lane 1      x=.1, -1    idle        x=.3,  8      top 24
//
// So a push is one store for all the lanes. So is a pop, as long as the lanes that pop are at one position.
#ifndef LOOPGRAD_COMPILER_LOWERING_WORKER_LISTS_H_
#define LOOPGRAD_COMPILER_LOWERING_WORKER_LISTS_H_

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "loopgrad/compiler/lowering/list_plan.h"
#include "loopgrad/compiler/lowering/representation.h"

namespace loopgrad::internal::native {

class WorkerLists {
 public:
  // `arguments` are those of `function`. Outside a worker it finds none.
  WorkerLists(Builder& b, const FuncGraph& function, const ListPlan& plan, const Outputs& arguments);

  ListForm FormOf(const FuncGraph& graph, Port port) const;

  // Nothing unless the node takes or makes a list on a tape.
  std::optional<Outputs> Lower(const FuncGraph& graph, NodeId id, const Outputs& inputs);

 private:
  struct Tape {
    StorageId storage;
    // The top of its empty lists. No other tape has the same, so lists of two tapes never share their tops.
    int32_t empty;
    int64_t wide_fields = 0;
    int64_t narrow_fields = 0;
    ValueId appended = kNone;
    // The field that holds each top that lists were pushed from.
    std::map<ValueId, int64_t> links;
    // The last Seek, and the tops that were read from its record.
    std::pair<const FuncGraph*, ValueId> sought = {nullptr, kNone};
    ValueId found = kNone;
    std::map<int64_t, ValueId> earlier_tops;
  };

  struct Family {
    const Type* item = nullptr;
    std::vector<StorageId> arguments;
    std::vector<const FuncGraph*> made_in;
    std::vector<const FuncGraph*> pushed_in;
    bool is_only_read = true;
    bool is_stack = true;  // It is only pushed on, and then popped.
    // On a tape. The fields are counted in the tape's elements of their size.
    Tape* tape = nullptr;
    int64_t first_field = 0;
    int64_t link_field = 0;
    ValueId bound = kNone;
  };

  void Survey(const FuncGraph& graph);
  void PlaceOnTapes();
  View ViewOf(const Family& family, ValueId record) const;
  Outputs Make(Family& family, const Node& node, const Outputs& inputs) const;
  Outputs Push(Family& family, const TapeList& list, const Dense& item) const;
  Outputs Pop(const Family& family, const FuncGraph& graph, const TapeList& list) const;

  Builder& b_;
  const ListPlan& plan_;
  std::map<int, Family> families_;
  // By the graphs that make their lists and push on them.
  std::map<std::pair<const FuncGraph*, const FuncGraph*>, Tape> tapes_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_WORKER_LISTS_H_
