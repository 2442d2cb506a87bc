// A value counts as uniform if it is the same in the lanes that are active where it is made. So the counter of a loop
// stays a scalar though the lanes leave one by one, and only the loop's result varies.

#include <algorithm>

#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

using enum Variation;

Variation Join(Variation a, Variation b) { return a == b ? a : kVarying; }

class Analysis {
 public:
  explicit Analysis(const Program& program)
      : program_(program), variations_(program.values.size(), kUniform), is_forced_(program.values.size()) {}

  std::vector<Variation> Run() && {
    do {
      has_changed_ = false;
      Visit(program_.body);
    } while (has_changed_);
    return std::move(variations_);
  }

 private:
  bool AreUniform(absl::Span<const ValueId> values) const {
    return std::ranges::all_of(values, [&](ValueId value) { return variations_[value] == kUniform; });
  }

  Variation Of(const Instruction& instruction) const {
    const Opcode code = instruction.operation.code;
    if (code == Opcode::kLane) return kConsecutive;
    if (code == Opcode::kLoad) {
      const bool is_private = program_.storages[instruction.address.storage].is_private();
      return is_private || !AreUniform(instruction.address.indices) ? kVarying : kUniform;
    }
    if (code == Opcode::kAcross || AreUniform(instruction.operands)) return kUniform;
    if (!IsInteger(instruction.operation.dtype)) return kVarying;
    const Variation first = variations_[instruction.operands.front()];
    const Variation last = variations_[instruction.operands.back()];
    if (code == Opcode::kCast || ((code == Opcode::kAdd || code == Opcode::kSub) && last == kUniform)) return first;
    return code == Opcode::kAdd && first == kUniform ? last : kVarying;
  }

  void Visit(const Block& block) {
    for (const Statement& statement : block) {
      if (const auto* compute = statement.As<Compute>())
        variations_[compute->value] = Of(program_.values[compute->value]);
      if (const auto* loop = statement.As<Loop>()) Visit(*loop);
      if (const auto* choice = statement.As<Switch>()) Visit(*choice);
    }
  }

  // A variable is taken to stay as it starts, until a trip shows otherwise.
  void Visit(const Loop& loop) {
    const bool starts_apart = loop.trips != kNone && variations_[loop.trips] != kUniform;
    for (size_t i = 0; i < loop.variables.size(); ++i) {
      const ValueId variable = loop.variables[i];
      variations_[variable] = starts_apart || is_forced_[variable] ? kVarying : variations_[loop.initial[i]];
    }
    Visit(loop.condition);
    Visit(loop.body);
    const bool ends_apart = variations_[loop.keep_going] != kUniform;
    for (size_t i = 0; i < loop.variables.size(); ++i) {
      const Variation own = variations_[loop.variables[i]];
      if (Join(own, variations_[loop.next[i]]) != own) {
        is_forced_[loop.variables[i]] = true;
        has_changed_ = true;
      }
      variations_[loop.results[i]] = ends_apart && program_.use_counts[loop.results[i]] > 0 ? kVarying : own;
    }
  }

  void Visit(const Switch& choice) {
    for (const Switch::Branch& branch : choice.branches) Visit(branch.block);
    for (size_t i = 0; i < choice.results.size(); ++i) {
      const ValueId first = choice.branches[0].results[i];
      Variation joint = variations_[first];
      for (const Switch::Branch& branch : choice.branches) {
        const bool is_chosen_by_lane = variations_[choice.selector] != kUniform && branch.results[i] != first;
        joint = is_chosen_by_lane ? kVarying : Join(joint, variations_[branch.results[i]]);
      }
      variations_[choice.results[i]] = joint;
    }
  }

  const Program& program_;
  std::vector<Variation> variations_;
  std::vector<bool> is_forced_;  // The loop variables that vary, however they start.
  bool has_changed_ = false;
};

}  // namespace

void FindVariations(Program& program) {
  program.use_counts.resize(program.values.size());
  ForEachWithin(program.body, [&](Statement& statement) {
    ForEachOperand(program, statement, [&](ValueId value) { ++program.use_counts[value]; });
  });
  program.variations = Analysis(program).Run();
}

}  // namespace loopgrad::internal::native
