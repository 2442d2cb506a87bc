// What is known of the integers of a Program, which spares the checks of indices that loops keep in range.
#ifndef LOOPGRAD_COMPILER_LOWERING_RANGES_H_
#define LOOPGRAD_COMPILER_LOWERING_RANGES_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "loopgrad/compiler/ir/program.h"

namespace loopgrad::internal::native {

// In a gang, all of it holds for the active lanes.
class Ranges {
 public:
  // Both ends count.
  struct Range {
    int64_t least;
    int64_t most;
  };

  explicit Ranges(const Program& program) : program_(program) {}

  Range Of(ValueId value) const;
  // Of all the elements of a tensor of `shape`.
  Range Of(const Formula& formula, const Dims& shape) const;
  // The result of a kLess or a kLessEqual, if the ranges decide it.
  std::optional<bool> Compare(Opcode code, ValueId a, ValueId b) const;

  // `value` lies in `range` wherever it is used from now on.
  void Narrow(ValueId value, Range range);
  // So do the elements of `storage`, which will not change. It is made of rows with one for each of the `columns`.
  void NoteElements(StorageId storage, std::vector<Range> columns) { of_storages_[storage] = std::move(columns); }
  // A check has found its elements in `range`, and all code that is built from now on must come after that check. A
  // storage that was not noted may yet change, and is left alone.
  void NarrowElements(StorageId storage, Range range);
  // For the body of a loop that goes on while `condition` holds. Its variable `counter` moves from `start` by `step`.
  // Returns its range after the loop.
  Range NoteCounter(ValueId counter, ValueId start, int64_t step, ValueId condition);

 private:
  Range Of(ValueId value, int depth) const;
  std::optional<Range> Derive(const Instruction& instruction, int depth) const;
  std::optional<Range> OfLeaf(const Term& term, const Dims& shape) const;
  void Assume(ValueId condition, ValueId counter);

  const Program& program_;
  absl::flat_hash_map<ValueId, Range> narrowed_;
  absl::flat_hash_map<StorageId, std::vector<Range>> of_storages_;
  absl::flat_hash_set<std::pair<ValueId, ValueId>> is_less_;
};

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LOWERING_RANGES_H_
