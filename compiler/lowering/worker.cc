#include "loopgrad/compiler/lowering/worker.h"

#include <algorithm>
#include <limits>

#include "loopgrad/compiler/lowering/arithmetic.h"
#include "loopgrad/compiler/lowering/control_flow.h"
#include "loopgrad/compiler/lowering/movement.h"
#include "loopgrad/compiler/planning/plan.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal::native {
namespace {

using Kind = Sharing::Kind;

class WorkerBuilder {
 public:
  WorkerBuilder(Program& worker, Builder& outer, const Problems& problems)
      : outer_(outer), b_(worker, outer), problems_(problems), loop_(problems.loop) {}

  void Run(int name, LowerTrip lower_trip) {
    const Dense range = Argument(kInt64, {3});
    Count count{
        .b = b_, .begin = range->scalars[0], .end = range->scalars[1], .step = b_.program().lanes, .name = name};
    if (b_.is_gang()) count.begin = b_.Apply(Opcode::kAdd, {count.begin, b_.Lane()});
    outputs_.resize(problems_.sharing.size(), kNone);
    auto result = problems_.trip->results().begin();
    for (int i = 0; i < std::ssize(problems_.sharing); ++i) {
      given_.push_back(Import(i));
      const Kind kind = problems_.sharing[i].kind;
      if (kind == Kind::kTotal) {
        count.initial.push_back(given_.back());
        count.is_indexed.push_back(IsUpdatedByIndex(*problems_.trip, *result));
      }
      result += kind == Kind::kTotal ? 1 : (kind == Kind::kRows ? 2 : 0);
    }
    const Outputs totals = LowerCount(count, [&](ValueId trip, const Outputs& state) {
      b_.ranges().Narrow(trip, {0, problems_.most_trips - 1});
      return WriteRows(lower_trip(b_, *problems_.trip, ArgumentsOf(trip, state)));
    });
    WriteTotals(totals, range->scalars[2]);
  }

 private:
  StorageId NewArgument(DType dtype, Dim size) {
    return b_.program().arguments.emplace_back(b_.Add({Storage::Kind::kArgument, dtype, size}));
  }

  Dense Argument(DType dtype, const Dims& shape) {
    return FromMemory(b_, dtype, shape, {NewArgument(dtype, ElementCount(shape))});
  }

  Lowered CopyOfConstant(const Lowered& input) {
    if (const auto* box = std::get_if<Box>(&input))
      return ConstantBox(b_, outer_.program().storages[box->storage].constant);
    const auto& x = std::get<Dense>(input);
    if (!x->is_small()) return FromFormula(b_, x->shape, x->formula);
    ValueIds scalars;
    for (ValueId scalar : x->scalars) scalars.push_back(b_.Constant(outer_[scalar].operation));
    return FromScalars(b_, x->dtype, x->shape, std::move(scalars));
  }

  // What variable i starts from.
  Lowered Import(int i) {
    const Lowered& input = problems_.inputs[i];
    const Sharing& sharing = problems_.sharing[i];
    const auto* list = std::get_if<RawList>(&input);
    const auto* x = std::get_if<Dense>(&input);
    if (sharing.kind == Kind::kInvariant || sharing.kind == Kind::kCounter) {
      if (!IsPassed(outer_, input)) return CopyOfConstant(input);
      if (x != nullptr) return Argument((*x)->dtype, (*x)->shape);
      const StorageId items = NewArgument(list->dtype, ElementCount(list->item));
      return RawList{items, Argument(kInt64, {})->scalars[0], list->dtype, list->item};
    }
    const DType dtype = list ? list->dtype : (*x)->dtype;
    outputs_[i] = b_.Add({Storage::Kind::kResult, dtype, list ? ElementCount(list->item) : (*x)->size()});
    b_.program().results.push_back(outputs_[i]);
    if (list != nullptr) return RawList{outputs_[i], Argument(kInt64, {})->scalars[0], dtype, list->item};
    if (sharing.kind == Kind::kRows) return FromMemory(b_, dtype, (*x)->shape, {outputs_[i]});
    // Adding a negative zero changes nothing, not even a negative zero.
    const bool is_float_sum = IsFloat(dtype) && CombinerOf(sharing) == Opcode::kAdd;
    return BroadcastTo(b_,
                       Number(b_, is_float_sum ? FloatConstant(dtype, -0.0) : IdentityOf(CombinerOf(sharing), dtype)),
                       (*x)->shape);
  }

  Outputs ArgumentsOf(ValueId trip, const Outputs& totals) {
    Outputs arguments = given_;
    auto total = totals.begin();
    for (int i = 0; i < std::ssize(arguments); ++i) {
      if (problems_.sharing[i].kind == Kind::kTotal) arguments[i] = *total++;
      if (problems_.sharing[i].kind != Kind::kCounter) continue;
      const ValueId counter = CounterAfter(b_, loop_, i, given_, trip);
      if (NeverFallsBelowZero(i)) b_.ranges().Narrow(counter, {0, std::numeric_limits<int64_t>::max()});
      arguments[i] = FromScalar(b_, counter);
    }
    return arguments;
  }

  // Only a counter that the condition bounds is sure not to overflow.
  bool NeverFallsBelowZero(int i) const {
    const std::vector<CountingTerm> terms = *CountingTerms(loop_);
    const auto bounds_it = [&](const CountingTerm& term) { return term.variable == i && term.step > 0; };
    return b_.KnownInt(std::get<Dense>(given_[i])->scalars[0]) >= 0 && std::ranges::any_of(terms, bounds_it);
  }

  // Returns the totals among the trip's `results`. Every index is checked before any row is written.
  Outputs WriteRows(const Outputs& results) {
    Outputs totals;
    std::vector<std::pair<Dense, View>> writes;
    auto result = results.begin();
    for (int i = 0; i < std::ssize(given_); ++i) {
      if (problems_.sharing[i].kind == Kind::kTotal) totals.push_back(*result++);
      if (problems_.sharing[i].kind != Kind::kRows) continue;
      const Dense row = AsDense(b_, *result++, RowTypeOf(loop_.outputs[i]));
      const auto* list = std::get_if<RawList>(&given_[i]);
      const Dense index = CheckIndices(b_, std::get<Dense>(*result++),
                                       list ? list->length : b_.Int(std::get<Dense>(given_[i])->shape[0]),
                                       list ? "index $0 is out of range for a list of $1 elements"
                                            : "index $0 is out of range for axis 0 of size $1");
      writes.emplace_back(row, DenseView(b_.Advance({outputs_[i]}, index->scalars[0], row->size()), row->shape));
    }
    for (const auto& [row, place] : writes) Write(b_, row, place, /*defines=*/false);
    return totals;
  }

  void WriteTotals(const Outputs& totals, ValueId stretch) {
    auto next = totals.begin();
    for (int i = 0; i < std::ssize(given_); ++i) {
      if (problems_.sharing[i].kind != Kind::kTotal) continue;
      Dense total = std::get<Dense>(*next++);
      if (b_.is_gang()) {
        total =
            Map(b_, {Opcode::kAcross, total->dtype, static_cast<int64_t>(CombinerOf(problems_.sharing[i]))}, {total});
      }
      Write(b_, total, DenseView(b_.Advance({outputs_[i]}, stretch, total->size()), total->shape), /*defines=*/false);
    }
  }

  Builder& outer_;
  Builder b_;
  const Problems& problems_;
  const Node& loop_;
  // For each variable.
  Outputs given_;
  std::vector<StorageId> outputs_;
};

}  // namespace

ValueId CounterAfter(Builder& b, const Node& loop, int i, const Outputs& inputs, ValueId trips) {
  const FuncGraph& body = *WhileOp(loop).body();
  const Induction induction = *InductionOf(body, i);
  const DType dtype = loop.outputs[i].dtype();
  const Array* constant = body.ConstantAt(induction.step);
  const ValueId step = constant ? b.Constant(IntConstant(dtype, constant->IntAt(0)))
                                : std::get<Dense>(inputs[*body.ArgumentIndex(induction.step.node)])->scalars[0];
  const ValueId moved = b.Apply(Opcode::kMul, {b.Cast(trips, dtype), step});
  return b.Apply(induction.subtracts ? Opcode::kSub : Opcode::kAdd, {std::get<Dense>(inputs[i])->scalars[0], moved});
}

Opcode CombinerOf(const Sharing& total) {
  struct Combiner {
    OpName op;
    Opcode code;
  };
  static constexpr Combiner kCombiners[] = {{"AddV2", Opcode::kAdd},      {"Mul", Opcode::kMul},
                                            {"Maximum", Opcode::kMax},    {"Minimum", Opcode::kMin},
                                            {"LogicalAnd", Opcode::kAnd}, {"LogicalOr", Opcode::kOr}};
  return FindRule(kCombiners, *total.combine)->code;
}

bool IsPassed(const Builder& b, const Lowered& input) {
  const auto* x = std::get_if<Dense>(&input);
  if (x == nullptr) return std::holds_alternative<RawList>(input);
  if (!(*x)->is_small()) return (*x)->formula.back().operation.code != Opcode::kConstant;
  return std::ranges::any_of((*x)->scalars,
                             [&](ValueId scalar) { return b[scalar].operation.code != Opcode::kConstant; });
}

std::shared_ptr<Program> BuildWorker(Builder& outer, const Problems& problems, int lanes, DType lane_dtype, int name,
                                     LowerTrip lower_trip) {
  auto worker = std::make_shared<Program>(Program{.target = outer.target(), .lanes = lanes, .lane_dtype = lane_dtype});
  WorkerBuilder(*worker, outer, problems).Run(name, lower_trip);
  Plan(*worker);
  return worker;
}

}  // namespace loopgrad::internal::native
