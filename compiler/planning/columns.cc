// Vectors fill poorly along the three coordinates of a point, and must pick their lanes one by one across points. So a
// storage of R rows may hold element (r, c) at c * R + r instead. Storages that meet in kernels change together.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/ir/disjoint_sets.h"
#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/compiler/planning/rows.h"

namespace loopgrad::internal::native {
namespace {

using Kind = Storage::Kind;

// Longer rows fill vectors well enough, and shorter columns do not.
constexpr int64_t kMaxWidth = 32;
constexpr int64_t kMinRows = 32;
// Rows as short as those of points or tiny matrices fill them so badly that shorter columns still gain.
constexpr int64_t kMaxNarrowWidth = 16;
constexpr int64_t kMinNarrowRows = 16;
// The points of a grid count together, unless its lines are shorter than this.
constexpr int64_t kMinSideOfGrid = 6;
// Few enough that a short loop loses little by the copies into columns and back.
constexpr double kGuessedTrips = 8;
// In instructions for an element. Rows that are too wide to be unrolled are gone over column after column, which the
// cache serves less well. Without this, cheap loops on 12 or 16 floats in a row took up to four times as long.
constexpr double kCostOfWideRows = 0.75;
// A tensor of up to so many elements stays in the cache in either order.
constexpr int64_t kMaxCached = 16'384;
// The estimates are rough, so they must favour the change clearly.
constexpr double kMaxCostRatio = 0.85;

std::optional<View> ByColumns(const View& view, const Dims& shape, Rows rows) {
  return Relaid(view, shape, rows, {.row = 1, .column = rows.count});
}

void ForEachMemoryView(Kernel& kernel, absl::FunctionRef<void(View&)> visit) {
  ForEachView(kernel, [&](View& view) {
    if (view.start.storage != kNone) visit(view);
  });
}

Dims LeftShapeOf(const Product& product) {
  Dims shape = product.batch;
  shape.insert(shape.end(), {product.rows, product.depth});
  return shape;
}

double CostOf(const Target& target, Kernel kernel) {
  MergeAxes(kernel);
  return static_cast<double>(ElementCount(kernel.shape).typical()) *
         CostAlong(target, kernel, VectorAxis(target, kernel));
}

class ColumnPlanner {
 public:
  explicit ColumnPlanner(Program& program)
      : program_(program), families_(program.storages.size()), groups_(program.storages.size()) {
    Collect(program.body, 0);
  }

  void Run() && {
    for (const Use& use : uses_) FindRows(*use.statement);
    for (const Use& use : uses_) RuleOut(*use.statement);
    if (rows_.empty()) return;
    for (const Use& use : uses_) Group(*use.statement);
    std::map<int, double> gains;
    for (const Use& use : uses_) {
      if (const std::optional<int> group = GroupOf(*use.statement)) gains[*group] += GainOf(use);
    }
    for (const Use& use : uses_) {
      if (const std::optional<int> group = GroupOf(*use.statement); group && gains[*group] > 0) Change(use);
    }
    program_.body.insert(program_.body.begin(), staging_.begin(), staging_.end());
  }

 private:
  struct Use {
    Statement* statement;
    int depth;  // In loops.
  };

  bool IsOwn(StorageId id) const {
    return program_.storages[id].kind == Kind::kBuffer || program_.storages[id].kind == Kind::kList;
  }

  bool IsInput(StorageId id) const {
    return program_.storages[id].kind == Kind::kArgument || program_.storages[id].kind == Kind::kConstant;
  }

  // Coalescing is to make one storage of the two sides of a copy, so they are a family with one layout.
  void Collect(Block& block, int depth) {
    for (Statement& statement : block) {
      uses_.push_back({&statement, depth});
      if (const auto* copy = statement.As<Copy>(); copy && IsOwn(copy->from.storage) && IsOwn(copy->to.storage))
        families_.Join(copy->from.storage, copy->to.storage);
      ForEachBlock(statement, [&](Block& inner) { Collect(inner, depth + (statement.As<Loop>() ? 1 : 0)); });
    }
  }

  // Those that a view steps through, if they are short and many.
  std::optional<Rows> RowsOf(const View& view, const Dims& shape) const {
    for (size_t axis = shape.size(); axis-- > 0;) {
      const Dim width = view.strides[axis];
      if (!width.known() || width.value() < 2 || width.value() > kMaxWidth) continue;
      const int64_t length = shape[axis].typical();
      const bool runs_on = axis > 0 && view.strides[axis - 1] == width * shape[axis] && length >= kMinSideOfGrid;
      const int64_t rows = runs_on ? length * shape[axis - 1].typical() : length;
      if (rows < (width.value() <= kMaxNarrowWidth ? kMinNarrowRows : kMinRows)) continue;
      const Dim count = ExactQuotient(program_.storages[view.start.storage].size, width);
      if (count.is_fixed()) return Rows{width.value(), count};
    }
    return std::nullopt;
  }

  // Null for a storage that stays as it is.
  const Rows* RowsOf(StorageId id) const {
    const auto found = rows_.find(families_.Root(id));
    return found == rows_.end() ? nullptr : &found->second;
  }

  void FindRows(Statement& statement) {
    for (Kernel& kernel : KernelsOf(statement)) {
      ForEachMemoryView(kernel, [&](const View& view) {
        const std::optional<Rows> rows = RowsOf(view, kernel.shape);
        if (rows && IsOwn(view.start.storage)) rows_.emplace(families_.Root(view.start.storage), *rows);
      });
    }
  }

  // An index into a list picks a whole item, but one into a buffer may pick anything.
  bool CanFollow(const View& view, const Dims& shape) const {
    const Rows* rows = RowsOf(view.start.storage);
    return rows && (view.start.indices.empty() || program_.storages[view.start.storage].kind == Kind::kList) &&
           ByColumns(view, shape, *rows);
  }

  bool MovesOneScalar(const Statement& statement) const {
    if (const auto* store = statement.As<Store>()) return program_.values[store->value].lanes == 1;
    return statement.As<Compute>() && program_.values[statement.As<Compute>()->value].lanes == 1;
  }

  // Leaves as they are the storages that the statement could not follow.
  void RuleOut(Statement& statement) {
    const auto keep_if = [&](bool can_change, const Address& address) {
      if (!can_change) rows_.erase(families_.Root(address.storage));
    };
    if (auto* kernel = statement.As<Kernel>()) {
      for (const Term& term : kernel->terms) {
        if (term.is_load()) keep_if(term.operands.empty() && CanFollow(term.view, kernel->shape), term.view.start);
      }
      for (const Kernel::Output& output : kernel->outputs)
        keep_if(output.scatter == kNone && CanFollow(output.view, kernel->shape), output.view.start);
      return;
    }
    const auto* copy = statement.As<Copy>();
    const bool is_whole = statement.As<Reserve>() ||
                          (copy && (copy->length == kNone || (IsOwn(copy->from.storage) && IsOwn(copy->to.storage))));
    const auto* product = statement.As<Product>();
    ForEachAccess(program_, statement, [&](const Access& access) {
      // A product takes the elements of its left operand one by one, wherever they lie.
      if (product != nullptr && &access.address == &product->a.start)
        return keep_if(CanFollow(product->a, LeftShapeOf(*product)), access.address);
      keep_if(is_whole || (MovesOneScalar(statement) && CanFollow({access.address}, {})), access.address);
    });
  }

  void Group(Statement& statement) {
    const std::optional<int> group = GroupOf(statement);
    ForEachAccess(program_, statement, [&](const Access& access) {
      if (group && RowsOf(access.address.storage)) groups_.Join(families_.Root(access.address.storage), *group);
    });
  }

  std::optional<int> GroupOf(Statement& statement) const {
    std::optional<int> group;
    ForEachAccess(program_, statement, [&](const Access& access) {
      if (RowsOf(access.address.storage)) group = groups_.Root(families_.Root(access.address.storage));
    });
    return group;
  }

  // The kernel that a statement is, or that a copy into or out of its family must become.
  std::optional<Kernel> KernelOf(const Statement& statement) const {
    if (const auto* kernel = statement.As<Kernel>()) return *kernel;
    const auto* copy = statement.As<Copy>();
    if (copy == nullptr || IsOwn(copy->from.storage) == IsOwn(copy->to.storage)) return std::nullopt;
    return CopyOfRows(*copy, *RowsOf((IsOwn(copy->to.storage) ? copy->to : copy->from).storage));
  }

  Kernel CopyOfRows(const Copy& copy, Rows rows) const {
    Kernel kernel = CopyKernel(program_, copy.from, copy.to);
    Reshape(kernel, {rows.count, rows.width});
    return kernel;
  }

  // The kernel for the new layouts. In a loop it reads the whole of an input from what `copy_of` gives for that.
  Kernel Changed(Kernel kernel, int depth, absl::FunctionRef<StorageId(StorageId, Rows)> copy_of) const {
    const bool may_stage = depth > 0 && !Gathers(kernel);
    ForEachMemoryView(kernel, [&](View& view) {
      const StorageId id = view.start.storage;
      if (const Rows* rows = RowsOf(id)) {
        view = ByColumns(view, kernel.shape, *rows).value();
      } else if (may_stage && IsInput(id) && view.start.indices.empty()) {
        const std::optional<Rows> own = RowsOf(view, kernel.shape);
        if (!own || own->count.typical() > 2 * ElementCount(Footprint(view, kernel.shape)).typical()) return;
        if (const std::optional<View> moved = ByColumns(view, kernel.shape, *own)) {
          view = *moved;
          view.start.storage = copy_of(id, *own);
        }
      }
    });
    return kernel;
  }

  double GainOf(const Use& use) const {
    const std::optional<Kernel> kernel = KernelOf(*use.statement);
    if (!kernel) return 0;
    double staging = 0;
    const auto charge = [&](StorageId input, Rows rows) {
      staging += CostOf(program_.target, Transposing({{input}, {input}}, rows));
      return input;
    };
    double after = CostOf(program_.target, Changed(*kernel, use.depth, charge));
    const int64_t elements = ElementCount(kernel->shape).typical();
    const int64_t width = kernel->shape.back().most();
    if (width > (elements <= kMaxCached ? kMaxComponents : kMaxUnrolled) && width <= kMaxWidth)
      after += kCostOfWideRows * static_cast<double>(elements);
    return (kMaxCostRatio * CostOf(program_.target, *kernel) - after) * std::pow(kGuessedTrips, use.depth) - staging;
  }

  Kernel Transposing(const Copy& copy, Rows rows) const {
    Kernel kernel = CopyOfRows(copy, rows);
    kernel.outputs[0].view.strides = {1, rows.count};
    return kernel;
  }

  // A copy by columns of an input, which the program makes first of all.
  StorageId Staged(StorageId input, Rows rows) {
    const auto [entry, is_new] = staged_.try_emplace({input, rows.width});
    if (!is_new) return entry->second;
    entry->second = program_.AddStorage({Kind::kBuffer, program_.storages[input].dtype, program_.storages[input].size});
    staging_.push_back({Transposing({{input}, {entry->second}}, rows)});
    return entry->second;
  }

  void Change(const Use& use) {
    if (const std::optional<Kernel> kernel = KernelOf(*use.statement)) {
      use.statement->held = Changed(*kernel, use.depth, std::bind_front(&ColumnPlanner::Staged, this));
    } else if (auto* product = use.statement->As<Product>()) {
      product->a = ByColumns(product->a, LeftShapeOf(*product), *RowsOf(product->a.start.storage)).value();
    } else if (MovesOneScalar(*use.statement)) {
      ForEachAccess(program_, *use.statement, [&](const Access& access) {
        access.address = ByColumns({access.address}, {}, *RowsOf(access.address.storage)).value().start;
      });
    }
  }

  Program& program_;
  std::vector<Use> uses_;
  DisjointSets families_;
  DisjointSets groups_;       // Of families.
  std::map<int, Rows> rows_;  // Of the families that may change.
  std::map<std::pair<StorageId, int64_t>, StorageId> staged_;
  Block staging_;
};

}  // namespace

void StoreByColumns(Program& program) { ColumnPlanner(program).Run(); }

}  // namespace loopgrad::internal::native
