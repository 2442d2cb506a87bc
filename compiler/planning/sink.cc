#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

class Sinker {
 public:
  explicit Sinker(Program& program) : program_(program) {}

  void Run(Block& block) && {
    std::vector<ValueId> held_back;
    for (Statement& statement : block) {
      ForEachBlock(statement, [&](Block& inner) { Sinker(program_).Run(inner); });
      if (const auto* compute = statement.As<Compute>(); compute && HoldBack(compute->value)) {
        held_back.push_back(compute->value);
        continue;
      }
      ForEachWithin(statement, [&](Statement& inner) {
        ForEachOperand(program_, inner, [&](ValueId value) { Release(value); });
        ForEachAccess(program_, inner, [&](const Access& access) {
          if (!access.writes) return;
          for (ValueId load : std::exchange(loads_[access.address.storage], {})) Release(load);
        });
      });
      result_.push_back(std::move(statement));
    }
    for (ValueId value : held_back) Release(value);
    block = std::move(result_);
  }

 private:
  bool HoldBack(ValueId value) {
    const Instruction& instruction = program_.values[value];
    const Opcode code = instruction.operation.code;
    if (IsArithmetic(code)) return false;
    if (code == Opcode::kLoad) {
      // The host may move from a box without writing it.
      if (program_.storages[instruction.address.storage].kind == Storage::Kind::kBox) return false;
      loads_[instruction.address.storage].push_back(value);
    }
    waiting_.insert(value);
    return true;
  }

  void Release(ValueId value) {
    if (waiting_.erase(value) == 0) return;
    Statement statement{Compute{value}};
    ForEachOperand(program_, statement, [&](ValueId operand) { Release(operand); });
    result_.push_back(std::move(statement));
  }

  Program& program_;
  Block result_;
  absl::flat_hash_set<ValueId> waiting_;
  absl::flat_hash_map<StorageId, std::vector<ValueId>> loads_;
};

}  // namespace

void SinkLoads(Program& program) { Sinker(program).Run(program.body); }

}  // namespace loopgrad::internal::native
