#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/liveness.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/graph/abandonment.h"

namespace loopgrad::internal::native {
namespace {

// A kernel looks this many statements and kernels back for a partner, which keeps the pass linear.
constexpr size_t kMaxStatementsBack = 500;
constexpr int kMaxKernelsBack = 24;
// Estimates of where a joint loop would run out of registers, and of streams that the prefetcher can follow.
constexpr size_t kMaxTerms = 120;
constexpr size_t kMaxOutputs = 12;
// Kernels with no memory in common gain only a loop, and are joined only if they are short.
constexpr size_t kMaxUnrelatedTerms = 12;

// What some statements do, to tell whether another must stay after them.
class Effects {
 public:
  explicit Effects(Program& program) : program_(program) {}

  void Add(Statement& statement) {
    if (const auto* compute = statement.As<Compute>()) values_.insert(compute->value);
    if (const auto* draw = statement.As<Draw>()) values_.insert(draw->result);
    ForEachAccess(program_, statement,
                  [&](const Access& a) { (a.writes ? writes_ : reads_).insert(a.address.storage); });
  }

  bool Precedes(Statement& statement) const {
    // A write to a borrowed variable outlasts a failure.
    const auto is_borrowed = [&](StorageId id) { return program_.storages[id].kind == Storage::Kind::kBox; };
    bool precedes = statement.As<Check>() && std::ranges::any_of(writes_, is_borrowed);
    ForEachOperand(program_, statement, [&](ValueId value) { precedes |= values_.contains(value); });
    ForEachAccess(program_, statement, [&](const Access& a) {
      precedes |= writes_.contains(a.address.storage) || (a.writes && reads_.contains(a.address.storage));
    });
    return precedes;
  }

  bool SharesMemoryWith(Statement& statement) const {
    bool shares = false;
    ForEachAccess(program_, statement, [&](const Access& a) {
      shares |= writes_.contains(a.address.storage) || reads_.contains(a.address.storage);
    });
    return shares;
  }

 private:
  Program& program_;
  absl::flat_hash_set<ValueId> values_;
  StorageSet reads_;
  StorageSet writes_;
};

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

std::optional<Kernel> Joined(Kernel first, Kernel second) {
  if (first.shape != second.shape) Reshape(second, first.shape);
  if (first.shape != second.shape) Reshape(first, second.shape);
  if (first.shape != second.shape) return std::nullopt;
  if (!IsInStep(first, second) || !IsInStep(second, first)) return std::nullopt;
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
    const auto overwritten = std::ranges::find(first.outputs, output.view, &Kernel::Output::view);
    if (overwritten != first.outputs.end()) {
      output.defines |= overwritten->defines;
      first.outputs.erase(overwritten);
    }
    first.outputs.push_back(output);
  }
  if (first.terms.size() > kMaxTerms || first.outputs.size() > kMaxOutputs) return std::nullopt;
  PruneTerms(first);
  return first;
}

// Joins the kernels at `early` and `late`. The statements between go before the joint one, or after it if they
// depend on the early one. Returns its position.
std::optional<size_t> TryToJoin(Program& program, Block& block, size_t early, size_t late) {
  Effects first(program);
  first.Add(block[early]);
  const size_t terms = block[early].As<Kernel>()->terms.size() + block[late].As<Kernel>()->terms.size();
  if (terms > kMaxUnrelatedTerms && !first.SharesMemoryWith(block[late])) return std::nullopt;
  Effects followers(program);
  std::vector<bool> follows;
  for (size_t i = early + 1; i < late; ++i) {
    follows.push_back(first.Precedes(block[i]) || followers.Precedes(block[i]));
    if (!follows.back()) continue;
    if (block[i].As<Check>()) return std::nullopt;  // It may guard whatever comes after it.
    followers.Add(block[i]);
  }
  if (followers.Precedes(block[late])) return std::nullopt;
  std::optional<Kernel> joint = Joined(*block[early].As<Kernel>(), *block[late].As<Kernel>());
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
  block[next].held = *std::move(joint);
  std::ranges::move(after, block.begin() + static_cast<ptrdiff_t>(next) + 1);
  block.erase(block.begin() + static_cast<ptrdiff_t>(late));
  return next;
}

std::optional<size_t> JoinWithEarlier(Program& program, Block& block, size_t late) {
  const Dim size = ElementCount(block[late].As<Kernel>()->shape);
  int kernels = 0;
  for (size_t early = late; early-- > 0 && late - early <= kMaxStatementsBack && kernels < kMaxKernelsBack;) {
    const Statement& statement = block[early];
    if (statement.As<Loop>() || statement.As<Switch>() || statement.As<Parallel>() || statement.As<HostCall>()) break;
    if (!statement.As<Kernel>() || ElementCount(statement.As<Kernel>()->shape) != size) continue;
    ++kernels;
    if (const std::optional<size_t> joint = TryToJoin(program, block, early, late)) return joint;
  }
  return std::nullopt;
}

void FuseIn(Program& program, Block& block) {
  Block fused;
  for (Statement& statement : block) {
    ForEachBlock(statement, [&](Block& inner) { FuseIn(program, inner); });
    fused.push_back(std::move(statement));
    if (!fused.back().As<Kernel>() || !CheckNotAbandoned().ok()) continue;
    std::optional<size_t> position = fused.size() - 1;
    while (position) position = JoinWithEarlier(program, fused, *position);
  }
  block = std::move(fused);
}

}  // namespace

void FuseKernels(Program& program) { FuseIn(program, program.body); }

}  // namespace loopgrad::internal::native
