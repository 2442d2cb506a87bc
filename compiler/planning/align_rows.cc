// A vector that lies across two lines of the cache takes two accesses, and most do in rows of an odd length.

#include <algorithm>
#include <map>
#include <set>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/ir/disjoint_sets.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/compiler/planning/rows.h"

namespace loopgrad::internal::native {
namespace {

using Kind = Storage::Kind;

// A row has at least so many elements for each one of its padding, which takes room in the caches too.
constexpr int64_t kMinUsedPerPadding = 5;
// Shorter rows than a kernel already has would cost it more in their ends than alignment gains.
constexpr int64_t kMinVectorsInNewRow = 8;

// The longest stretch of a storage of `size` elements that a view with merged axes goes along as one row.
int64_t WidthFor(const View& view, const Dims& shape, int64_t size) {
  if (view.strides.back() == 0) return 0;
  const Dim stride = shape.size() > 1 ? view.strides.end()[-2] : 0;
  if (stride.typical() > view.strides.back().typical()) return stride.typical();
  return size / std::max<int64_t>(size / shape.back().typical(), 1);
}

class RowAligner {
 public:
  explicit RowAligner(Program& program)
      : program_(program), families_(program.storages.size()), widths_(program.storages.size()) {
    Measure(program.body, /*in_loop=*/false);
  }

  void Run() && {
    std::map<int, std::vector<StorageId>> members;
    for (const auto& [id, statements] : users_) members[families_.Root(id)].push_back(id);
    for (const auto& [root, family] : members) {
      for (const int64_t width : WidthsToTry(family)) {
        if (!std::ranges::all_of(family, [&](StorageId id) { return GainsBy(id, width) && CanPad(id, width); }))
          continue;
        for (StorageId id : family) Pad(id, width);
        break;
      }
    }
    program_.values.insert(program_.values.end(), new_values_.begin(), new_values_.end());
    ExpandEach(program_.body, [&](Statement& statement, Block& /*before*/, Block& after) {
      const auto scaled = statement.As<Compute>() ? scaled_.find(statement.As<Compute>()->value) : scaled_.end();
      if (scaled == scaled_.end()) return;
      for (const auto& [step, index] : scaled->second) after.push_back({Compute{index}});
    });
  }

 private:
  void Measure(Block& block, bool in_loop) {
    for (Statement& statement : block) {
      ForEachAccess(program_, statement, [&](const Access& access) {
        std::vector<Statement*>& users = users_[access.address.storage];
        if (users.empty() || users.back() != &statement) users.push_back(&statement);
      });
      if (in_loop && statement.As<Kernel>()) Measure(*statement.As<Kernel>());
      ForEachBlock(statement, [&](Block& inner) { Measure(inner, in_loop || statement.As<Loop>()); });
    }
  }

  // The narrowest first. A kernel in a loop may get more rows than it has only if those are long.
  std::set<int64_t> WidthsToTry(const std::vector<StorageId>& family) const {
    std::set<int64_t> widths = {0};  // Never empty.
    for (StorageId id : family) widths.insert(widths_[id].begin(), widths_[id].end());
    const int64_t least =
        std::min(*widths.rbegin(), kMinVectorsInNewRow * program_.target.lanes(program_.storages[family[0]].dtype));
    widths.erase(widths.begin(), widths.lower_bound(least));
    return widths;
  }

  // The two sides of a copy are a family with one layout, so that they can still change places.
  void Measure(Kernel kernel) {
    MergeAxes(kernel);
    ForEachView(kernel, [&](const View& view) {
      const StorageId id = view.start.storage;
      if (id == kNone) return;
      widths_[id].insert(WidthFor(view, kernel.shape, program_.storages[id].size.typical()));
    });
    const auto is_whole = [&](const View& view) {
      const Storage& storage = program_.storages[view.start.storage];
      return (storage.kind == Kind::kBuffer || storage.kind == Kind::kResult) &&
             storage.size == ElementCount(kernel.shape);
    };
    for (const Kernel::Output& output : kernel.outputs) {
      const Term& term = kernel.terms[output.term];
      if (term.is_plain_load() && !output.combine && is_whole(term.view) && is_whole(output.view))
        families_.Join(term.view.start.storage, output.view.start.storage);
    }
  }

  int64_t PitchOf(StorageId id, int64_t width) const {
    const int64_t lanes = program_.target.lanes(program_.storages[id].dtype);
    return (width + lanes - 1) / lanes * lanes;
  }

  bool GainsBy(StorageId id, int64_t width) const {
    const Storage& storage = program_.storages[id];
    const int64_t padding = PitchOf(id, width) - width;
    return padding > 0 && padding * kMinUsedPerPadding <= width && storage.size.known() &&
           storage.size.value() % width == 0 &&
           (storage.kind == Kind::kList || (storage.kind == Kind::kBuffer && storage.size != width));
  }

  // The number of whole rows that `index` moves by for each step of its first operand. Zero if there is none.
  int64_t RowsPerStep(ValueId index, int64_t width) const {
    const Instruction& product = program_.values[index];
    if (product.operation.code != Opcode::kMul) return 0;
    const Operation& factor = program_.values[product.operands[1]].operation;
    return factor.code == Opcode::kConstant && factor.immediate % width == 0 ? factor.immediate / width : 0;
  }

  std::optional<View> Padded(const View& view, const Dims& shape, int64_t width) const {
    const StorageId id = view.start.storage;
    if (std::ranges::any_of(view.start.indices, [&](ValueId index) { return RowsPerStep(index, width) == 0; }))
      return std::nullopt;
    return Relaid(view, shape, {width, program_.storages[id].size.value() / width}, {PitchOf(id, width), 1});
  }

  // One that takes all the rows as one is first given their shape.
  std::optional<Kernel> Padded(Kernel kernel, StorageId id, int64_t width) const {
    const auto picks = [&](const Term& term) { return term.view.start.storage == id && !term.operands.empty(); };
    const auto scatters = [&](const Kernel::Output& out) {
      return out.view.start.storage == id && out.scatter != kNone;
    };
    if (std::ranges::any_of(kernel.terms, picks) || std::ranges::any_of(kernel.outputs, scatters)) return std::nullopt;
    const Dim count = program_.storages[id].size.value() / width;
    if (count != 1 && kernel.shape == Dims{count * width}) Reshape(kernel, {count, width});
    bool fits = true;
    ForEachView(kernel, [&](View& view) {
      if (view.start.storage != id) return;
      const std::optional<View> padded = Padded(view, kernel.shape, width);
      fits &= padded.has_value();
      view = padded.value_or(view);
    });
    return fits ? std::optional(kernel) : std::nullopt;
  }

  // Of a load or a store.
  std::optional<View> Padded(const Statement& statement, const Address& address, int64_t width) const {
    const auto* store = statement.As<Store>();
    if (store == nullptr && !statement.As<Compute>()) return std::nullopt;
    return Padded({address, {1}}, {program_.values[store ? store->value : statement.As<Compute>()->value].lanes},
                  width);
  }

  bool CanPad(StorageId id, int64_t width) const {
    return std::ranges::all_of(users_.at(id), [&](Statement* statement) {
      if (const auto* kernel = statement->As<Kernel>()) return Padded(*kernel, id, width).has_value();
      bool fits = true;
      ForEachAccess(program_, *statement, [&](const Access& access) {
        fits &= access.address.storage != id || statement->As<Reserve>() || Padded(*statement, access.address, width);
      });
      return fits;
    });
  }

  void Pad(StorageId id, int64_t width) {
    const int64_t pitch = PitchOf(id, width);
    for (Statement* statement : users_.at(id)) {
      if (statement->As<Reserve>()) continue;
      if (const auto* kernel = statement->As<Kernel>()) statement->held = Padded(*kernel, id, width).value();
      ForEachAccess(program_, *statement, [&](const Access& access) {
        if (access.address.storage != id) return;
        if (!statement->As<Kernel>()) access.address = Padded(*statement, access.address, width).value().start;
        for (ValueId& index : access.address.indices) index = Scaled(index, RowsPerStep(index, width) * pitch);
      });
    }
    Storage& storage = program_.storages[id];
    storage.padding = storage.size.value() / width * (pitch - width);
    storage.size += storage.padding;
  }

  // The product `index` with another factor.
  ValueId Scaled(ValueId index, int64_t factor) {
    const auto [entry, is_new] = scaled_[index].try_emplace(factor);
    if (!is_new) return entry->second;
    Instruction product = program_.values[index];
    product.operands[1] = Define({IntConstant(kInt64, factor)});
    return entry->second = Define(product);
  }

  // The program gets it later, as its values must not move while their addresses are changed.
  ValueId Define(Instruction instruction) {
    new_values_.push_back(std::move(instruction));
    return static_cast<ValueId>(program_.values.size() + new_values_.size()) - 1;
  }

  Program& program_;
  DisjointSets families_;
  std::vector<std::set<int64_t>> widths_;
  std::map<StorageId, std::vector<Statement*>> users_;
  std::map<ValueId, std::map<int64_t, ValueId>> scaled_;  // By index, and by its new factor.
  std::vector<Instruction> new_values_;
};

}  // namespace

void AlignRows(Program& program) { RowAligner(program).Run(); }

}  // namespace loopgrad::internal::native
