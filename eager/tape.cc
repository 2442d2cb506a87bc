#include "loopgrad/eager/tape.h"

#include <algorithm>

#include "loopgrad/eager/tape_state.h"
#include "loopgrad/gradients/differentiate.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/state/variable_handles.h"

namespace loopgrad {
namespace internal {

TapeState::TapeState(Kind kind, const TapeOptions& options) : Listener(kind), options_(options) {
  if (GraphBuilder* graph = Context::Current().graph()) graph_ = graph->shared_from_this();
  Reset();
}

absl::Status TapeState::StartRecording() {
  if (is_started()) return absl::FailedPreconditionError("the tape is recording already");
  if (Context::Current().graph() != graph_.get()) {
    return absl::FailedPreconditionError("a tape records only where it was made: in that graph, or outside all graphs");
  }
  Start();
  if (in_graph_) in_graph_->Switch();
  return absl::OkStatus();
}

void TapeState::StopRecording() {
  if (in_graph_ && is_started()) in_graph_->Switch();
  Stop();
}

void TapeState::Reset() {
  history_ = std::make_shared<History>();
  variables_.clear();
  first_versions_.clear();
  if (graph_ == nullptr) return;
  in_graph_.emplace(*graph_, options_.watch_accessed_variables);
  if (!is_started()) in_graph_->Switch();
}

void TapeState::Watch(const Tensor& tensor) {
  if (!tensor.ok() || history_ == nullptr) return;
  const Type type = TypeOf(tensor);
  if (!type.is_resource() && !type.is_differentiable()) return;
  if (in_graph_) return in_graph_->Watch(tensor);
  if (GraphOf(tensor)) return;
  if (!type.is_resource()) return history_->Watch(tensor);
  // In a replica, a mirrored variable is watched as the one that holds all the copies.
  if (const auto mirrored = ValueOf(tensor)->whole_variable()->mirrored.lock();
      mirrored && mirrored->OwnCopy() == ValueOf(tensor)->variable())
    return Watch(EagerTensor(Value(mirrored)));
  const auto [version, is_new] = first_versions_.try_emplace(IdOf(tensor), Versioned(tensor));
  if (!is_new) return;
  history_->Watch(version->second);
  const VariableState& whole = *ValueOf(tensor)->whole_variable();
  if (whole.copies.empty() || whole.OwnCopy() != nullptr) return variables_.push_back(tensor);
  // Across replicas, each local copy is.
  for (const std::shared_ptr<VariableState>& copy : whole.copies) Watch(EagerTensor(Value(copy)));
}

std::vector<Variable> TapeState::Variables() const {
  std::vector<Variable> variables;
  for (const Tensor& handle : in_graph_ ? in_graph_->Variables() : variables_) {
    variables.push_back(VariableAccess::Of(handle));
  }
  return variables;
}

bool TapeState::Follows(const Tensor& tensor) const {
  return kind() == Kind::kTape && history_ &&
         (history_->Follows(tensor) || (options_.watch_accessed_variables && IsTrainable(tensor)));
}

void TapeState::SeeVariable(const Tensor& handle) {
  if (options_.watch_accessed_variables && history_ && !first_versions_.contains(IdOf(handle))) Watch(handle);
}

void TapeState::Hear(const Operation& operation) {
  if (history_) history_->Record(operation);
}

absl::StatusOr<Tensors> TapeState::Answer(const Tensors& ys, const Tensors& xs, const Tensors& cotangents) {
  if (history_ == nullptr) {
    return absl::FailedPreconditionError("the tape has given its one answer; make it persistent to ask again");
  }
  if (cotangents.size() != ys.size()) {
    return InvalidArgument(ys.size(), " tensors need as many cotangents, but there are ", cotangents.size());
  }
  const Tensors ends = Joined(ys, xs);
  LG_RETURN_IF_ERROR(FirstError(ends));
  if (!in_graph_ && TargetGraph(Joined(ends, cotangents))) {
    return InvalidArgument("a tape that was made outside a graph cannot be asked in one; make it inside");
  }
  const std::shared_ptr<History> history = history_;
  if (!options_.persistent) {
    StopRecording();
    history_.reset();
  }
  if (in_graph_) return AnswerInGraph(ys, xs, cotangents);
  Tensors sources = xs;
  for (Tensor& source : sources) {
    if (const auto version = first_versions_.find(IdOf(source)); version != first_versions_.end())
      source = version->second;
  }
  return history->Backward(ys, sources, cotangents, !options_.persistent);
}

absl::StatusOr<Tensors> TapeState::AnswerInGraph(const Tensors& ys, const Tensors& xs,
                                                 const Tensors& cotangents) const {
  Tensors targets;
  Tensors seeds;
  for (size_t i = 0; i < ys.size(); ++i) {
    if (!TypeOf(ys[i]).is_differentiable()) continue;
    targets.push_back(ys[i]);
    seeds.push_back(cotangents[i]);
  }
  LG_ASSIGN_OR_RETURN(Tensors gradients, in_graph_->Connected(targets, xs));
  Tensors sources;
  std::ranges::copy_if(gradients, std::back_inserter(sources), &Tensor::defined);
  if (sources.empty()) return gradients;
  const Watching watching = in_graph_->watching();
  const Tensors derived = Differentiate({.ys = targets, .xs = sources, .watching = &watching}, seeds);
  LG_RETURN_IF_ERROR(FirstError(derived));
  auto next = derived.begin();
  for (Tensor& gradient : gradients) {
    if (gradient.defined()) gradient = *next++;
  }
  return gradients;
}

}  // namespace internal

using internal::Listener;

GradientTape::GradientTape(const TapeOptions& options)
    : tape_(std::make_shared<internal::TapeState>(Listener::Kind::kTape, options)) {
  Start().IgnoreError();  // A new tape can always start.
}

GradientTape::~GradientTape() { Stop(); }

void GradientTape::Watch(const Tensor& x) { tape_->Watch(x); }

std::vector<Variable> GradientTape::WatchedVariables() const { return tape_->Variables(); }

void GradientTape::Stop() { tape_->StopRecording(); }

absl::Status GradientTape::Start() { return tape_->StartRecording(); }

void GradientTape::Reset() { tape_->Reset(); }

Tensor GradientTape::Gradient(const Tensor& y, const Tensor& x, Unconnected unconnected) {
  return Vjp({y}, {x}, {Tensor()}, unconnected)[0];
}

Tensor GradientTape::Gradient(const Tensor& y, const Variable& x, Unconnected unconnected) {
  return Gradient(y, x.handle(), unconnected);
}

std::vector<Tensor> GradientTape::Gradients(const Tensor& y, const std::vector<Tensor>& xs, Unconnected unconnected) {
  return Vjp({y}, xs, {Tensor()}, unconnected);
}

std::vector<Tensor> GradientTape::Gradients(const Tensor& y, const std::vector<Variable>& xs, Unconnected unconnected) {
  std::vector<Tensor> handles;
  handles.reserve(xs.size());
  for (const Variable& x : xs) handles.push_back(x.handle());
  return Gradients(y, handles, unconnected);
}

std::vector<Tensor> GradientTape::Vjp(const std::vector<Tensor>& ys, const std::vector<Tensor>& xs,
                                      const std::vector<Tensor>& cotangents, Unconnected unconnected) {
  absl::StatusOr<std::vector<Tensor>> gradients = tape_->Answer(ys, xs, cotangents);
  if (!gradients.ok()) return {xs.size(), Tensor(gradients.status())};
  for (size_t i = 0; i < xs.size() && unconnected == Unconnected::kZeros; ++i) {
    if (!(*gradients)[i].defined()) (*gradients)[i] = internal::ZerosOf(xs[i]);
  }
  return *std::move(gradients);
}

VariableWatcher::VariableWatcher()
    : tape_(std::make_shared<internal::TapeState>(Listener::Kind::kWatcher, TapeOptions())) {
  tape_->StartRecording().IgnoreError();  // A new tape can always start.
}

VariableWatcher::~VariableWatcher() { tape_->StopRecording(); }

std::vector<Variable> VariableWatcher::WatchedVariables() const { return tape_->Variables(); }

}  // namespace loopgrad
