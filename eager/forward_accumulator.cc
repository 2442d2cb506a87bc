#include "loopgrad/eager/forward_accumulator.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "loopgrad/eager/graph_watch.h"
#include "loopgrad/eager/history.h"
#include "loopgrad/eager/ledger.h"
#include "loopgrad/eager/listeners.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/tangent_rules.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/linalg/ties.h"

namespace loopgrad {
namespace internal {
namespace {

// An accumulator otherwise keeps nothing of the past, so what it keeps after a tie is bounded.
constexpr int64_t kMaxOpsAfterTie = 1000;

// Those of the results of one operation.
struct Tangents : Note {
  Tensors tensors;
};

bool AreOne(const Tensor& a, const Tensor& b) {
  return GraphOf(a) == GraphOf(b) && PortOf(a) == PortOf(b) && IdOf(a) == IdOf(b);
}

Tensors TangentsOf(const Operation& operation, const Tensors& tangents) {
  const OpValues values(operation.inputs, operation.outputs, operation.attrs);
  if (operation.rule) return operation.rule->forward(values, tangents);
  const Node node{.op = operation.op};
  if (PassesDerivativeOn(node)) return tangents;
  if (!HasOwnTangents(*node.op)) return {operation.outputs.size(), Tensor(NoDerivative(node))};
  Tensors results = OwnTangents(*node.op, values, tangents);
  const absl::Status ties = GivesVectors(*node.op, operation.attrs) ? RefuseTies(operation.outputs) : absl::OkStatus();
  if (!ties.ok()) std::fill(results.begin() + 1, results.end(), Tensor(ties));
  return results;
}

}  // namespace

class Accumulator final : public Listener {
 public:
  Accumulator(const Tensors& primals, const Tensors& tangents) : Listener(Kind::kAccumulator) {
    if (GraphBuilder* graph = TargetGraph(primals)) in_graph_.emplace(*graph, /*watches_variables=*/false);
    status_ = Seed(primals, tangents);
  }

  // Undefined for zero.
  absl::StatusOr<Tensor> Answer(const Tensor& y) {
    LG_RETURN_IF_ERROR(status_);
    LG_RETURN_IF_ERROR(y.status());
    if (in_graph_) return AnswerInGraph(y);
    if (GraphOf(y)) return InvalidArgument("an accumulator that was made outside a graph knows nothing of ", y);
    const Tensor tangent = Find(Versioned(y));
    return tangent.defined() && !tangent.ok() ? AcrossTies(y, tangent) : tangent;
  }

  bool Follows(const Tensor& tensor) const override { return Find(tensor).defined(); }

  void Hear(const Operation& operation) override {
    if (std::ranges::none_of(operation.inputs, [&](const Tensor& input) { return Follows(input); })) return;
    Tensors tangents;
    for (const Tensor& input : operation.inputs) tangents.push_back(Find(input));
    NoteIfAfterTie(operation);
    auto note = std::make_unique<Tangents>();
    const auto failed = std::ranges::find_if(tangents, [](const Tensor& t) { return t.defined() && !t.ok(); });
    if (failed != tangents.end()) {
      note->tensors.assign(operation.outputs.size(), *failed);
    } else {
      note->tensors = TangentsOf(operation, tangents);
      for (Tensor& tangent : note->tensors) {
        if (!tangent.defined() || tangent.ok()) continue;
        tangent = Tensor(DerivativeError(operation.op, operation.rule.get(), operation.location, tangent.status()));
      }
    }
    ledger_.Add(operation.outputs, std::move(note));
  }

 private:
  absl::Status Seed(const Tensors& primals, const Tensors& tangents) {
    if (primals.size() != tangents.size()) {
      return InvalidArgument(primals.size(), " tensors need as many tangents, but there are ", tangents.size());
    }
    LG_RETURN_IF_ERROR(FirstError(Joined(primals, tangents)));
    for (size_t i = 0; i < primals.size(); ++i) {
      const Tensor& primal = primals[i];
      if (!TypeOf(primal).is_differentiable()) return InvalidArgument("only floats have derivatives, unlike ", primal);
      LG_ASSIGN_OR_RETURN(const Tensor tangent, FitDerivative(tangents[i], primal));
      if (!in_graph_ && GraphOf(tangent)) return InvalidArgument("an eager tensor cannot have the tangent ", tangent);
      const auto is_same = [&](const Tensor& other) { return AreOne(primal, other); };
      if (in_graph_ ? std::ranges::any_of(primals_, is_same)
                    : !seeds_.emplace(IdOf(Versioned(primal)), tangent).second) {
        return InvalidArgument("primal ", i, " is named twice; add its tangents instead");
      }
      if (!in_graph_) continue;
      in_graph_->Watch(primal);
      primals_.push_back(primal);
      tangents_.push_back(tangent);
    }
    return absl::OkStatus();
  }

  Tensor Find(const Tensor& tensor) const {
    if (const Note* note = ledger_.Find(tensor)) {
      return static_cast<const Tangents*>(note)->tensors[TensorAccess::State(tensor)->result_index];
    }
    const auto seed = seeds_.find(IdOf(tensor));
    return seed == seeds_.end() ? Tensor() : seed->second;
  }

  // Other listeners would miss how a tangent is made if that happened only when it is asked for.
  void NoteIfAfterTie(const Operation& operation) {
    if (after_tie_->recorded() == kMaxOpsAfterTie || Listeners::Current()->all().size() > 1) {
      if (after_tie_->recorded() > 0) after_tie_ = std::make_unique<History>();
      return;
    }
    if (!after_tie_->FollowsTie(operation)) return;
    for (const Tensor& input : operation.inputs) {
      if (Follows(input)) after_tie_->Watch(input);
    }
    after_tie_->Record(operation);
  }

  // The tangent of `y` if it was a tie that led to the `refusal`, and else that again.
  Tensor AcrossTies(const Tensor& y, const Tensor& refusal) {
    const std::vector<const Entry*> entries = after_tie_->EntriesSinceTie(y);
    if (!ShouldReplay(entries)) return refusal;
    std::vector<TensorId> xs;
    Tensors tangents;
    for (const Entry::Input* input : InputsFromOutside(entries)) {
      xs.push_back(input->id);
      tangents.push_back(Find(InputOf(*input)));
    }
    Pause pause;
    pause.Add(*this);
    return Replay(entries, {IdOf(y)}, xs, [&](const Tensors& results, const Tensors& sources) {
      return PushForward({results, sources}, tangents);
    })[0];
  }

  absl::StatusOr<Tensor> AnswerInGraph(const Tensor& y) const {
    if (!TypeOf(y).is_differentiable()) return Tensor();
    LG_ASSIGN_OR_RETURN(const Tensors connected, in_graph_->Connected({y}, primals_));
    Tensors xs;
    Tensors tangents;
    for (size_t i = 0; i < connected.size(); ++i) {
      if (!connected[i].defined()) continue;
      xs.push_back(connected[i]);
      tangents.push_back(tangents_[i]);
    }
    const Watching watching = in_graph_->watching();
    return xs.empty() ? Tensor() : PushForward({.ys = {y}, .xs = xs, .watching = &watching}, tangents)[0];
  }

  absl::Status status_;
  // Outside a graph.
  absl::flat_hash_map<TensorId, Tensor> seeds_;
  Ledger ledger_;
  std::unique_ptr<History> after_tie_ = std::make_unique<History>();
  // In a graph.
  std::optional<GraphWatch> in_graph_;
  Tensors primals_;
  Tensors tangents_;
};

}  // namespace internal

ForwardAccumulator::ForwardAccumulator(const Tensor& primal, const Tensor& tangent)
    : ForwardAccumulator(std::vector{primal}, std::vector{tangent}) {}

ForwardAccumulator::ForwardAccumulator(const std::vector<Tensor>& primals, const std::vector<Tensor>& tangents)
    : accumulator_(std::make_shared<internal::Accumulator>(primals, tangents)) {
  accumulator_->Start();
}

ForwardAccumulator::~ForwardAccumulator() { accumulator_->Stop(); }

Tensor ForwardAccumulator::Jvp(const Tensor& y, Unconnected unconnected) const {
  const absl::StatusOr<Tensor> tangent = accumulator_->Answer(y);
  if (!tangent.ok()) return Tensor(tangent.status());
  return tangent->defined() || unconnected == Unconnected::kUndefined ? *tangent : internal::ZeroTangent(y);
}

}  // namespace loopgrad
