#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/effects.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/graph/abandonment.h"

namespace loopgrad::internal::native {
namespace {

// A kernel looks this many statements and kernels back for a partner, which keeps the pass linear.
constexpr size_t kMaxStatementsBack = 500;
constexpr int kMaxKernelsBack = 24;
// Kernels with no memory in common gain only a loop, and are joined only if they are short.
constexpr size_t kMaxUnrelatedTerms = 12;

// Whether one step of a joint loop can do both what `writer` writes and all that `other` does with that memory.
bool IsInStep(const Kernel& writer, const Kernel& other) {
  for (const Kernel::Output& output : writer.outputs) {
    if (output.scatter != kNone) return false;
    const auto fits = [&](const View& view, bool is_plain) {
      return view.start.storage != output.view.start.storage ||
             (is_plain && !output.combine && (view == output.view || AreDisjoint(view, output.view, writer.shape)));
    };
    for (const Term& term : other.terms) {
      if (term.operation.code == Opcode::kLoad && !fits(term.view, term.is_plain_load())) return false;
    }
    for (const Kernel::Output& write : other.outputs) {
      if (!fits(write.view, !write.combine)) return false;
    }
  }
  return true;
}

// Whether `kernel` only adds to scattered places, none of which `other` reads. Two such loops each wait for their own
// last sums, and so gain by taking turns.
bool OnlyScattersSums(const Kernel& kernel, const Kernel& other) {
  return std::ranges::all_of(kernel.outputs, [&](const Kernel::Output& output) {
    const auto reads_it = [&](const Term& term) { return term.view.start.storage == output.view.start.storage; };
    return output.scatter != kNone && output.combine == Opcode::kAdd && std::ranges::none_of(other.terms, reads_it);
  });
}

// By itself, a cheap sum down the columns stays in registers. Beside one along the rows it goes through memory, and a
// short row has too little else to do while it waits for that.
bool WouldSumBothWays(const Kernel& first, const Kernel& second) {
  constexpr int64_t kMaxRowBytes = 384;
  constexpr int kMaxCost = 16;
  if (first.shape.size() != 2 || CostOf(first.terms) + CostOf(second.terms) > kMaxCost) return false;
  const auto sums_along = [&](const Kernel& kernel, int axis) {
    return std::ranges::any_of(kernel.outputs, [&](const Kernel::Output& output) {
      const auto row_bytes = kernel.shape[1].typical() * static_cast<int64_t>(SizeOf(kernel.dtype_of(output)));
      return output.combine && output.view.strides[axis] == 0 && output.view.strides[1 - axis] != 0 &&
             row_bytes <= kMaxRowBytes;
    });
  };
  return (sums_along(first, 0) && sums_along(second, 1)) || (sums_along(first, 1) && sums_along(second, 0));
}

std::optional<Kernel> Joined(Kernel first, Kernel second) {
  if (!GiveOneShape(first, second) || WouldSumBothWays(first, second)) return std::nullopt;
  const bool are_scatters = OnlyScattersSums(first, second) && OnlyScattersSums(second, first);
  if (!are_scatters && !(IsInStep(first, second) && IsInStep(second, first))) return std::nullopt;
  // Where each term of the second lands in the first. A load of what the first stores becomes the stored term.
  std::vector<int> indices;
  for (Term& term : second.terms) {
    const auto written = std::ranges::find(first.outputs, term.view, &Kernel::Output::view);
    for (int& operand : term.operands) operand = indices[operand];
    indices.push_back(term.is_plain_load() && written != first.outputs.end() ? written->term
                                                                             : AddTerm(first.terms, term));
  }
  for (Kernel::Output& output : second.outputs) {
    output.term = indices[output.term];
    if (output.scatter != kNone) output.scatter = indices[output.scatter];
    const auto overwritten = std::ranges::find(first.outputs, output.view, &Kernel::Output::view);
    if (overwritten != first.outputs.end() && !are_scatters) {
      output.defines |= overwritten->defines;
      first.outputs.erase(overwritten);
    }
    first.outputs.push_back(output);
  }
  return first;
}

class Fuser {
 public:
  Fuser(Program& program, FusionLimits limits) : program_(program), limits_(limits), reads_(program.storages.size()) {
    ForEachWithin(program.body, [&](Statement& statement) { CountReads(statement, 1); });
  }

  void FuseIn(Block& block) {
    Block fused;
    for (Statement& statement : block) {
      ForEachBlock(statement, [&](Block& inner) { FuseIn(inner); });
      fused.push_back(std::move(statement));
      if (!fused.back().As<Kernel>() || !CheckNotAbandoned().ok()) continue;
      std::optional<size_t> position = fused.size() - 1;
      while (position) position = JoinWithEarlier(fused, *position);
    }
    block = std::move(fused);
  }

 private:
  void CountReads(Statement& statement, int each) {
    ForEachAccess(program_, statement, [&](const Access& a) { reads_[a.address.storage] += a.reads ? each : 0; });
  }

  // The two as one, if that is not too large once it no longer stores what only the second read.
  std::optional<Statement> InPlaceOf(Statement& first, Statement& second) {
    std::optional<Kernel> joined = Joined(*first.As<Kernel>(), *second.As<Kernel>());
    if (!joined) return std::nullopt;
    Statement joint{*std::move(joined)};
    const auto count_joint = [&](int sign) {
      CountReads(joint, sign);
      CountReads(first, -sign);
      CountReads(second, -sign);
    };
    count_joint(1);
    Kernel& kernel = *joint.As<Kernel>();
    std::erase_if(kernel.outputs, [&](const Kernel::Output& output) {
      const StorageId id = output.view.start.storage;
      return program_.storages[id].kind == Storage::Kind::kBuffer && reads_[id] == 0;
    });
    if (kernel.terms.size() > limits_.terms || kernel.outputs.size() > limits_.outputs) {
      count_joint(-1);
      return std::nullopt;
    }
    SimplifyTerms(kernel);
    return joint;
  }

  // Joins the kernels at `early` and `late`. The statements between go before the joint one, or after it if they
  // depend on the early one. Returns its position.
  std::optional<size_t> TryToJoin(Block& block, size_t early, size_t late) {
    Effects first(program_);
    first.Add(block[early]);
    const size_t terms = block[early].As<Kernel>()->terms.size() + block[late].As<Kernel>()->terms.size();
    if (terms > kMaxUnrelatedTerms && !first.SharesMemoryWith(block[late])) return std::nullopt;
    Effects followers(program_);
    std::vector<bool> follows;
    for (size_t i = early + 1; i < late; ++i) {
      follows.push_back(first.Precedes(block[i]) || followers.Precedes(block[i]));
      if (!follows.back()) continue;
      if (block[i].As<Check>()) return std::nullopt;  // It may guard whatever comes after it.
      followers.Add(block[i]);
    }
    if (followers.Precedes(block[late])) return std::nullopt;
    std::optional<Statement> joint = InPlaceOf(block[early], block[late]);
    if (!joint) return std::nullopt;

    Block after;
    size_t next = early;
    for (size_t i = early + 1; i < late; ++i) {
      if (follows[i - early - 1]) {
        after.push_back(std::move(block[i]));
      } else {
        block[next++] = std::move(block[i]);
      }
    }
    block[next] = *std::move(joint);
    std::ranges::move(after, block.begin() + static_cast<ptrdiff_t>(next) + 1);
    block.erase(block.begin() + static_cast<ptrdiff_t>(late));
    return next;
  }

  std::optional<size_t> JoinWithEarlier(Block& block, size_t late) {
    const Dim size = ElementCount(block[late].As<Kernel>()->shape);
    int kernels = 0;
    for (size_t early = late; early-- > 0 && late - early <= kMaxStatementsBack && kernels < kMaxKernelsBack;) {
      const Statement& statement = block[early];
      if (HidesEffects(statement)) break;
      if (!statement.As<Kernel>() || ElementCount(statement.As<Kernel>()->shape) != size) continue;
      ++kernels;
      if (const std::optional<size_t> joint = TryToJoin(block, early, late)) return joint;
    }
    return std::nullopt;
  }

  Program& program_;
  FusionLimits limits_;
  std::vector<int> reads_;  // Of each storage, in the whole program.
};

}  // namespace

void FuseKernels(Program& program, FusionLimits limits) { Fuser(program, limits).FuseIn(program.body); }

}  // namespace loopgrad::internal::native
