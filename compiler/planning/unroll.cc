#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/effects.h"
#include "loopgrad/compiler/planning/kernel_costs.h"
#include "loopgrad/compiler/planning/pieces.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

constexpr int64_t kMaxUnrolledTerms = 160;
constexpr int64_t kMinGatheredRows = 16;
constexpr int64_t kMaxNeighbours = 8;
// In instructions for all the components of one kernel, and of a whole program, whose time to compile grows with them.
constexpr int64_t kMaxComponentCost = 560;
constexpr int64_t kMaxTotalComponentCost = 3000;
constexpr int64_t kMaxComponentOutputs = 32;
// The code for the end of a shorter row would be as much as half of the work.
constexpr int64_t kMinComponentLength = 64;

bool IsShort(const Kernel& kernel, int64_t longest) {
  const Dim length = kernel.shape.back();
  return kernel.shape.size() > 1 && length.known() && length.value() <= longest &&
         length.value() * std::ssize(kernel.terms) <= kMaxUnrolledTerms && !Scatters(kernel);
}

// A gathered row that fills a vector is best moved as one, unless it is then stored by columns.
bool MovesWholeRows(const Kernel& kernel) {
  const auto is_by_columns = [](const Kernel::Output& output) { return IsScattered(output.view.strides.back()); };
  return Gathers(kernel) && std::has_single_bit<uint64_t>(kernel.shape.back().value()) &&
         std::ranges::none_of(kernel.outputs, is_by_columns);
}

bool CanUnroll(const Kernel& kernel) { return IsShort(kernel, kMaxUnrolled) && !MovesWholeRows(kernel); }

bool ReducesRows(const Kernel& kernel) {
  return std::ranges::any_of(kernel.outputs, [](const Kernel::Output& output) {
    return output.combine && output.view.strides.back() == 0 && output.view.strides.end()[-2] != 0;
  });
}

// Whether each element of a row has an index of its own.
bool GathersElements(const Kernel& kernel) {
  const auto moves_along_rows = [](const Term& term) { return term.view.strides.back() != 0; };
  return Gathers(kernel) && std::ranges::none_of(kernel.terms, [&](const Term& term) {
           return term.is_load() && !term.operands.empty() && moves_along_rows(term);
         });
}

bool RunsAlongAnotherAxis(const Target& target, Kernel kernel) {
  // Gathered rows that fill no vector are taken lane by lane in any case, and then need no copy.
  if (Gathers(kernel)) return kernel.shape.end()[-2].typical() >= kMinGatheredRows;
  const Dim length = kernel.shape.back();
  MergeAxes(kernel);
  return kernel.shape.back() == length && VectorAxis(target, kernel) + 1 < kernel.shape.size();
}

bool HasFewComponents(const Kernel& kernel) {
  const Dim count = kernel.shape[0];
  if (kernel.shape.size() == 1 || !count.known() || count.value() > kMaxComponents || Scatters(kernel)) return false;
  int64_t outputs = 0;
  for (const Kernel::Output& output : kernel.outputs) outputs += output.view.strides[0] == 0 ? 1 : count.value();
  // Terms on either side of a branch or a call would wait on the stack.
  const auto interrupts = [](const Term& term) {
    return IsCall(term.operation.code) || term.operation.code == Opcode::kSin || term.operation.code == Opcode::kCos;
  };
  return outputs <= kMaxComponentOutputs && count.value() * CostOf(kernel.terms) <= kMaxComponentCost &&
         kernel.shape.back().typical() >= kMinComponentLength && std::ranges::none_of(kernel.terms, interrupts);
}

// Whether it hands a row on to other kernels or takes one from them, which is the same for all its components.
bool SharesRow(const Program& program, const Kernel& kernel) {
  const auto is_shared = [&](const View& view) {
    const Storage::Kind kind = program.storages[view.start.storage].kind;
    return view.strides[0] == 0 && view.strides.back() != 0 && kind != Storage::Kind::kArgument &&
           kind != Storage::Kind::kConstant;
  };
  return std::ranges::any_of(kernel.outputs, is_shared, &Kernel::Output::view) ||
         std::ranges::any_of(kernel.terms, [&](const Term& term) { return term.is_load() && is_shared(term.view); });
}

Kernel UnrolledAlong(const Kernel& kernel, size_t axis) {
  AxisMap slice = AxisMap::Over(kernel.shape);
  slice.axes.erase(slice.axes.begin() + static_cast<ptrdiff_t>(axis));
  std::vector<AxisMap> slices;
  for (int64_t index = 0; index < kernel.shape[axis].value(); ++index) {
    slice.origin[axis] = index;
    slices.push_back(slice);
  }
  return OnPieces(kernel, slices);
}

Kernel Unrolled(const Kernel& kernel) { return UnrolledAlong(kernel, kernel.shape.size() - 1); }

// The weights of components are often 1, -1 or equal to each other, which saves products once they are known. A known
// divisor of integers saves a division.
void InlineConstants(const Program& program, Kernel& kernel) {
  for (Term& term : kernel.terms) {
    const Address& start = term.view.start;
    if (!term.is_plain_load() || !start.indices.empty() || !start.offset.known()) continue;
    const Storage& storage = program.storages[start.storage];
    if (storage.kind == Storage::Kind::kConstant && ElementCount(Footprint(term.view, kernel.shape)) == 1)
      term = {ElementOf(storage.constant.array(), start.offset.value())};
  }
  SimplifyTerms(kernel);
}

// An output that combines each element with a place of its own becomes a plain one, which later kernels can join.
void CombineInTerms(Kernel& kernel) {
  for (Kernel::Output& output : kernel.outputs) {
    const auto storage_of = [](const Kernel::Output& each) { return each.view.start.storage; };
    if (!output.combine || !IsContiguous(output.view, kernel.shape) ||
        std::ranges::count(kernel.outputs, storage_of(output), storage_of) > 1) {
      continue;
    }
    const DType dtype = kernel.dtype_of(output);
    const int before = AddTerm(kernel.terms, {.operation = {Opcode::kLoad, dtype}, .view = output.view});
    output.term = AddTerm(kernel.terms, {{*std::exchange(output.combine, {}), dtype}, {before, output.term}});
  }
}

using Test = absl::FunctionRef<bool(const Kernel&)>;

// Replaces each kernel that `can_unroll` by what `unroll` makes of it, if it `gains` or reads just what such a kernel
// wrote, and so can only join that unrolled. Returns whether there was any.
bool UnrollWhere(Program& program, Test can_unroll, Test gains, absl::FunctionRef<Kernel(const Kernel&)> unroll) {
  std::map<StorageId, View> written;
  const auto follows = [&](const Term& term) {
    const auto found = written.find(term.view.start.storage);
    return term.is_load() && found != written.end() && found->second == term.view;
  };
  bool has_changed = false;
  ForEachWithin(program.body, [&](Statement& statement) {
    if (IsBarrier(statement)) written.clear();
    auto* kernel = statement.As<Kernel>();
    if (kernel == nullptr || !can_unroll(*kernel)) return;
    if (!gains(*kernel) && std::ranges::none_of(kernel->terms, follows)) return;
    for (const Kernel::Output& output : kernel->outputs) written[output.view.start.storage] = output.view;
    *kernel = unroll(*kernel);
    has_changed = true;
  });
  return has_changed;
}

}  // namespace

void UnrollShortAxes(Program& program) {
  const auto gains = [&](const Kernel& kernel) { return RunsAlongAnotherAxis(program.target, kernel); };
  UnrollWhere(program, CanUnroll, gains, [&](const Kernel& kernel) {
    Kernel unrolled = Unrolled(kernel);
    InlineConstants(program, unrolled);
    return unrolled;
  });
}

bool UnrollNeighbours(Program& program) {
  const auto can_unroll = [](Kernel kernel) {
    MergeAxes(kernel);
    return IsShort(kernel, kMaxNeighbours) && ReducesRows(kernel) &&
           kernel.shape.end()[-2].typical() >= kMinGatheredRows;
  };
  return UnrollWhere(program, can_unroll, GathersElements, [](Kernel kernel) {
    MergeAxes(kernel);
    Kernel unrolled = Unrolled(kernel);
    CombineInTerms(unrolled);
    return unrolled;
  });
}

bool UnrollComponents(Program& program) {
  const auto gains = [&](const Kernel& kernel) { return SharesRow(program, kernel); };
  int64_t total = 0;
  ForEachWithin(program.body, [&](Statement& statement) {
    const Kernel* kernel = statement.As<Kernel>();
    if (kernel && HasFewComponents(*kernel)) total += kernel->shape[0].value() * CostOf(kernel->terms);
  });
  if (total > kMaxTotalComponentCost) return false;
  return UnrollWhere(program, HasFewComponents, gains, [&](const Kernel& kernel) {
    Kernel unrolled = UnrolledAlong(kernel, 0);
    InlineConstants(program, unrolled);
    CombineInTerms(unrolled);
    return unrolled;
  });
}

}  // namespace loopgrad::internal::native
