#include "loopgrad/transforms/defer_products.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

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
};

int64_t DepthOf(const FuncGraph& body, const Node& product) {
  return body.type(product.inputs[0]).sizes()[product.attrs.Bool("transpose_a") ? 0 : 1];
}

std::vector<Accumulation> FindAccumulations(const Node& loop) {
  const FuncGraph& body = *WhileOp(loop).body();
  absl::flat_hash_map<Port, int> uses;
  for (Port result : body.results()) ++uses[result];
  for (NodeId id = 0; id < body.size(); ++id) {
    for (Port input : body.node(id).inputs) ++uses[input];
  }
  const std::vector<bool> is_tested = WhileOp(loop).cond()->NeededByResults();
  std::vector<Accumulation> found;
  for (int i = 0; i < body.argument_count(); ++i) {
    const Type& type = body.type(body.argument(i));
    if (!type.is_float() || !type.is_static() || type.rank() != 2 || type.element_count().value() < kMinElements ||
        uses[body.argument(i)] != 1 || is_tested[WhileOp(loop).cond()->arguments()[i]]) {
      continue;
    }
    Accumulation sum{i};
    for (std::vector<Port> pending = {body.results()[i]}; !pending.empty();) {
      const Port port = pending.back();
      pending.pop_back();
      const Node& node = body.node(port.node);
      const bool is_own = uses[port] == 1 && node.typing == Typing::kStatic && body.type(port).SameShape(type);
      if (is_own && Is(node, "AddV2")) {
        pending.insert(pending.end(), node.inputs.rbegin(), node.inputs.rend());
      } else if (is_own && Is(node, "MatMul") && body.type(node.inputs[0]).is_static() && DepthOf(body, node) > 0 &&
                 DepthOf(body, node) < kFullDepth / 4) {
        sum.products.push_back(port.node);
      } else {
        sum.other_terms.push_back(port);
      }
    }
    if (!sum.products.empty() && std::ranges::count(sum.other_terms, body.argument(i)) == 1)
      found.push_back(std::move(sum));
  }
  return found;
}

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
  Deferral(const Node& loop, const Tensors& inputs)
      : outer_(*Context::Current().graph()), loop_(outer_, loop, inputs), count_(inputs.size()) {}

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
    const Context outside(&outer_);
    const Tensor zeros = Op("BroadcastTo", {EagerTensor(Array::Scalar(dtype, 0)), sizes});
    return loop_.Add(zeros, Type::Tensor(dtype, ToDims(sizes)), "staged");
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
  std::vector<Staged> staged_;
};

}  // namespace

Function DeferProducts(const Node& loop, absl::Span<const Type> inputs) {
  if (loop.op->role != Role::kWhile || loop.typing == Typing::kDeferred) return nullptr;
  const std::vector<Accumulation> sums = FindAccumulations(loop);
  if (sums.empty()) return nullptr;
  const auto function =
      Trace(loop.name, nullptr, inputs, [&](const Tensors& given) { return Deferral(loop, given).Apply(sums); });
  return function.ok() ? (*function)->Finish() : nullptr;
}

}  // namespace loopgrad::internal
