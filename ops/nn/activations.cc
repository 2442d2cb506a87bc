#include "loopgrad/ops/nn/activations.h"

#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/math/careful.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/elementwise_rows.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// From Klambauer et al., "Self-Normalizing Neural Networks" (2017).
constexpr double kSeluScale = 1.0507009873554805;
constexpr double kSeluDepth = 1.7580993408473768;

// A function of each element, and the op "<name>Grad" in which TensorFlow writes its derivative.
struct Activation {
  const char* name;
  const char* declarations = "T in float";
  Cost cost = Cost::kCheap;
  Tensor (*formula)(const Tensor& x, const Attrs& attrs);
  // `d` times the slope, given the function's input, or its result if `slope_reads_result`.
  Tensor (*slope)(const Tensor& d, const Tensor& at, const Attrs& attrs);
  bool slope_reads_result = true;
  // What files call the second input of the Grad op.
  const char* slope_input = "features";
};

void AddActivation(OpTable& table, const Activation& f) {
  const std::string gradient = Text(f.name, "Grad");
  table.Add({.name = f.name,
             .signature = Text("features: T -> activations: T; ", f.declarations).c_str(),
             .traits = kElementwise,
             .cost = f.cost,
             .shape = BroadcastShape,
             .expand = [f](const ExpandContext& c) { return Tensors{f.formula(c.input(0), c.attrs())}; },
             .partial =
                 [f, gradient](const OpValues& op, int, const Tensor& d) {
                   return Op(gradient, {d, f.slope_reads_result ? op.output() : op.input(0)}, op.attrs());
                 }});
  table.Add({.name = gradient,
             .signature = Text("gradients: T, ", f.slope_input, ": T -> backprops: T; ", f.declarations).c_str(),
             .traits = kElementwise,
             .shape = BroadcastShape,
             .expand = [f](const ExpandContext& c) { return Tensors{f.slope(c.input(0), c.input(1), c.attrs())}; }});
}

float Alpha(const Attrs& attrs) { return attrs.Get<float>("alpha"); }

// Each comparison faces so that NaN comes out as NaN.
void AddRectifiers(OpTable& table) {
  AddActivation(table, {.name = "Relu",
                        .declarations = "T in numeric",
                        .formula = [](const Tensor& x, const Attrs&) { return Where(x <= 0, 0, x); },
                        .slope = [](const Tensor& d, const Tensor& y, const Attrs&) { return Where(y > 0, d, 0); }});
  AddActivation(table,
                {.name = "Relu6",
                 .declarations = "T in numeric",
                 .formula = [](const Tensor& x, const Attrs&) { return Where(x >= 6, 6, Relu(x)); },
                 .slope = [](const Tensor& d, const Tensor& y, const Attrs&) { return Where(y > 0 && y < 6, d, 0); }});
  AddActivation(
      table, {.name = "LeakyRelu",
              .declarations = "T in float, alpha: float = 0.2",
              .formula = [](const Tensor& x, const Attrs& attrs) { return Where(x > 0, x, x * Alpha(attrs)); },
              .slope = [](const Tensor& d, const Tensor& x, const Attrs& a) { return Where(x > 0, d, d * Alpha(a)); },
              .slope_reads_result = false});
  AddActivation(table,
                {.name = "Elu",
                 .cost = Cost::kTranscendental,
                 .formula = [](const Tensor& x, const Attrs&) { return Where(x < 0, Exp(x) - 1, x); },
                 .slope = [](const Tensor& d, const Tensor& y, const Attrs&) { return d * Where(y < 0, y + 1, 1); },
                 .slope_input = "outputs"});
  AddActivation(table, {.name = "Selu",
                        .cost = Cost::kTranscendental,
                        .formula = [](const Tensor& x,
                                      const Attrs&) { return Where(x < 0, kSeluDepth * (Exp(x) - 1), kSeluScale * x); },
                        .slope = [](const Tensor& d, const Tensor& y,
                                    const Attrs&) { return d * Where(y < 0, y + kSeluDepth, kSeluScale); },
                        .slope_input = "outputs"});
}

absl::Status SoftmaxShape(ShapeContext& c) {
  if (c.input(0).rank() == 0) return InvalidArgument("its logits must have an axis");
  return c.Output(c.input(0));
}

Tensor SumOverClasses(const Tensor& x) { return Sum(x, -1, {.keep_dims = true}); }

// Logits with the same softmax, of which none is positive.
Tensor Lowered(const Tensor& logits) { return logits - Max(logits, -1, {.keep_dims = true}); }

Tensors ExpandSoftmax(const ExpandContext& c) {
  const Tensor weights = Exp(Lowered(c.input(0)));
  return {weights / SumOverClasses(weights)};
}

void SoftmaxVjp(VjpContext& c) {
  c.Add(0, Times(c.cotangent() - SumOverClasses(Times(c.cotangent(), c.output())), c.output()));
}

Tensors ExpandLogSoftmax(const ExpandContext& c) {
  const Tensor logits = Lowered(c.input(0));
  return {logits - Log(SumOverClasses(Exp(logits)))};
}

// The softmax shares its exponentials with the result, and waits for no logarithm.
void LogSoftmaxVjp(VjpContext& c) {
  c.Add(0, c.cotangent() - Times(SumOverClasses(c.cotangent()), Softmax(c.input(0))));
}

// TensorFlow takes the second result for the derivative of the first, which it is only if the labels sum to 1.
// Here the derivative is that of the formula, whatever the labels.
Tensors ExpandCrossEntropy(const ExpandContext& c) {
  Tensor logits = c.input(0);
  const Tensor& labels = c.input(1);
  const absl::StatusOr<Type> both = Broadcast(c.type(0), c.type(1));
  const absl::Status status = both.ok() ? CheckRank(*both, 2, "its features and labels together") : both.status();
  if (!status.ok()) return {Tensor(status)};
  if (c.type(0).rank() < 1 || !c.type(0).dims().back().SameAs(both->dim(1))) {
    logits = Op("BroadcastTo", {logits, Op("BroadcastArgs", {ShapeOf(logits), ShapeOf(labels)})});
  }
  return {SoftmaxCrossEntropy(logits, labels), Softmax(logits) - labels};
}

Tensor SparseLoss(const Operand& logits, const Operand& labels, int64_t label_rank) {
  return -Op("GatherV2", {LogSoftmax(logits), labels, label_rank}, {{"batch_dims", label_rank}});
}

Tensors ExpandSparseCrossEntropy(const ExpandContext& c) {
  absl::Status status = CheckRank(c.type(0), 2, "its features");
  status.Update(CheckRank(c.type(1), 1, "its labels"));
  if (!status.ok()) return {Tensor(status)};
  // The derivative of a gather needs the ranks.
  const Tensor logits = c.type(0).has_rank() ? c.input(0) : EnsureShape(c.input(0), {kUnknownDim, kUnknownDim});
  const Tensor labels = c.type(1).has_rank() ? c.input(1) : EnsureShape(c.input(1), {kUnknownDim});
  return {SparseLoss(logits, labels, 1), Softmax(logits) - OneHot(labels, DimOf(logits, 1), logits.dtype())};
}

}  // namespace

void AddActivationOps(OpTable& table) {
  AddRectifiers(table);
  table.Add({.name = "Softmax",
             .signature = "logits: T -> softmax: T; T in float",
             .cost = Cost::kTranscendental,
             .shape = SoftmaxShape,
             .expand = ExpandSoftmax,
             .vjp = SoftmaxVjp});
  table.Add({.name = "LogSoftmax",
             .signature = "logits: T -> logsoftmax: T; T in float",
             .cost = Cost::kTranscendental,
             .shape = SoftmaxShape,
             .expand = ExpandLogSoftmax,
             .vjp = LogSoftmaxVjp});
  table.Add({.name = "SoftmaxCrossEntropyWithLogits",
             .signature = "features: T, labels: T -> loss: T, backprop: T; T in float",
             .cost = Cost::kTranscendental,
             .expand = ExpandCrossEntropy});
  table.Add({.name = "SparseSoftmaxCrossEntropyWithLogits",
             .signature = "features: T, labels: Tlabels -> loss: T, backprop: T; T in float, Tlabels in integer",
             .traits = kMayFail,
             .cost = Cost::kTranscendental,
             .expand = ExpandSparseCrossEntropy});
}

}  // namespace internal

using internal::Op;

Tensor Relu(const Operand& x) { return Op("Relu", {x}); }
Tensor Relu6(const Operand& x) { return Op("Relu6", {x}); }
Tensor LeakyRelu(const Operand& x, float slope) { return Op("LeakyRelu", {x}, {{"alpha", slope}}); }
Tensor Elu(const Operand& x) { return Op("Elu", {x}); }
Tensor Selu(const Operand& x) { return Op("Selu", {x}); }
Tensor Softmax(const Operand& logits) { return Op("Softmax", {logits}); }
Tensor LogSoftmax(const Operand& logits) { return Op("LogSoftmax", {logits}); }

Tensor SoftmaxCrossEntropy(const Operand& logits, const Operand& targets) {
  return -Sum(targets * LogSoftmax(logits), -1);
}

Tensor SparseSoftmaxCrossEntropy(const Operand& logits, const Operand& labels) {
  const Tensor scores = logits.tensor();
  const Tensor classes = labels.tensor();
  if (const absl::Status status = internal::FirstError({scores, classes}); !status.ok()) return internal::Fail(status);
  const int rank = internal::TypeOf(classes).rank();
  if (rank < 0 || internal::TypeOf(scores).rank() != rank + 1) {
    return internal::Fail(internal::InvalidArgument("logits must have one axis more than their labels, but have shape ",
                                                    scores.shape(), " against ", classes.shape()));
  }
  return internal::SparseLoss(logits, labels, rank);
}

}  // namespace loopgrad
