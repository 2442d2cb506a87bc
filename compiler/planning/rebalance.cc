// Lowering stores a tensor wherever it has several users, and fusion then joins what it can. Between the kernels that
// remain apart, other values may be cheaper to hand over:
//
//   a = ...; b = ...; c = ...              a = ...; s = b * x + c
//   y = b * x + c + roll(a)        ==>     y = s + roll(a)

#include <algorithm>
#include <optional>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/effects.h"
#include "loopgrad/compiler/planning/handover.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/graph/abandonment.h"

namespace loopgrad::internal::native {
namespace {

using Output = Kernel::Output;

// These keep the pass linear.
constexpr size_t kMaxStatementsBack = 500;
constexpr int kMaxPairs = 8;
constexpr size_t kMaxTerms = 400;

bool IsPlain(const Output& output) { return !output.combine && output.scatter == kNone; }

bool IsInto(const Output& output, StorageId storage) { return output.view.start.storage == storage; }

// Two kernels of one shape, which have only statements with the effects `between` between them. A term is *early* in
// the first and *late* in the second. Wherever a load goes, it must find in memory what it found before.
class Pair {
 public:
  Pair(Program& program, const std::vector<int>& accesses, Kernel first, Kernel second, const Effects& between)
      : program_(program),
        accesses_(accesses),
        first_(std::move(first)),
        second_(std::move(second)),
        between_(between),
        joint_{.shape = first_.shape} {
    for (const Term& term : first_.terms) Add(term, {.may_be_late = MayBeLate(term)});
    for (const Term& term : second_.terms) of_second_.push_back(AddFromSecond(term));
  }

  // The two anew. The temporaries between them are new buffers.
  std::pair<Kernel, Kernel> Rebalanced(bool moves_outputs) const {
    Handover joint = joint_;
    Kernel early{.shape = joint.shape, .terms = joint.terms};
    Kernel late = early;
    for (const Output& output : first_.outputs) {
      if (!IsTemporary(output.view.start.storage)) early.outputs.push_back(output);
    }
    const size_t kept = early.outputs.size();
    for (Output output : second_.outputs) {
      const bool moves = moves_outputs && CanMove(output.view.start.storage);
      output.term = of_second_[output.term];
      (moves ? early : late).outputs.push_back(output);
    }
    for (size_t k = kept; k < early.outputs.size(); ++k) ForbidLateLoads(joint, early.outputs[k].view.start.storage);
    for (const Output& output : early.outputs) {
      joint.roles[output.term].is_early = true;
      joint.roles[output.term].is_stored |= StaysReadable(output, late);
    }
    for (size_t i = joint.terms.size(); i-- > 0;) {
      for (int operand : joint.terms[i].operands) joint.roles[operand].is_early |= joint.roles[i].is_early;
    }
    for (const Output& output : late.outputs) joint.needed.push_back(output.term);
    HandOver(ChooseLateTerms(joint), early, late);
    return {std::move(early), std::move(late)};
  }

 private:
  int Add(Term term, Handover::Role role) {
    joint_.terms.push_back(std::move(term));
    joint_.roles.push_back(role);
    return static_cast<int>(joint_.terms.size()) - 1;
  }

  int AddFromSecond(Term term) {
    if (const Output* source = SourceOf(term)) {
      joint_.roles[source->term].is_handed = true;
      return source->term;
    }
    bool may_be_early = MayBeEarly(term);
    for (int& operand : term.operands) {
      operand = of_second_[operand];
      may_be_early = may_be_early && joint_.roles[operand].may_be_early;
    }
    // An equal load is the same value only if the memory is unchanged.
    const auto same = std::ranges::find(joint_.terms, term);
    if (same != joint_.terms.end() && !(term.is_load() && IsWrittenBeforeSecond(term.view.start.storage))) {
      joint_.roles[same - joint_.terms.begin()].may_be_late = true;
      return static_cast<int>(same - joint_.terms.begin());
    }
    return Add(term, {.may_be_early = may_be_early});
  }

  // The output of the first kernel whose elements a load of the second reads in step; null if there is none.
  const Output* SourceOf(const Term& load) const {
    if (!load.is_plain_load() || between_.Writes(load.view.start.storage)) return nullptr;
    const auto found = std::ranges::find(first_.outputs, load.view, &Output::view);
    return found != first_.outputs.end() && IsPlain(*found) ? &*found : nullptr;
  }

  bool IsWrittenBeforeSecond(StorageId id) const {
    return between_.Writes(id) || std::ranges::any_of(first_.outputs, [&](const Output& o) { return IsInto(o, id); });
  }

  // Whether the kernel reads each element of `view` before it writes there.
  static bool ReadsFirst(const Kernel& kernel, const View& view) {
    return std::ranges::all_of(kernel.outputs, [&](const Output& output) {
      if (!IsInto(output, view.start.storage)) return true;
      return IsPlain(output) && view.bounds.empty() &&
             (view == output.view || AreDisjoint(view, output.view, kernel.shape));
    });
  }

  bool StaysReadable(const Output& output, const Kernel& late) const {
    return IsPlain(output) && !between_.Writes(output.view.start.storage) && ReadsFirst(late, output.view);
  }

  // Of a term of the first kernel. Only cheap ones move, as the cut cannot see that both kernels may then have them.
  bool MayBeLate(const Term& term) const {
    if (!term.is_load()) return CostOf(term.operation.code) <= 1;
    return term.operands.empty() && !IsWrittenBeforeSecond(term.view.start.storage) && ReadsFirst(second_, term.view);
  }

  // Of a term of the second, apart from its operands. A check may be what keeps a load within its memory.
  bool MayBeEarly(const Term& term) const {
    const auto is_new = [&](ValueId value) { return between_.Defines(value); };
    if (term.operation.code == Opcode::kScalar) return !is_new(static_cast<ValueId>(term.operation.immediate));
    if (!term.is_load()) return CostOf(term.operation.code) <= 1;
    return term.operands.empty() && !IsWrittenBeforeSecond(term.view.start.storage) && !between_.has_check() &&
           std::ranges::none_of(term.view.start.indices, is_new);
  }

  // Whether nothing touches a buffer but that the first kernel writes it and the second reads that in step.
  bool IsTemporary(StorageId id) const {
    const auto writes = std::ranges::count_if(first_.outputs, [&](const Output& o) { return IsInto(o, id); });
    const auto reads = std::ranges::count_if(
        second_.terms, [&](const Term& term) { return term.view.start.storage == id && SourceOf(term) != nullptr; });
    return program_.storages[id].kind == Storage::Kind::kBuffer && writes + reads == accesses_[id];
  }

  // Whether the first kernel can make all of the second's writes to a storage. It must then make all loads of it too.
  bool CanMove(StorageId id) const {
    const Storage::Kind kind = program_.storages[id].kind;
    if (kind != Storage::Kind::kBuffer && kind != Storage::Kind::kResult) return false;
    if (between_.Reads(id) || IsWrittenBeforeSecond(id)) return false;
    for (size_t i = 0; i < joint_.terms.size(); ++i) {
      const Term& term = joint_.terms[i];
      if (term.view.start.storage != id) continue;
      if (!joint_.roles[i].may_be_early || !term.is_plain_load() || !ReadsFirst(second_, term.view)) return false;
    }
    return std::ranges::all_of(second_.outputs, [&](const Output& output) {
      return !IsInto(output, id) || (IsPlain(output) && output.view.start.indices.empty() &&
                                     joint_.roles[of_second_[output.term]].may_be_early);
    });
  }

  static void ForbidLateLoads(Handover& joint, StorageId id) {
    for (size_t i = 0; i < joint.terms.size(); ++i) {
      if (joint.terms[i].view.start.storage == id) joint.roles[i].may_be_late = false;
    }
  }

  // Lets `late` load what it needs and does not compute.
  void HandOver(const std::vector<bool>& is_late, Kernel& early, Kernel& late) const {
    std::vector<bool> is_needed(is_late.size());
    for (const Output& output : late.outputs) is_needed[output.term] = true;
    for (int i = static_cast<int>(is_late.size()); i-- > 0;) {
      if (!is_needed[i]) continue;
      if (!is_late[i]) late.terms[i] = {{Opcode::kLoad, late.terms[i].operation.dtype}, {}, StoredView(i, early, late)};
      for (int operand : late.terms[i].operands) is_needed[operand] = true;
    }
    SimplifyTerms(early);
    SimplifyTerms(late);
  }

  View StoredView(int term, Kernel& early, const Kernel& late) const {
    for (const Output& output : early.outputs) {
      if (output.term == term && StaysReadable(output, late)) return output.view;
    }
    const Storage buffer{Storage::Kind::kBuffer, early.terms[term].operation.dtype, ElementCount(early.shape)};
    early.outputs.push_back({term, DenseView({program_.AddStorage(buffer)}, early.shape), /*defines=*/true});
    return early.outputs.back().view;
  }

  Program& program_;
  const std::vector<int>& accesses_;
  Kernel first_;
  Kernel second_;
  const Effects& between_;
  Handover joint_;              // It begins with the terms of the first kernel.
  std::vector<int> of_second_;  // Where each term of the second is in it.
};

class Rebalancer {
 public:
  explicit Rebalancer(Program& program) : program_(program), accesses_(CountAccesses(program)) {}

  // From the back, as a tensor can be computed anew by its first reader once the later ones no longer want it.
  void Run(Block& block) {
    for (size_t late = block.size(); late-- > 0 && CheckNotAbandoned().ok();) {
      ForEachBlock(block[late], [&](Block& inner) { Run(inner); });
      if (block[late].As<Kernel>()) RebalanceWithEarlier(block, late);
    }
    std::erase_if(block, [](const Statement& s) { return s.As<Kernel>() && s.As<Kernel>()->outputs.empty(); });
  }

 private:
  static bool Feeds(const Kernel& first, const Kernel& second) {
    return std::ranges::any_of(first.outputs, [&](const Output& output) {
      return IsPlain(output) && std::ranges::any_of(second.terms, [&](const Term& term) {
               return term.is_load() && term.view.start == output.view.start;
             });
    });
  }

  void RebalanceWithEarlier(Block& block, size_t late) {
    Effects between(program_);
    int pairs = 0;
    for (size_t early = late; early-- > 0 && late - early <= kMaxStatementsBack && pairs < kMaxPairs;) {
      if (HidesEffects(block[early])) break;
      if (block[early].As<Kernel>() && Feeds(*block[early].As<Kernel>(), *block[late].As<Kernel>())) {
        Rebalance(block[early], block[late], between);
        ++pairs;
      }
      between.Add(block[early]);
    }
  }

  void Rebalance(Statement& early, Statement& late, const Effects& between) {
    Kernel first = *early.As<Kernel>();
    Kernel second = *late.As<Kernel>();
    if (!GiveOneShape(first, second) || Scatters(first) || Scatters(second) ||
        first.terms.size() + second.terms.size() > kMaxTerms) {
      return;
    }
    int64_t least = CostWithMemory(first) + CostWithMemory(second);
    const Pair pair(program_, accesses_, std::move(first), std::move(second), between);
    std::optional<std::pair<Kernel, Kernel>> best;
    for (const bool moves_outputs : {false, true}) {
      std::pair<Kernel, Kernel> tried = pair.Rebalanced(moves_outputs);
      const int64_t cost = CostWithMemory(tried.first) + CostWithMemory(tried.second);
      if (cost >= least) continue;
      least = cost;
      best = std::move(tried);
    }
    accesses_.resize(program_.storages.size());
    if (!best) return;
    Replace(early, std::move(best->first));
    Replace(late, std::move(best->second));
  }

  void Replace(Statement& statement, Kernel kernel) {
    ForEachAccess(program_, statement, [&](const Access& access) { --accesses_[access.address.storage]; });
    statement.held = std::move(kernel);
    ForEachAccess(program_, statement, [&](const Access& access) { ++accesses_[access.address.storage]; });
  }

  Program& program_;
  std::vector<int> accesses_;
};

}  // namespace

void RebalanceKernels(Program& program) { Rebalancer(program).Run(program.body); }

}  // namespace loopgrad::internal::native
