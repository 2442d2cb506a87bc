// LLVM keeps on the stack whatever does not fit in registers, and takes more than linear time over a function. So a
// long block becomes a row of routines, and the values that pass between them go through the frame:
//
//   a = ...                      routine { a = ...; store cell = a; ... }
//   ... thousands more ...       routine { ... }
//   b = add a, 1                 routine { a' = load cell; b = add a', 1 }

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/compiler/ir/accesses.h"
#include "loopgrad/compiler/planning/plan.h"

namespace loopgrad::internal::native {
namespace {

// A weight is about a number of values, each of which may take a vector's room on the stack. The limit is held to a
// stack of 128 KiB by tests/compiler/long_programs_test.cc.
constexpr int64_t kMaxRoutineWeight = 3000;
constexpr int64_t kLoopNestWeight = 20;
// The results of a loop or a switch are all live at once, and may take room on both sides of it.
constexpr int64_t kJoinWeight = 2;
// The time to compile a function grows fastest with the number of its loops.
constexpr int64_t kLoopWeight = 100;
// A program with more kernels and products than this most likely repeats them, as an unrolled network does.
constexpr int kMaxInlinedLoopNests = 100;
// Allocating registers takes time that grows with the square of a function's live values. So a loop keeps no more
// variables than this in them, and a kernel whose body has more instructions than that is a function of its own.
constexpr int kMaxLoopResults = 256;
constexpr int kMaxInlinedCost = 200;

void ShareLoopNests(Program& program) {
  std::vector<bool*> is_called;
  ForEachWithin(program.body, [&](Statement& statement) {
    if (auto* kernel = statement.As<Kernel>()) {
      kernel->is_called = CostOf(kernel->terms) > kMaxInlinedCost;
      is_called.push_back(&kernel->is_called);
    }
    if (auto* product = statement.As<Product>()) is_called.push_back(&product->is_called);
  });
  for (bool* flag : is_called) *flag |= is_called.size() > kMaxInlinedLoopNests;
}

// The values that a statement makes for those after it.
absl::Span<const ValueId> ResultsOf(const Statement& statement) {
  if (const auto* compute = statement.As<Compute>()) return {&compute->value, 1};
  if (const auto* draw = statement.As<Draw>()) return {&draw->result, 1};
  if (const auto* loop = statement.As<Loop>()) return loop->results;
  if (const auto* choice = statement.As<Switch>()) return choice->results;
  return {};
}

template <typename StatementOrBlock>
int64_t WeightOf(StatementOrBlock& code) {
  int64_t weight = 0;
  ForEachWithin(code, [&](const Statement& statement) {
    weight += statement.As<Compute>() ? 1 : 1 + kJoinWeight * std::ssize(ResultsOf(statement));
    if (statement.As<Kernel>() || statement.As<Tiles>() || statement.As<Product>()) weight += kLoopNestWeight;
    if (statement.As<Loop>()) weight += ResultsOf(statement).size() > kMaxLoopResults ? kMaxRoutineWeight : kLoopWeight;
  });
  return weight;
}

// A buffer for one value.
Address NewCell(Program& program, ValueId value) {
  const Instruction& instruction = program.values[value];
  return {program.AddStorage({Storage::Kind::kBuffer, instruction.operation.dtype, instruction.lanes})};
}

Instruction LoadOf(const Program& program, ValueId value, const Address& cell) {
  const Instruction& instruction = program.values[value];
  return {.operation = {Opcode::kLoad, instruction.operation.dtype}, .lanes = instruction.lanes, .address = cell};
}

// Where values are kept for the routines that use them.
using Cells = absl::flat_hash_map<ValueId, Address>;

// A trip writes the next values while it still reads the present ones. So each has two cells, and the loop's head
// copies all of one dtype at once.
void MoveVariablesToCells(Program& program, Loop& loop, Cells& cells, Block& before) {
  struct Buffers {
    StorageId present;
    StorageId next;
  };
  std::map<DType, Buffers> buffers;
  for (size_t i = 0; i < loop.variables.size(); ++i) {
    const Instruction& variable = program.values[loop.variables[i]];
    const Storage empty{Storage::Kind::kBuffer, variable.operation.dtype};
    if (!buffers.contains(empty.dtype)) buffers[empty.dtype] = {program.AddStorage(empty), program.AddStorage(empty)};
    const auto [present, next] = buffers[empty.dtype];
    const Dim offset = program.storages[next].size;
    program.storages[present].size = program.storages[next].size = offset + variable.lanes;
    before.push_back({Store{{next, offset}, loop.initial[i]}});
    loop.body.push_back({Store{{next, offset}, loop.next[i]}});
    for (const ValueId value : {loop.variables[i], loop.results[i]}) cells[value] = {present, offset};
  }
  for (const auto& [dtype, pair] : buffers)
    loop.condition.insert(loop.condition.begin(), {CopyKernel(program, {pair.next}, {pair.present})});
  loop.initial = loop.variables = loop.next = loop.results = {};
}

void MoveResultsToCells(Program& program, Switch& choice, Cells& cells) {
  for (size_t i = 0; i < choice.results.size(); ++i) {
    const Address cell = cells[choice.results[i]] = NewCell(program, choice.results[i]);
    for (Switch::Branch& branch : choice.branches) branch.block.push_back({Store{cell, branch.results[i]}});
  }
  choice.results.clear();
  for (Switch::Branch& branch : choice.branches) branch.results.clear();
}

// Refills one block with routines. Between them stay only the loops and switches that are too heavy for one.
class Cutter {
 public:
  static void Cut(Program& program, Block& block, Cells& cells) {
    Cutter(program, block, cells).Add(std::exchange(block, {}));
  }

 private:
  Cutter(Program& program, Block& block, Cells& cells) : program_(program), block_(block), cells_(cells) {}

  void Add(Block statements) {
    for (Statement& statement : statements) Add(std::move(statement));
  }

  void Add(Statement statement) {
    const int64_t weight = WeightOf(statement);
    if (weight > kMaxRoutineWeight) {
      return statement.As<Loop>() ? AddHeavy(std::move(*statement.As<Loop>()))
                                  : AddHeavy(std::move(*statement.As<Switch>()));
    }
    if (block_.empty() || !block_.back().As<Routine>() || weight > room_) {
      block_.push_back({Routine{}});
      room_ = kMaxRoutineWeight;
    }
    room_ -= weight;
    block_.back().As<Routine>()->body.push_back(std::move(statement));
  }

  void AddHeavy(Loop loop) {
    Block before;
    MoveVariablesToCells(program_, loop, cells_, before);
    Add(std::move(before));
    Cutter condition(program_, loop.condition, cells_);
    condition.Add(std::exchange(loop.condition, {}));
    loop.keep_going = condition.Export(loop.keep_going);
    Cut(program_, loop.body, cells_);
    block_.push_back({std::move(loop)});
  }

  void AddHeavy(Switch choice) {
    MoveResultsToCells(program_, choice, cells_);
    choice.selector = Export(choice.selector);
    for (Switch::Branch& branch : choice.branches) Cut(program_, branch.block, cells_);
    block_.push_back({std::move(choice)});
  }

  // A copy of `value` outside the routines.
  ValueId Export(ValueId value) {
    const Address cell = NewCell(program_, value);
    Add(Statement{Store{cell, value}});
    const ValueId copy = program_.AddValue(LoadOf(program_, value, cell));
    block_.push_back({Compute{copy}});
    return copy;
  }

  Program& program_;
  Block& block_;
  Cells& cells_;
  int64_t room_ = 0;  // In the last routine.
};

// Has each routine load the values that it takes from earlier ones, and those store them.
class Linker {
 public:
  // The storages from `first_cell` on are cells. `cells` has those of the values that no routine makes.
  Linker(Program& program, StorageId first_cell, Cells cells)
      : program_(program), first_cell_(first_cell), makers_(program.values.size()), cells_(std::move(cells)) {}

  void Run() && {
    std::vector<Routine*> routines;
    ForEachWithin(program_.body, [&](Statement& statement) {
      if (auto* routine = statement.As<Routine>()) routines.push_back(routine);
    });
    for (Routine* routine : routines) AddLoads(*routine);
    program_.values.insert(program_.values.end(), loads_.begin(), loads_.end());
    for (Routine* routine : routines) AddStores(*routine);
  }

 private:
  void AddLoads(Routine& routine) {
    absl::flat_hash_map<ValueId, ValueId> copies;
    const auto import = [&](ValueId& value) {
      if (makers_[value] == &routine || (makers_[value] == nullptr && !cells_.contains(value))) return;
      const auto [copy, is_new] = copies.try_emplace(value, program_.values.size() + loads_.size());
      if (is_new) {
        if (!cells_.contains(value)) cells_[value] = NewCell(program_, value);
        loads_.push_back(LoadOf(program_, value, cells_[value]));
        routine.body.push_back({Compute{copy->second}});
      }
      value = copy->second;
    };
    for (Statement& statement : std::exchange(routine.body, {})) {
      ForEachWithin(statement, [&](Statement& inner) { ForEachOperand(program_, inner, import); });
      for (ValueId value : ResultsOf(statement)) makers_[value] = &routine;
      routine.body.push_back(std::move(statement));
    }
  }

  // A value goes to its cells as soon as it is made, so that few are live at once. No routine reads a cell that it
  // writes.
  void AddStores(Routine& routine) {
    absl::flat_hash_map<ValueId, Block> stores;
    for (const Statement& statement : routine.body) {
      for (ValueId value : ResultsOf(statement)) {
        Block& own = stores[value];
        if (cells_.contains(value)) own.push_back({Store{cells_[value], value}});
      }
    }
    std::erase_if(routine.body, [&](const Statement& statement) {
      const auto* store = statement.As<Store>();
      if (store == nullptr || store->address.storage < first_cell_ || !stores.contains(store->value)) return false;
      stores[store->value].push_back(statement);
      return true;
    });
    for (Statement& statement : std::exchange(routine.body, {})) {
      Block own;
      for (ValueId value : ResultsOf(statement)) own.insert(own.end(), stores[value].begin(), stores[value].end());
      routine.body.push_back(std::move(statement));
      routine.body.insert(routine.body.end(), own.begin(), own.end());
    }
  }

  Program& program_;
  StorageId first_cell_;
  std::vector<const Routine*> makers_;  // Null unless a statement of a routine itself makes the value.
  Cells cells_;
  // They join the program's values last, as those must not move while their operands are visited.
  std::vector<Instruction> loads_;
};

}  // namespace

void Outline(Program& program) {
  ShareLoopNests(program);
  if (WeightOf(program.body) <= kMaxRoutineWeight) return;
  const auto first_cell = static_cast<StorageId>(program.storages.size());
  Cells cells;
  Cutter::Cut(program, program.body, cells);
  Linker(program, first_cell, std::move(cells)).Run();
}

}  // namespace loopgrad::internal::native
