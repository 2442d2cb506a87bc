#include "tests/random/programs.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "loopgrad/loopgrad.h"
#include "tests/random/expressions.h"

namespace loopgrad::testing {
namespace {

using Terms = std::vector<Term>;

constexpr int kDeepestNest = 3;
constexpr int kLargestCount = 5;

Tensors TensorsOf(const Terms& terms) {
  Tensors tensors;
  for (const Term& term : terms) tensors.push_back(term.tensor);
  return tensors;
}

// Terms like `like` that hold the first of `tensors`.
Terms Holding(Terms like, const Tensors& tensors) {
  for (size_t i = 0; i < like.size(); ++i) like[i].tensor = tensors[std::min(i, tensors.size() - 1)];
  return like;
}

Extents RowOf(const Term& term) { return {term.sizes.begin() + 1, term.sizes.end()}; }

// One body, or the top level. It sees all that the blocks around it had made when it began.
class Block {
 public:
  // `nests` is the number of loops, branches and calls that the whole program may still get.
  Block(Dice& dice, int& nests, Visible visible, int depth = 0)
      : dice_(dice), nests_(nests), visible_(std::move(visible)), depth_(depth) {}

  void AddStatements(int count) {
    for (int i = 0; i < count; ++i) {
      const bool nest = nests_ > 0 && depth_ < kDeepestNest && (depth_ == 0 ? i % 2 == 1 : dice_.OneIn(3));
      for (const Term& term : nest ? Nest() : Terms{Step()}) {
        visible_.terms.push_back(term);
        unused_.push_back(term);
      }
    }
  }

  // A value of the kind and shape of `like`, in which most of what the block has computed takes part.
  Tensor Result(const Term& like) {
    if (like.is_list) return dice_.OneIn(4) ? UnstackList(Mixture(like.sizes)) : make().Update(like).tensor;
    return Mixture(like.sizes);
  }

  Tensors Results(const Terms& like) {
    Tensors results;
    for (const Term& term : like) results.push_back(dice_.OneIn(5) ? term.tensor : Result(term));
    return results;
  }

  Tensors AllTensors() {
    Tensors tensors;
    for (const Term& term : unused_) tensors.push_back(make().Fit(term, term.sizes));
    return tensors;
  }

 private:
  Expressions make() { return {dice_, visible_}; }

  Term Step() {
    if (visible_.variable && dice_.OneIn(3)) return make().UseVariable();
    return dice_.OneIn(12) ? make().MaskNans() : make().Step();
  }

  Tensor Mixture(const Extents& sizes) {
    Tensor mixture;
    for (int i = 0; i < 2 && !unused_.empty(); ++i) {
      const Tensor part = make().Fit(unused_.back(), sizes);
      unused_.pop_back();
      mixture = mixture.defined() ? make().Combine(mixture, part) : part;
    }
    return mixture.defined() ? mixture : make().Fit(make().AnyTerm(), sizes);
  }

  void ScaleLastTerm(const Tensor& factor) {
    if (!unused_.back().is_list) unused_.back().tensor *= factor;
  }

  Block Inner(const Terms& arguments = {}, const Tensor& count = {}) {
    Block inner(dice_, nests_, visible_, depth_ + 1);
    inner.visible_.terms.insert(inner.visible_.terms.end(), arguments.begin(), arguments.end());
    // Twice, to be picked more often than the counts from further out.
    if (count.defined()) inner.visible_.counts.insert(inner.visible_.counts.end(), 2, count);
    inner.AddStatements(1 + dice_.Below(4));
    return inner;
  }

  Terms SomeTerms() {
    Terms terms(1 + dice_.Below(3));
    for (Term& term : terms) term = make().AnyTerm();
    // Two of one shape can change places.
    if (dice_.OneIn(3)) terms.push_back({make().Fit(make().AnyTerm(), terms[0].sizes), terms[0].sizes});
    return terms;
  }

  Tensor Trips() {
    if (dice_.OneIn(2)) return dice_.Pick(visible_.counts);
    return Constant(dice_.OneIn(8) ? 0 : dice_.Pick({1, 2, 3, 3, 4}));
  }

  // A loop body's results: each variable is kept, swapped, updated in part, or computed anew.
  Tensors NextState(const Terms& state) {
    Tensors next;
    for (const Term& variable : state) {
      const int choice = dice_.Below(8);
      next.push_back(choice == 0 ? variable.tensor : choice <= 2 ? make().Update(variable).tensor : Result(variable));
    }
    if (state[0].sizes == state.back().sizes && state[0].is_list == state.back().is_list && dice_.OneIn(2)) {
      next.back() = std::exchange(next[0], state.back().tensor);
      if (dice_.OneIn(3)) next.back() = state[0].tensor;
    }
    for (size_t i = 0; i < state.size(); ++i) {
      const Shape declared = state[i].tensor.shape();
      if (!state[i].is_list && next[i].shape() != declared) next[i] = EnsureShape(next[i], declared);
    }
    return next;
  }

  Terms CountedLoop() {
    const Terms initial = SomeTerms();
    const auto body = [&](const Tensor& i, const Tensors& tensors) {
      const Terms state = Holding(initial, tensors);
      Block block = Inner(state, i);
      // Otherwise few results would depend on the index.
      block.ScaleLastTerm(Cos(Cast(i, kFloat64)));
      return block.NextState(state);
    };
    const int begin = dice_.Below(3);
    const Tensor end = Minimum(dice_.OneIn(6) ? Trips() : Trips() + begin, kLargestCount);
    if (!dice_.OneIn(4)) return Holding(initial, For(begin, end, body, TensorsOf(initial)));

    const int stride = 1 + dice_.Below(2);
    const auto count_down = [&](const Tensors& all) {
      Tensors next = body(all.back(), all);
      next.push_back(all.back() - stride);
      return next;
    };
    Tensors all = TensorsOf(initial);
    all.push_back(end);
    return Holding(initial, While([&](const Tensors& tensors) { return tensors.back() > begin; }, count_down, all));
  }

  // It runs until a sum that depends on the data reaches a threshold, or for a few trips at most.
  Terms DataDependentLoop() {
    const Terms initial = SomeTerms();
    Tensors all = TensorsOf(initial);
    all.push_back(Constant(0.0));
    const Tensor threshold = 1.4 + dice_.Number() + Sin(make().Fit(make().AnyTerm(), {}));
    const auto body = [&](const Tensors& tensors) {
      const Terms state = Holding(initial, tensors);
      Block block = Inner(state);
      Tensors next = block.NextState(state);
      next.push_back(tensors.back() + 0.9 + 0.4 * Sin(block.Mixture({})));
      return next;
    };
    WhileOptions options;
    if (dice_.OneIn(2)) options.maximum_iterations = Trips();
    all = While([&](const Tensors& tensors) { return tensors.back() < threshold; }, body, all, options);
    Terms results = Holding(initial, all);
    results.push_back({all.back(), {}});
    return results;
  }

  // Each trip adds a row to a list or to a tensor, whose length the graph cannot know.
  Terms GrowingLoop() {
    const Term first = make().AnyTensor();
    const bool as_list = dice_.OneIn(2);
    const Tensor start = EnsureShape(first.tensor, first.sizes);
    Extents any_rows = first.sizes;
    any_rows.insert(any_rows.begin(), kUnknownDim);
    const auto body = [&](const Tensor& i, const Tensor& last, const Tensor& rows) {
      const Terms state = {{last, first.sizes}};
      const Tensor next = Inner(state, i).NextState(state)[0];
      const Tensor row = dice_.OneIn(2) ? next : last;
      return std::tuple(next, as_list ? PushBack(rows, row) : Concatenate({Sin(rows), ExpandDims(row, 0)}));
    };
    const Tensor no_rows = as_list ? EmptyList(kFloat64, first.sizes) : ExpandDims(start, 0);
    const auto [last, rows] = For(0, Trips(), body, std::tuple(start, no_rows), {.shapes = {first.sizes, any_rows}});
    return {{last, first.sizes}, {0.5 * Sum(Sin(as_list ? StackList(rows) : rows), 0), first.sizes}};
  }

  Terms ScanLoop() {
    Term xs = make().AnyTensor(1);
    if (xs.sizes[0] > 4) {
      xs.sizes[0] = 3;
      xs.tensor = Window(xs.tensor, 1, 3);
    }
    const Terms initial = SomeTerms();
    const auto body = [&](const Tensor& x, const Tensors& tensors) {
      const Terms state = Holding(initial, tensors);
      Terms arguments = state;
      arguments.push_back({x, RowOf(xs)});
      Block block = Inner(arguments);
      const Tensors next = block.NextState(state);
      return std::pair(next, block.Mixture(RowOf(xs)));
    };
    const auto [last, ys] = Scan(body, xs.tensor, TensorsOf(initial));
    Terms results = Holding(initial, last);
    results.push_back({ys, xs.sizes});
    return results;
  }

  Terms Branches(bool is_case) {
    const Terms like = SomeTerms();
    const auto branch = [&] { return dice_.OneIn(6) ? TensorsOf(like) : Inner().Results(like); };
    return Holding(like,
                   is_case ? Case(make().Index(4), branch, branch, branch) : If(make().Condition(), branch, branch));
  }

  Terms FunctionCall() {
    const Terms arguments = SomeTerms();
    const auto function = [&](const Tensors& tensors) {
      const Terms inside = Holding(arguments, tensors);
      return Inner(inside).Results(inside);
    };
    return Holding(arguments, Call("function", function, TensorsOf(arguments)));
  }

  // A derivative in the middle of the program, which is then differentiated with all the rest.
  Terms Derivative() {
    Term x = make().AnyTensor();
    x.tensor = Identity(x.tensor);
    const Tensor y = Inner({x}).Mixture(x.sizes) * Cos(x.tensor);
    return {{Tanh(dice_.OneIn(2) ? Gradient(y, x.tensor) : Jvp({y}, {x.tensor}, {Cos(x.tensor)})[0]), x.sizes}};
  }

  Terms Nest() {
    --nests_;
    // The top level is mostly loops.
    switch (dice_.Below(depth_ == 0 ? 10 : 14)) {
      case 0:
      case 1:
      case 2:
        return CountedLoop();
      case 3:
      case 4:
        return DataDependentLoop();
      case 5:
        return GrowingLoop();
      case 6:
        return ScanLoop();
      case 7:
        return FunctionCall();
      case 8:
        return dice_.OneIn(2) ? Derivative() : FunctionCall();
      default:
        return Branches(/*is_case=*/dice_.OneIn(3));
    }
  }

  Dice& dice_;
  int& nests_;
  Visible visible_;
  int depth_;
  Terms unused_;  // Made here, and not yet part of a result.
};

}  // namespace

std::vector<int> Seeds(const char* range) {
  const char* given = std::getenv("LOOPGRAD_SEEDS");
  const std::pair<std::string, std::string> ends = absl::StrSplit(given ? given : range, '-');
  int first = 0;
  int last = 0;
  std::vector<int> seeds;
  if (!absl::SimpleAtoi(ends.first, &first) || !absl::SimpleAtoi(ends.second, &last)) return seeds;
  for (int seed = first; seed < last; ++seed) seeds.push_back(seed);
  return seeds;
}

RandomProgram MakeRandomProgram(uint64_t seed, Use use) {
  Dice dice(seed);
  // Native code keeps small tensors in registers, and loops over large ones with a remainder after the last vector.
  const bool large = dice.OneIn(use == Use::kAlone ? 2 : 8);
  const int64_t rows = large ? dice.Pick({3, 7, 8, 13}) : dice.Pick({1, 2, 3});
  const int64_t columns = large ? dice.Pick({16, 19, 37, 67}) : dice.Pick({2, 3, 5});
  const std::vector<Extents> shapes = {{}, {columns, rows}, {columns}, {rows, columns}};
  Tensors inputs;
  for (const Extents& sizes : shapes) inputs.push_back(RandomConstant(dice, sizes));
  inputs.push_back(Constant(dice.Pick({0, 1, 2, 2, 3, 3})));
  const Declared declared = dice.OneIn(3) ? Declared::kRanks : Declared::kSizes;

  const auto program = [dice, shapes, use](const Tensors& arguments) {
    Dice own_dice = dice;
    Visible visible{.counts = {arguments.back()}};
    for (size_t i = 0; i < shapes.size(); ++i) visible.terms.push_back({arguments[i], shapes[i]});
    if (own_dice.OneIn(3) && use == Use::kAlone) {
      visible.variable.emplace("variable", Zeros(shapes[2])).Assign(arguments[2]);
      visible.variable_sizes = shapes[2];
    }
    int nests = 1 + own_dice.Below(4);
    Block block(own_dice, nests, visible);
    block.AddStatements(2 + own_dice.Below(3));
    return block.AllTensors();
  };
  return {program, inputs, declared};
}

}  // namespace loopgrad::testing
