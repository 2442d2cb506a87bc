#include "loopgrad/compiler/llvm/records.h"

#include <algorithm>
#include <bit>

#include "llvm/Analysis/VectorUtils.h"

namespace loopgrad::internal::native {
namespace {

bool IsNextField(const View& view, View next) {
  next.start.offset -= 1;
  return next == view;
}

// The chains among `candidates` in which each `follows` the one before.
std::vector<Record> Chains(const std::vector<size_t>& candidates, absl::FunctionRef<bool(size_t, size_t)> follows) {
  std::vector<Record> records;
  for (size_t first : candidates) {
    if (std::ranges::any_of(candidates, [&](size_t before) { return follows(first, before); })) continue;
    Record record = {first};
    while (record.size() <= kMaxFields) {
      const auto next = std::ranges::find_if(candidates, [&](size_t i) { return follows(i, record.back()); });
      if (next == candidates.end()) break;
      record.push_back(*next);
    }
    if (record.size() > 1 && record.size() <= kMaxFields) records.push_back(std::move(record));
  }
  return records;
}

}  // namespace

std::vector<Record> LoadedRecords(const Kernel& kernel) {
  const Formula& terms = kernel.terms;
  std::vector<size_t> loads;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Term& term = terms[i];
    if (!term.is_load() || !term.view.bounds.empty() || !IsFloat(term.operation.dtype)) continue;
    if (IsScattered(term.view.strides.back()) || (!term.operands.empty() && term.view.strides.back() == 0))
      loads.push_back(i);
  }
  return Chains(loads, [&](size_t i, size_t before) {
    return terms[i].operands == terms[before].operands && IsNextField(terms[before].view, terms[i].view);
  });
}

std::vector<Record> StoredRecords(const Kernel& kernel) {
  const std::vector<Kernel::Output>& outputs = kernel.outputs;
  std::vector<size_t> stores;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].scatter == kNone && !outputs[k].combine && IsScattered(outputs[k].view.strides.back()))
      stores.push_back(k);
  }
  std::vector<Record> records =
      Chains(stores, [&](size_t k, size_t before) { return IsNextField(outputs[before].view, outputs[k].view); });
  std::erase_if(records,
                [&](const Record& record) { return outputs[record[0]].view.strides.back() != std::ssize(record); });
  return records;
}

const Record* RecordOf(const std::vector<Record>& records, size_t field, int lanes) {
  const auto found = std::ranges::find_if(records, [&](const Record& r) { return std::ranges::count(r, field) > 0; });
  constexpr size_t kMinLanes = 4;
  return found != records.end() && lanes % std::max(std::bit_ceil(found->size()), kMinLanes) == 0 ? &*found : nullptr;
}

Values LoadFields(Emitter& e, const Values& starts, DType dtype, int fields) {
  const int side = static_cast<int>(std::bit_ceil<unsigned>(fields));
  Values rows;
  for (int row = 0; row < side; ++row) {
    Values records;
    for (size_t lane = row; lane < starts.size(); lane += side)
      records.push_back(e.LoadFirst(starts[lane], dtype, fields, side));
    rows.push_back(records.size() == 1 ? records[0] : llvm::concatenateVectors(e, records));
  }
  rows = e.Transposed(rows);
  rows.resize(fields);
  return rows;
}

llvm::Value* Interleaved(Emitter& e, const Values& fields) {
  return e.CreateShuffleVector(llvm::concatenateVectors(e, fields),
                               llvm::createInterleaveMask(Emitter::LanesOf(fields[0]), fields.size()));
}

}  // namespace loopgrad::internal::native
