// A record is a few elements side by side, such as the coordinates of a point. Moving whole records and transposing
// them takes far fewer instructions than moving each field lane by lane.

#ifndef LOOPGRAD_COMPILER_LLVM_RECORDS_H_
#define LOOPGRAD_COMPILER_LLVM_RECORDS_H_

#include <vector>

#include "loopgrad/compiler/llvm/emitter.h"

namespace loopgrad::internal::native {

inline constexpr size_t kMaxFields = 8;

// The terms, or the outputs, that are the fields of one record, in their order in memory.
using Record = std::vector<size_t>;

// Those that a kernel loads from places that lie apart along its rows, and those that it stores one after another.
std::vector<Record> LoadedRecords(const Kernel& kernel);
std::vector<Record> StoredRecords(const Kernel& kernel);

// Null if `field` is in none of them, or in one that is too long for a step of so many `lanes` to move it whole.
const Record* RecordOf(const std::vector<Record>& records, size_t field, int lanes);

// A vector for each field, with a lane for each of `starts`. RecordOf has accepted their number.
Values LoadFields(Emitter& e, const Values& starts, DType dtype, int fields);

// One vector of all the records, from one for each field.
llvm::Value* Interleaved(Emitter& e, const Values& fields);

}  // namespace loopgrad::internal::native

#endif  // LOOPGRAD_COMPILER_LLVM_RECORDS_H_
