#include "tests/support/trial.h"

#include <numeric>
#include <random>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/loopgrad.h"
#include "tests/support/comparisons.h"

namespace loopgrad::testing {
namespace {

using internal::Text;
using internal::WithContext;

// The second is for points that lie near a kink, or where the program bends sharply.
constexpr double kSteps[] = {1e-5, 1e-7};
constexpr Tolerance kDifferenceError = {1e-6, 1e-6};

template <typename T>
std::vector<T> Joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensor RandomLike(const Tensor& like, std::mt19937_64& generator) {
  std::vector<double> elements = ElementsOf(like);
  for (double& element : elements) element = std::uniform_real_distribution(-1.0, 1.0)(generator);
  return Constant(elements, like.shape());
}

Tensor Dot(const Tensors& a, const Tensors& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const std::vector<double> elements = ElementsOf(a[i]);
    sum = std::inner_product(elements.begin(), elements.end(), ElementsOf(b[i]).begin(), sum);
  }
  return Constant(sum);
}

Tensor OtherConstant(const Tensor& value) {
  const internal::Context at_once(nullptr);
  return Cast(value == 0, value.dtype());
}

Tensors Placeholders(const std::string& prefix, const Tensors& values, Declared declared) {
  Tensors placeholders;
  for (const Tensor& value : values) {
    if (declared == Declared::kOtherValues) {
      placeholders.push_back(Output(Text(prefix, placeholders.size()), OtherConstant(value)));
      continue;
    }
    Shape shape = value.shape();
    if (declared == Declared::kRanks) shape = std::vector<int64_t>(shape.rank(), kUnknownDim);
    if (declared == Declared::kNothing) shape = Shape::UnknownRank();
    placeholders.push_back(Placeholder(Text(prefix, placeholders.size()), value.dtype(), shape));
  }
  return placeholders;
}

Tensors Find(const Graph& graph, const Names& names) {
  Tensors tensors;
  for (const std::string& name : names) tensors.push_back(graph.Find(name));
  return tensors;
}

Names Outputs(const std::string& prefix, const Tensors& tensors) {
  Names names = Numbered(prefix, tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) Output(names[i], tensors[i]);
  return names;
}

absl::Status CompareAll(const Names& names, const Tensors& actual, const Tensors& expected,
                        std::optional<Tolerance> tolerance = {}) {
  for (size_t i = 0; i < names.size(); ++i) {
    LG_RETURN_IF_ERROR(WithContext(Compare(actual[i], expected[i], tolerance), names[i]));
  }
  return absl::OkStatus();
}

}  // namespace

Graph TraceProgram(const Program& program, const Tensors& inputs, Declared declared) {
  Graph graph;
  const GraphScope scope(graph);
  Outputs("y", program(Placeholders("x", inputs, declared)));
  return graph;
}

Names Numbered(const std::string& prefix, size_t count) {
  Names names;
  for (size_t i = 0; i < count; ++i) names.push_back(Text(prefix, i));
  return names;
}

Feeds NumberedFeeds(const std::string& prefix, const Tensors& values) {
  Feeds feeds;
  for (const Tensor& value : values) feeds.emplace_back(Text(prefix, feeds.size()), value);
  return feeds;
}

Tensor EveryWay(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs) {
  const Graph graph = TraceProgram([&](const Tensors& x) { return Tensors{function(x)}; }, inputs);
  const absl::StatusOr<Graph> reloaded = Reloaded(graph);
  const auto run = [&](const Graph& form) { return Fetch(form, form.Find("y0"), NumberedFeeds("x", inputs)); };
  Tensor result = graph.status().ok() ? run(graph) : Tensor(graph.status());
  const std::pair<const char*, Tensor> others[] = {
      {"computed at once", function(inputs)},
      {"saved and loaded", reloaded.ok() ? run(*reloaded) : Tensor(reloaded.status())}};
  for (const auto& [way, other] : others) {
    if (!result.ok() && other.ok()) return Tensor(absl::InternalError(Text("it does not fail when it is ", way)));
    if (const absl::Status status = Compare(other, result); result.ok() && !status.ok()) {
      return Tensor(WithContext(status, way));
    }
  }
  return result;
}

Trial::Trial(Program program, Tensors inputs, Declared declared)
    : program_(std::move(program)), inputs_(std::move(inputs)), declared_(declared) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].dtype() != kFloat64) continue;
    varied_.push_back(i);
    xs_.push_back(Text("x", i));
  }
  gradient_names_ = Numbered("gradient", xs_.size());
}

Graph Trial::ForwardGraph() const {
  Graph graph = TraceProgram(program_, inputs_, declared_);
  const GraphScope scope(graph);
  Placeholders("v", tangents_, declared_);
  Placeholders("w", cotangents_, declared_);
  return graph;
}

Graph Trial::GradientGraph(const GradientOptions& options) const {
  Graph graph = ForwardGraph();
  const GraphScope scope(graph);
  Outputs("gradient", Vjp(Find(graph, ys_), Find(graph, xs_), Find(graph, Numbered("w", ys_.size())), options));
  return graph;
}

Feeds Trial::FeedsAt(const Tensors& inputs) const {
  return Joined(Joined(NumberedFeeds("x", inputs), NumberedFeeds("v", tangents_)), NumberedFeeds("w", cotangents_));
}

Names Trial::FirstOrderNames() const { return Joined(ys_, gradient_names_); }

absl::Status Trial::CheckFirstOrder(const absl::StatusOr<Tensors>& actual) const {
  LG_RETURN_IF_ERROR(actual.status());
  return CompareAll(FirstOrderNames(), *actual, Joined(results_, gradients_));
}

absl::Status Trial::CheckDifferences(Session& session, const Names& fetches, const Tensors& direction,
                                     const std::function<absl::Status(const Tensors& slopes)>& check) const {
  const auto moved = [&](double step) {
    Tensors inputs = inputs_;
    for (size_t k = 0; k < varied_.size(); ++k) inputs[varied_[k]] += step * direction[k];
    return session.Run(FeedsAt(inputs), fetches);
  };
  absl::Status status;
  for (double step : kSteps) {
    LG_ASSIGN_OR_RETURN(Tensors slopes, moved(step));
    LG_ASSIGN_OR_RETURN(const Tensors before, moved(-step));
    for (size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - before[i]) / (2 * step);
    if (status = check(slopes); status.ok()) break;
  }
  return WithContext(status, "against finite differences");
}

absl::Status Trial::CheckReverseMode() {
  const Graph traced = TraceProgram(program_, inputs_, declared_);
  LG_RETURN_IF_ERROR(traced.status());
  for (int i = 0; traced.Find(Text("y", i)).ok(); ++i) {
    if (traced.Find(Text("y", i)).dtype() == kFloat64) ys_.push_back(Text("y", i));
  }
  LG_ASSIGN_OR_RETURN(results_, Session(traced, {.engine = Engine::kInterpreter}).Run(FeedsAt(inputs_), ys_));
  std::mt19937_64 generator(1);
  for (size_t i : varied_) tangents_.push_back(RandomLike(inputs_[i], generator));
  for (const Tensor& result : results_) cotangents_.push_back(RandomLike(result, generator));

  LG_ASSIGN_OR_RETURN(const Tensors all, RunOnEveryEngine(GradientGraph(), FeedsAt(inputs_), FirstOrderNames()));
  gradients_.assign(all.begin() + std::ssize(ys_), all.end());
  LG_RETURN_IF_ERROR(WithContext(CheckFirstOrder(all), "the gradient changes a result"));
  Session session(ForwardGraph(), {.engine = Engine::kInterpreter});
  for (size_t k = 0; k < xs_.size(); ++k) {
    if (gradients_[k].shape() != tangents_[k].shape()) {
      return absl::InternalError(Text("the gradient by ", xs_[k], " is ", gradients_[k]));
    }
    Tensors direction(xs_.size(), Constant(0.0));
    direction[k] = tangents_[k];
    const auto check = [&](const Tensors& slopes) {
      return Compare(Dot({gradients_[k]}, {tangents_[k]}), Dot(slopes, cotangents_), kDifferenceError);
    };
    LG_RETURN_IF_ERROR(WithContext(CheckDifferences(session, ys_, direction, check), "the gradient by " + xs_[k]));
  }
  return absl::OkStatus();
}

absl::Status Trial::CheckForwardMode() const {
  Graph graph = ForwardGraph();
  Names names;
  {
    const GraphScope scope(graph);
    names = Outputs("tangent", Jvp(Find(graph, ys_), Find(graph, xs_), Find(graph, Numbered("v", xs_.size()))));
  }
  LG_ASSIGN_OR_RETURN(const Tensors tangents, RunOnEveryEngine(graph, FeedsAt(inputs_), names));
  Session session(ForwardGraph(), {.engine = Engine::kInterpreter});
  LG_RETURN_IF_ERROR(CheckDifferences(session, ys_, tangents_, [&](const Tensors& slopes) {
    return CompareAll(names, tangents, slopes, kDifferenceError);
  }));
  return WithContext(Compare(Dot(tangents, cotangents_), Dot(gradients_, tangents_)), "forward against reverse mode");
}

absl::Status Trial::CheckSecondOrder(bool reload) const {
  // Both modes give the Hessian times the tangents, as it is symmetric.
  const auto second_order = [&](bool forward) -> absl::StatusOr<Tensors> {
    LG_ASSIGN_OR_RETURN(Graph graph, reload ? Reloaded(GradientGraph()) : GradientGraph());
    Names names;
    {
      const GraphScope scope(graph);
      const Tensors gradients = Find(graph, gradient_names_);
      const Tensors tangents = Find(graph, Numbered("v", xs_.size()));
      names = Outputs(
          "second", forward ? Jvp(gradients, Find(graph, xs_), tangents) : Vjp(gradients, Find(graph, xs_), tangents));
    }
    return RunOnEveryEngine(graph, FeedsAt(inputs_), names);
  };
  const Names names = Numbered("second", xs_.size());
  const absl::StatusOr<Tensors> reverse = second_order(/*forward=*/false);
  LG_RETURN_IF_ERROR(WithContext(reverse.status(), "reverse over reverse mode"));
  Session session(GradientGraph(), {.engine = Engine::kInterpreter});
  LG_RETURN_IF_ERROR(CheckDifferences(session, gradient_names_, tangents_, [&](const Tensors& slopes) {
    return CompareAll(names, *reverse, slopes, kDifferenceError);
  }));
  const absl::StatusOr<Tensors> forward = second_order(/*forward=*/true);
  return WithContext(forward.ok() ? CompareAll(names, *forward, *reverse) : forward.status(),
                     "forward over reverse mode");
}

absl::Status Trial::CheckWithOptions(const GradientOptions& options) const {
  return WithContext(CheckFirstOrder(RunOnEveryEngine(GradientGraph(options), FeedsAt(inputs_), FirstOrderNames())),
                     Text("with ", options.checkpoints, " checkpoints and the ",
                          options.tape == TapePolicy::kSmallest ? "smallest" : "fastest", " tape"));
}

absl::Status Trial::CheckReloaded() const {
  LG_ASSIGN_OR_RETURN(const Graph graph, Reloaded(GradientGraph()));
  return WithContext(CheckFirstOrder(RunOnEveryEngine(graph, FeedsAt(inputs_), FirstOrderNames())), "once reloaded");
}

absl::Status Trial::CheckWithoutPasses() const {
  // To name the user's nodes, this option runs the graph as it is.
  Session session(GradientGraph(), {.check_numerics = true});
  return WithContext(CheckFirstOrder(session.Run(FeedsAt(inputs_), FirstOrderNames())), "without the passes");
}

absl::Status Trial::CheckWithFedConstants() const {
  Trial other = *this;
  other.declared_ = Declared::kOtherValues;
  return WithContext(CheckFirstOrder(RunOnEveryEngine(other.GradientGraph(), FeedsAt(inputs_), FirstOrderNames())),
                     "with constants that are fed");
}

absl::Status Trial::CheckDerivatives() {
  LG_RETURN_IF_ERROR(CheckReverseMode());
  LG_RETURN_IF_ERROR(CheckForwardMode());
  return CheckSecondOrder();
}

::testing::AssertionResult IsCompiledInLoops(const Program& program, const Tensors& inputs) {
  Session session(TraceProgram(program, inputs), {.engine = Engine::kNative});
  const absl::StatusOr<RunPlan> plan = session.Prepare(NumberedFeeds("x", inputs), {"y0"});
  if (!plan.ok()) return ::testing::AssertionFailure() << plan.status();
  const auto call = std::ranges::find(plan->fallbacks, true, &RunPlan::Fallback::in_loop);
  if (call == plan->fallbacks.end()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "it calls the kernel of " << call->op << " '" << call->node << "'";
}

}  // namespace loopgrad::testing
