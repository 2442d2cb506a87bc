// The builders of While, For, Scan and Map.
#include <algorithm>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/lists/lists.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

using CondFunction = std::function<Tensor(const Tensors&)>;

// Whether every tensor of type `next` has the `declared` shape. One whose sizes are unknown may not.
bool Admits(const Type& declared, const Type& next) {
  return declared.dtype() == next.dtype() &&
         (!declared.is_tensor() || Join(declared, next).shape() == declared.shape());
}

// One call of While: its checks, and its tracing or running.
class UserLoop {
 public:
  // The first `hidden` variables are not the user's, so messages do not count them.
  UserLoop(const Tensors& initial, const WhileOptions& options, Location location, size_t hidden = 0)
      : initial_(initial), options_(options), location_(location), hidden_(hidden) {
    if (options.maximum_iterations) limit_ = options.maximum_iterations->tensor();
    Tensors operands = initial;
    operands.push_back(limit_);
    outer_ = TargetGraph(operands);
  }

  // Null if the loop runs at once.
  GraphBuilder* outer() const { return outer_; }
  // While its body is traced.
  LoopBuilder& builder() { return *builder_; }
  // Every output of the While, once it is built.
  const Tensors& outputs() const { return outputs_; }

  Tensors Run(const CondFunction& cond, const StateFunction& body) {
    absl::StatusOr<Tensors> last = Declare();
    if (last.ok()) last = outer_ ? Build(cond, body) : RunAtOnce(cond, body);
    if (last.ok()) return *std::move(last);
    if (outer_) outer_->RecordError(last.status());
    return Tensors(std::max<size_t>(initial_.size(), 1), Tensor(last.status()));
  }

 private:
  template <typename... Pieces>
  absl::Status Error(const Pieces&... pieces) const {
    return InvalidArgument("While ", Quoted(Context::Current().name_prefix + options_.name), " at ",
                           location_.file_name(), ":", location_.line(), ": ", pieces...);
  }

  absl::Status TooManyTrips() const { return Error("its condition still holds after maximum_iterations trips"); }

  absl::StatusOr<Tensors> Declare() {
    LG_RETURN_IF_ERROR(FirstError(initial_));
    if (!options_.shapes.empty() && options_.shapes.size() != initial_.size()) {
      return Error("has ", initial_.size() - hidden_, " variables but ", options_.shapes.size() - hidden_, " shapes");
    }
    for (size_t i = 0; i < initial_.size(); ++i) {
      const Type type = TypeOf(initial_[i]);
      declared_.push_back(type.WithoutValues().WithoutSymbols());
      if (type.is_list()) declared_[i] = Type::UnfilledList(declared_[i].element(), Dim());
      if (options_.shapes.empty() || !type.is_tensor()) continue;
      declared_[i] = Type::OfShape(type.dtype(), options_.shapes[i]);
      if (!Admits(declared_[i], type)) {
        return Error("loop variable ", i - hidden_, " enters as ", type, " but is declared as ", declared_[i]);
      }
    }
    if (limit_.defined()) {
      LG_RETURN_IF_ERROR(limit_.status());
      if (!IsInteger(limit_.dtype()) || TypeOf(limit_).rank() > 0) {
        return Error("maximum_iterations must be an integer scalar, but is ", TypeOf(limit_));
      }
      if (limit_.dtype() != kInt32) {
        limit_ = Op("Cast", {Op("Minimum", {limit_, std::numeric_limits<int32_t>::max()})}, {{"DstT", kInt32}});
      }
    }
    return initial_;
  }

  absl::Status CheckCondition(const Tensor& condition) const {
    LG_RETURN_IF_ERROR(condition.status());
    if (condition.dtype() == kBool && TypeOf(condition).rank() <= 0) return absl::OkStatus();
    return Error("the condition must be a bool scalar, but is ", TypeOf(condition));
  }

  absl::Status CheckNext(const Tensors& next) const {
    LG_RETURN_IF_ERROR(FirstError(next));
    if (next.size() != declared_.size()) {
      return Error("has ", declared_.size() - hidden_, " variables, but the body returns ", next.size() - hidden_);
    }
    for (size_t i = 0; i < next.size(); ++i) {
      const Type type = TypeOf(next[i]);
      if (Admits(declared_[i], type)) continue;
      return Error("loop variable ", i - hidden_, " enters as ", declared_[i], " but the body returns ", type,
                   next[i].name().empty() ? "" : Text(" (from ", Quoted(next[i].name()), ")"),
                   type.dtype() != declared_[i].dtype()
                       ? "; cast one of them"
                       : Text("; declare it as ", Join(declared_[i], type),
                              " in WhileOptions::shapes if its shape is meant to change"));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Tensors> RunAtOnce(const CondFunction& cond, const StateFunction& body) const {
    Tensors state = initial_;
    for (int64_t trips = 0;; ++trips) {
      const bool is_at_limit = limit_.defined() && trips >= ValueOf(limit_)->array().IntAt(0);
      if (is_at_limit && !options_.fails_at_maximum) break;
      const Tensor condition = cond(state);
      LG_RETURN_IF_ERROR(CheckCondition(condition));
      if (GraphOf(condition)) return Error("its condition uses a graph's tensor; build it in a GraphScope");
      if (!IsTrue(ValueOf(condition)->array())) break;
      if (is_at_limit) return TooManyTrips();
      state = body(state);
      LG_RETURN_IF_ERROR(CheckNext(state));
    }
    return state;
  }

  absl::StatusOr<Tensors> Build(const CondFunction& cond, const StateFunction& body) {
    LoopBuilder& loop = builder_.emplace(*outer_, options_.name);
    const LoopBuilder::Counter counter = loop.AddCounter(options_.fails_at_maximum ? Tensor() : limit_);
    const LoopBuilder::Group state = loop.AddAll(initial_, declared_);
    Tensor keep_going;
    {
      const Context context(loop.cond());
      keep_going = cond(state.in_cond);
    }
    LG_RETURN_IF_ERROR(CheckCondition(keep_going));
    if (limit_.defined() && !options_.fails_at_maximum) {
      const Context context(loop.cond());
      keep_going = counter.trips.in_cond < counter.limit.in_cond && keep_going;
    }
    Tensors next;
    {
      const Context context(loop.body());
      if (limit_.defined() && options_.fails_at_maximum)
        Assert(counter.trips.in_body < limit_, std::string(TooManyTrips().message()));
      next = body(state.in_body);
    }
    LG_RETURN_IF_ERROR(CheckNext(next));
    loop.SetCondition(keep_going);
    loop.SetNext(state, next);
    Attrs attrs;
    if (options_.checkpoints > 0) attrs.Set(kCheckpointsAttr, int64_t{options_.checkpoints});
    const Results results = loop.Finish(attrs);
    LG_RETURN_IF_ERROR(results.status());
    outputs_ = results.all();
    return state.Among(results);
  }

  const Tensors& initial_;
  const WhileOptions& options_;
  Location location_;
  size_t hidden_;
  Tensor limit_;
  GraphBuilder* outer_;
  std::vector<Type> declared_;
  std::optional<LoopBuilder> builder_;
  Tensors outputs_;
};

// The helpers of For and Scan keep their index before the user's state.
Tensors WithIndex(const Tensor& index, const Tensors& state) {
  Tensors all = {index};
  all.insert(all.end(), state.begin(), state.end());
  return all;
}

Tensors WithoutIndex(const Tensors& all) { return {all.begin() + 1, all.end()}; }

WhileOptions WithIndex(WhileOptions options) {
  if (!options.shapes.empty()) options.shapes.insert(options.shapes.begin(), Shape());
  return options;
}

std::string LoopAt(Location location) { return Text("the loop at ", location.file_name(), ":", location.line()); }

// The number of rows that each of `xs` has.
Tensor RowCount(const Tensors& xs, Location location) {
  if (const absl::Status error = FirstError(xs); !error.ok()) return Tensor(error);
  const std::string loop = LoopAt(location);
  if (xs.empty()) return Fail(InvalidArgument(loop, " needs a tensor that has rows"));
  for (const Tensor& x : xs) {
    if (TypeOf(x).is_tensor() && TypeOf(x).rank() != 0) continue;
    return Fail(InvalidArgument(loop, " needs a tensor that has rows, but is given ", TypeOf(x)));
  }
  Tensor count = DimOf(xs[0], 0);
  for (const Tensor& x : absl::MakeConstSpan(xs).subspan(1)) {
    const Dim rows = TypeOf(x).dim(0);
    if (rows.SameAs(TypeOf(xs[0]).dim(0))) continue;
    const std::string message =
        Text(loop, " needs equally many rows, but is given ", TypeOf(xs[0]), " and ", TypeOf(x));
    if (rows.Contradicts(TypeOf(xs[0]).dim(0))) return Fail(InvalidArgument(message));
    const ControlDependencies after({Assert(DimOf(x, 0) == count, message)});
    count = Identity(count);
  }
  return count;
}

template <typename Function>
Tensors Each(const Tensors& tensors, Function function) {
  Tensors results;
  for (const Tensor& tensor : tensors) results.push_back(function(tensor));
  return results;
}

}  // namespace

Tensors FlatWhile(const CondFunction& cond, const StateFunction& body, const Tensors& initial,
                  const WhileOptions& options, Location location) {
  return UserLoop(initial, options, location).Run(cond, body);
}

Tensors FlatFor(const Operand& begin, const Operand& end,
                const std::function<Tensors(const Tensor&, const Tensors&)>& body, const Tensors& initial,
                WhileOptions options, Location location) {
  const Tensor* bound = TensorAccess::AsTensor(end);
  std::optional<Context> in_graph;
  if (bound && GraphOf(*bound) && !Context::Current().graph()) in_graph.emplace(GraphOf(*bound));
  const Tensor first = TensorAccess::Materialize(begin, end.tensor().dtype());
  const auto step = [&](const Tensors& all) { return WithIndex(all[0] + 1, body(all[0], WithoutIndex(all))); };
  return WithoutIndex(UserLoop(WithIndex(first, initial), WithIndex(std::move(options)), location, /*hidden=*/1)
                          .Run([&](const Tensors& all) { return all[0] < end; }, step));
}

std::pair<Tensors, Tensors> FlatScan(const ScanFunction& body, const Tensors& initial, const Tensors& xs,
                                     WhileOptions options, Location location) {
  std::optional<Context> in_graph;
  if (GraphBuilder* graph = TargetGraph(xs); graph != Context::Current().graph()) in_graph.emplace(graph);
  const Tensor count = RowCount(xs, location);
  const Tensors start = WithIndex(count.ok() ? Operand(0).tensor() : count, initial);
  options = WithIndex(std::move(options));
  UserLoop loop(start, options, location, /*hidden=*/1);

  std::optional<std::vector<Tensors>> columns;  // Once a trip has run at once: for each result, its rows so far.
  std::vector<int> lists;                       // In a graph, the loop variable that collects each.
  const auto step = [&](const Tensors& all) {
    const Tensor& i = all[0];
    const auto [next, ys] =
        body(Each(xs, [&](const Tensor& x) { return Op("GatherV2", {x, i, 0}); }), WithoutIndex(all));
    if (const absl::Status error = FirstError(ys); !error.ok()) return Tensors{Tensor(error)};
    if (loop.outer() == nullptr) {
      if (!columns) columns.emplace(ys.size());
      if (columns->size() != ys.size()) {
        return Tensors{Tensor(InvalidArgument(LoopAt(location), " has ", columns->size(), " results for one row, but ",
                                              ys.size(), " for another"))};
      }
      for (size_t k = 0; k < ys.size(); ++k) (*columns)[k].push_back(ys[k]);
      return WithIndex(i + 1, next);
    }
    // Only now are the dtypes of the lists known.
    for (const Tensor& y : ys) {
      Tensor reserved;
      {
        const Context outside(loop.outer());
        reserved = ReserveList(count, y.dtype(), TypeOf(y).shape());
      }
      const LoopBuilder::Variable list = loop.builder().Add(reserved, TypeOf(reserved), "ys");
      loop.builder().SetNext(list.index, SetItem(list.in_body, i, y));
      lists.push_back(list.index);
    }
    return WithIndex(i + 1, next);
  };
  const Tensors last = loop.Run([&](const Tensors& all) { return all[0] < count; }, step);
  if (!last[0].ok()) return {last, {last[0]}};

  Tensors stacked;
  for (int list : lists) stacked.push_back(StackList(loop.outputs()[list]));
  for (const Tensors& rows : columns.value_or(std::vector<Tensors>())) stacked.push_back(Op("Pack", AsOperands(rows)));
  if (loop.outer() || columns) return {WithoutIndex(last), stacked};
  // With no rows, one step on zeros tells the types of the results.
  const Tensors ys =
      body(Each(xs, [](const Tensor& x) { return Op("Sum", {Op("ZerosLike", {x}), 0}); }), initial).second;
  return {initial, Each(ys, [](const Tensor& y) { return y.ok() ? StackList(EmptyList(y.dtype(), y.shape())) : y; })};
}

}  // namespace loopgrad::internal
