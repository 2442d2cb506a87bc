#include "loopgrad/transforms/defer_products.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/operators.h"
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
  const FuncGraph& body = *BodyOf(loop);
  absl::flat_hash_map<Port, int> uses;
  for (Port result : body.results()) ++uses[result];
  for (NodeId id = 0; id < body.size(); ++id) {
    for (Port input : body.node(id).inputs) ++uses[input];
  }
  const std::vector<bool> is_tested = CondOf(loop)->Needed({CondOf(loop)->results()[0].node});
  std::vector<Accumulation> found;
  for (int i = 0; i < body.argument_count(); ++i) {
    const Type& type = body.type(body.argument(i));
    if (!type.is_float() || !type.is_static() || type.rank() != 2 || type.element_count().value() < kMinElements ||
        uses[body.argument(i)] != 1 || is_tested[CondOf(loop)->arguments()[i]]) {
      continue;
    }
    Accumulation sum{i};
    for (std::vector<Port> pending = {body.results()[i]}; !pending.empty();) {
      const Port port = pending.back();
      pending.pop_back();
      const Node& node = body.node(port.node);
      const bool is_own = uses[port] == 1 && node.typing == Typing::kStatic && body.type(port).SameShape(type);
      if (is_own && node.op->name == "AddV2") {
        pending.insert(pending.end(), node.inputs.rbegin(), node.inputs.rend());
      } else if (is_own && node.op->name == "MatMul" && DepthOf(body, node) > 0 &&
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
  Deferral(const Node& loop, Tensors inputs)
      : loop_(loop),
        inputs_(std::move(inputs)),
        cond_(CondOf(loop)->Clone()),
        body_(BodyOf(loop)->Clone()),
        results_(body_->results()) {}

  Tensors Apply(const std::vector<Accumulation>& sums) && {
    const size_t count = inputs_.size();
    for (const Accumulation& sum : sums) RewriteBody(sum);
    body_->set_results(results_);
    Node loop = loop_;
    SetFunctions(loop, {cond_->Finish(), body_->Finish()});
    Tensors outputs = ApplyToTensors(*loop.op, inputs_, loop.attrs, loop.name).all(std::ssize(inputs_));
    if (!outputs[0].ok()) return outputs;
    size_t next = count;
    for (const Accumulation& sum : sums) {
      for (size_t k = 0; k < sum.products.size(); ++k, next += 3) {
        const Stage rest{.left = outputs[next + 1], .right = outputs[next + 2], .count = outputs[next]};
        outputs[sum.variable] = rest.Trimmed().AddedTo(outputs[sum.variable]);
      }
    }
    outputs.resize(count);
    return outputs;
  }

 private:
  // A new loop variable that starts as zeros.
  Tensor AddVariable(DType dtype, const std::vector<int64_t>& sizes) {
    const Context outside(GraphOf(inputs_[0]));
    inputs_.push_back(Op("BroadcastTo", {EagerTensor(Array::Scalar(dtype, 0)), sizes}));
    const Type type = Type::Tensor(dtype, ToDims(sizes));
    cond_->AddArgument(type, "staged");
    return TensorAt(*body_, body_->AddArgument(type, "staged"));
  }

  // The staged factors with this trip's added, which is input i of `product`.
  Tensor WithFactor(const Node& product, int i, const Tensor& count) {
    Tensor factor = TensorAt(*body_, product.inputs[i]);
    if (i == 0 ? !product.attrs.Bool("transpose_a") : product.attrs.Bool("transpose_b"))
      factor = Op("Transpose", {factor, {1, 0}});
    const Sizes sizes = TypeOf(factor).sizes();
    const Tensor staged = AddVariable(factor.dtype(), {kFullDepth / sizes[0], sizes[0], sizes[1]});
    return Op("TensorScatterUpdate", {staged, Op("Reshape", {count, {1}}), factor});
  }

  void RewriteBody(const Accumulation& sum) {
    const Context in_body(body_.get());
    Tensor total;
    for (Port term : sum.other_terms) total = total.defined() ? total + TensorAt(*body_, term) : TensorAt(*body_, term);
    for (NodeId id : sum.products) {
      const Tensor count = AddVariable(kInt32, {});
      const Stage stage{WithFactor(body_->node(id), 0, count), WithFactor(body_->node(id), 1, count), count + 1};
      const Tensor is_full = stage.count == static_cast<int>(stage.capacity());
      total = If(is_full, [&] { return stage.AddedTo(total); }, [&] { return total; });
      for (const Tensor& next : {Op("SelectV2", {is_full, 0, stage.count}), stage.left, stage.right})
        results_.push_back(PortOf(next));
    }
    results_[sum.variable] = PortOf(total);
  }

  const Node& loop_;
  Tensors inputs_;
  std::shared_ptr<FuncGraph> cond_;
  std::shared_ptr<FuncGraph> body_;
  std::vector<Port> results_;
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
