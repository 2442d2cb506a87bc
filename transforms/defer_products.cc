#include "loopgrad/transforms/defer_products.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/independence.h"

namespace loopgrad::internal {
namespace {

// A product this deep keeps the multipliers busy. One of a quarter of that depth is left as it is.
constexpr int64_t kFullDepth = 48;
// A smaller sum stays in or near the registers.
constexpr int64_t kMinElements = 512;

// One loop variable that is only added to.
struct Accumulation {
  int variable;
  std::vector<NodeId> products;
  std::vector<Port> other_terms;
  // The results of inner loops on the way, which have products to defer too.
  std::vector<Port> inner_sums;
};

int64_t DepthOf(const FuncGraph& body, const Node& product) {
  return body.type(product.inputs[0]).sizes()[product.attrs.Bool("transpose_a") ? 0 : 1];
}

class AccumulationFinder {
 public:
  // Staging across the trips of an independent loop would tie them together, so its inner loops stay on their own.
  AccumulationFinder(const Node& loop, absl::Span<const Type> inputs)
      : loop_(loop), body_(*WhileOp(loop).body()), is_tested_(WhileOp(loop).cond()->NeededByResults()) {
    for (Port result : body_.results()) ++uses_[result];
    for (NodeId id = 0; id < body_.size(); ++id) {
      const Node& node = body_.node(id);
      for (Port input : node.inputs) ++uses_[input];
      enters_loops_ |= node.op->role == Role::kWhile;
    }
    enters_loops_ = enters_loops_ && !FindIndependence(loop, inputs).ok();
  }

  // Nothing unless variable i is a large sum with products to defer.
  std::optional<Accumulation> Of(int i) const {
    const Type& type = body_.type(body_.argument(i));
    if (!type.is_float() || !type.is_static() || type.rank() != 2 || type.element_count().value() < kMinElements ||
        !IsOwn(body_.argument(i), type) || is_tested_[WhileOp(loop_).cond()->arguments()[i]]) {
      return std::nullopt;
    }
    Accumulation sum{i};
    for (Port term : TermsOf(body_.results()[i], type)) {
      const bool is_deferred = IsOwn(term, type) && IsThinProduct(body_.node(term.node));
      if (is_deferred) sum.products.push_back(term.node);
      if (!is_deferred) sum.other_terms.push_back(term);
    }
    // What an inner loop starts from is a term of that loop's result.
    bool reaches_argument = false;
    for (std::vector<Port> pending = sum.other_terms; !pending.empty();) {
      const Port term = pending.back();
      pending.pop_back();
      reaches_argument |= term == body_.argument(i);
      if (!IsOwn(term, type) || !IsInnerSum(term)) continue;
      sum.inner_sums.push_back(term);
      std::ranges::copy(TermsOf(body_.node(term.node).inputs[term.index], type), std::back_inserter(pending));
    }
    const bool gains = !sum.products.empty() || !sum.inner_sums.empty();
    return gains && reaches_argument ? std::optional(sum) : std::nullopt;
  }

 private:
  bool IsOwn(Port port, const Type& type) const {
    const auto uses = uses_.find(port);
    const Node& node = body_.node(port.node);
    return uses != uses_.end() && uses->second == 1 && body_.type(port).SameShape(type) &&
           (node.typing == Typing::kStatic || (node.op->role != Role::kOrdinary && node.typing != Typing::kDeferred));
  }

  // What `total` adds up, in order, through the additions that nothing else reads.
  std::vector<Port> TermsOf(Port total, const Type& type) const {
    std::vector<Port> terms;
    for (std::vector<Port> pending = {total}; !pending.empty();) {
      const Port port = pending.back();
      pending.pop_back();
      const Node& node = body_.node(port.node);
      if (IsOwn(port, type) && Is(node, "AddV2")) {
        pending.insert(pending.end(), node.inputs.rbegin(), node.inputs.rend());
      } else {
        terms.push_back(port);
      }
    }
    return terms;
  }

  bool IsThinProduct(const Node& node) const {
    return Is(node, "MatMul") && body_.type(node.inputs[0]).is_static() && DepthOf(body_, node) > 0 &&
           DepthOf(body_, node) < kFullDepth / 4;
  }

  bool IsInnerSum(Port port) const {
    const Node& node = body_.node(port.node);
    return enters_loops_ && node.op->role == Role::kWhile &&
           AccumulationFinder(node, body_.types(node.inputs)).Of(port.index).has_value();
  }

  const Node& loop_;
  const FuncGraph& body_;
  std::vector<bool> is_tested_;
  absl::flat_hash_map<Port, int> uses_;
  bool enters_loops_ = false;
};

// The factors of one product over several trips, each as [trips, depth, width], and how many trips they hold.
struct Stage {
  Tensor left;
  Tensor right;
  Tensor count;

  int64_t capacity() const { return left.shape().dims()[0]; }

  Tensor AddedTo(const Tensor& sum) const {
    const auto rows = [](const Tensor& x) { return Op("Reshape", {x, {-1, x.shape().dims()[2]}}); };
    return sum + Op("MatMul", {rows(left), rows(right)}, {{"transpose_a", true}});
  }

  // What lies beyond `count` is left over from earlier trips.
  Stage Trimmed() const {
    const Tensor is_held = Op("Reshape", {Op("Range", {0, static_cast<int>(capacity()), 1}) < count, {-1, 1, 1}});
    return {Op("SelectV2", {is_held, left, 0}), Op("SelectV2", {is_held, right, 0}), count};
  }
};

class Deferral {
 public:
  // `around` is that of the loop in whose body this one lies, if its stages are to last from one run to the next.
  Deferral(const Node& loop, const Tensors& inputs, Deferral* around = nullptr)
      : outer_(*Context::Current().graph()), loop_(outer_, loop, inputs), count_(inputs.size()), around_(around) {}

  Tensors Apply(const std::vector<Accumulation>& sums) && {
    for (const Accumulation& sum : sums) RewriteBody(sum);
    const Results results = loop_.Finish();
    if (!results.status().ok()) return results.all();
    Tensors outputs = results.all();
    for (const Staged& staged : staged_) {
      const Stage rest{.left = outputs[staged.left], .right = outputs[staged.right], .count = outputs[staged.count]};
      outputs[staged.sum] = rest.Trimmed().AddedTo(outputs[staged.sum]);
    }
    outputs.resize(count_);
    return outputs;
  }

 private:
  // The loop variables of one product's Stage, and the one that it is added to.
  struct Staged {
    int sum;
    int left;
    int right;
    int count;
  };

  LoopBuilder::Variable AddZeros(DType dtype, const std::vector<int64_t>& sizes) {
    const Type type = Type::Tensor(dtype, ToDims(sizes));
    if (around_ == nullptr) {
      const Context outside(&outer_);
      return loop_.Add(Op("BroadcastTo", {EagerTensor(Array::Scalar(dtype, 0)), sizes}), type, "staged");
    }
    const LoopBuilder::Variable outer = around_->AddZeros(dtype, sizes);
    LoopBuilder::Variable own = loop_.Add(outer.in_body, type, "staged");
    indices_around_[own.index] = outer.index;
    return own;
  }

  // The stages of the inner loop whose result is `sum` become this one's too, and end in its `variable`.
  void RewriteInnerLoop(Port sum, int variable) {
    GraphBuilder& body = *loop_.body();
    const Node node = body.node(sum.node);
    Deferral inner(node, TensorsAt(body, node.inputs), this);
    inner.RewriteBody(AccumulationFinder(node, body.types(node.inputs)).Of(sum.index).value());
    body.RecordError(inner.loop_.Replace(sum.node));
    const std::map<int, int>& own = inner.indices_around_;
    for (const auto& [inside, index] : own) loop_.SetNext(index, TensorAt(body, {sum.node, inside}));
    for (const Staged& staged : inner.staged_)
      staged_.push_back({variable, own.at(staged.left), own.at(staged.right), own.at(staged.count)});
  }

  // Adds a variable that collects input i of `product`, this trip's in row `count`. Returns its index.
  int AddFactors(const Node& product, int i, const Tensor& count) {
    Tensor factor = TensorAt(*loop_.body(), product.inputs[i]);
    const bool has_depth_last = i == 0 ? !product.attrs.Bool("transpose_a") : product.attrs.Bool("transpose_b");
    if (has_depth_last) factor = Op("Transpose", {factor, {1, 0}});
    const Sizes sizes = TypeOf(factor).sizes();
    const LoopBuilder::Variable factors = AddZeros(factor.dtype(), {kFullDepth / sizes[0], sizes[0], sizes[1]});
    loop_.SetNext(factors.index, Op("TensorScatterUpdate", {factors.in_body, Op("Reshape", {count, {1}}), factor}));
    return factors.index;
  }

  void RewriteBody(const Accumulation& sum) {
    GraphBuilder& body = *loop_.body();
    const Context in_body(&body);
    for (Port inner : sum.inner_sums) RewriteInnerLoop(inner, sum.variable);
    Tensor total;
    for (const Tensor& term : TensorsAt(body, sum.other_terms)) total = total.defined() ? total + term : term;
    for (NodeId id : sum.products) {
      const LoopBuilder::Variable count = AddZeros(kInt32, {});
      const int left = AddFactors(body.node(id), 0, count.in_body);
      const int right = AddFactors(body.node(id), 1, count.in_body);
      const Stage stage{loop_.next(left), loop_.next(right), count.in_body + 1};
      const Tensor is_full = stage.count == static_cast<int>(stage.capacity());
      total = If(is_full, [&] { return stage.AddedTo(total); }, [&] { return total; });
      loop_.SetNext(count.index, Op("SelectV2", {is_full, 0, stage.count}));
      staged_.push_back({sum.variable, left, right, count.index});
    }
    loop_.SetNext(sum.variable, total);
  }

  GraphBuilder& outer_;
  LoopBuilder loop_;
  size_t count_;
  Deferral* around_;
  // From each variable that is added here to the same one in the loop around.
  std::map<int, int> indices_around_;
  std::vector<Staged> staged_;
};

}  // namespace

Function DeferProducts(const Node& loop, absl::Span<const Type> inputs) {
  if (loop.op->role != Role::kWhile || loop.typing == Typing::kDeferred) return nullptr;
  const AccumulationFinder finder(loop, inputs);
  std::vector<Accumulation> sums;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (std::optional<Accumulation> sum = finder.Of(i)) sums.push_back(*std::move(sum));
  }
  if (sums.empty()) return nullptr;
  const auto function =
      Trace(loop.name, nullptr, inputs, [&](const Tensors& given) { return Deferral(loop, given).Apply(sums); });
  return function.ok() ? (*function)->Finish() : nullptr;
}

}  // namespace loopgrad::internal
