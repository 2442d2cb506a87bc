#include "loopgrad/gradients/body_gradient.h"

#include <algorithm>

#include "loopgrad/gradients/rules.h"
#include "loopgrad/gradients/sweep.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/rewriter.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {
namespace {

using Kind = Provenance::Kind;
using Way = Supply::Way;

Frame InnerFrame(Frame& outer, const Node& owner, GraphBuilder& forward, GraphBuilder& backward, Activity activity) {
  Frame frame{.job = outer.job,
              .forward = forward,
              .backward = backward,
              .activity = std::move(activity),
              .is_root = false,
              .runs_once = outer.runs_once && owner.op->role == Role::kCall,
              .loop = outer.loop,
              .path = outer.path + owner.name + "/"};
  if (owner.op->role == Role::kWhile) {
    frame.loop = static_cast<int>(outer.job.explanation.loops.size());
    outer.job.explanation.loops.push_back({.name = outer.path + owner.name});
  } else {
    frame.path_in_loop = outer.path_in_loop + owner.name + "/";
  }
  return frame;
}

// Adds a read of the old rows to `body` for each scatter that can be undone. A small state is quicker to store.
std::vector<Undo> FindUndos(const BodySite& site, GraphBuilder& body) {
  constexpr int64_t kMinElements = 128;
  const Context context(&body);
  std::vector<Undo> undos;
  for (int i = 0; site.is_loop() && i < site.operand_count; ++i) {
    const Node scatter = body.node(SourceOf(body, body.results()[i]).node);
    if (!Is(scatter, {"TensorScatterUpdate", "TensorScatterAdd", "TensorScatterMin", "TensorScatterMax"}) ||
        scatter.typing == Typing::kDeferred || SourceOf(body, scatter.inputs[0]) != body.argument(i) ||
        body.type(body.argument(i)).element_count().most() < kMinElements) {
      continue;
    }
    const Port indices = SourceOf(body, scatter.inputs[1]);
    const Tensor old_rows =
        ApplyOp("GatherNd", {TensorAt(body, body.argument(i)), TensorAt(body, indices)}, {}, scatter.name + "/old")[0];
    if (old_rows.ok()) undos.push_back({i, indices, PortOf(old_rows)});
  }
  // No undo may wait for another.
  std::erase_if(undos, [&, all = undos](const Undo& undo) {
    return std::ranges::count(all, body.ArgumentIndex(undo.indices.node), &Undo::variable) > 0;
  });
  return undos;
}

}  // namespace

BodyGradient::BodyGradient(Frame& outer, NodeId owner, const FuncGraph& body, Activity activity)
    : outer_(outer),
      site_{outer.forward, owner, outer.provenance, false, outer.loop != Frame::kNoLoop},
      original_size_(body.size()),
      forward_(GraphBuilder::CopyOf(body)),
      sketch_(GraphBuilder::Create(body.name() + "_grad", forward_.get())),
      frame_(InnerFrame(outer, site_.node(), *forward_, *sketch_, std::move(activity))) {
  site_.in_loop = frame_.loop != Frame::kNoLoop;
  frame_.provenance = TraceProvenance(site_, *forward_);
}

bool BodyGradient::is_call() const { return site_.node().op->role == Role::kCall; }

absl::Status BodyGradient::Sketch(absl::Span<const Port> seeded, absl::Span<const int> wanted) {
  const Context context(sketch_.get());
  Sweep sweep(frame_, {});
  sweep.JoinTwins();
  for (Port port : seeded) {
    seeds_.push_back(sketch_->AddArgument(DerivativeType(forward_->type(port)), "cotangent"));
    sweep.Add(port, TensorAt(*sketch_, seeds_.back()));
  }
  LG_RETURN_IF_ERROR(sweep.Run());
  Tensors results;
  for (int i : wanted) {
    const Tensor sum = sweep.Sum(forward_->argument(i));
    results.push_back(sum.defined() ? sum : ZerosOf(TensorAt(*forward_, forward_->argument(i))));
  }
  for (const Tape& tape : frame_.tapes) results.push_back(tape.backward_out);
  return sketch_->AddResults(results);
}

absl::Status BodyGradient::Plan(absl::Span<const Port> seeded, absl::Span<const int> wanted) {
  LG_RETURN_IF_ERROR(Sketch(seeded, wanted));
  const std::vector<bool> is_read = sketch_->NeededByResults();
  std::vector<Port> needed;
  for (const auto& [port, argument] : sketch_->captures()) {
    if (is_read[argument]) needed.push_back(port);
  }
  undos_ = FindUndos(site_, *forward_);
  frame_.provenance = TraceProvenance(site_, *forward_);
  LG_ASSIGN_OR_RETURN(supplies_, PlanTape({site_, *forward_, frame_.provenance, needed, undos_, frame_.job.options.tape,
                                           /*results_are_free=*/outer_.runs_once, frame_.job.is_in_problem}));
  if (site_.in_loop) Explain(needed);
  for (const Supply& supply : supplies_) Record(supply);
  return forward_->status();
}

// Does the forward pass's part of a supply.
void BodyGradient::Record(const Supply& supply) {
  const Node& node = forward_->node(supply.port.node);
  if (supply.way == Way::kDirect && frame_.provenance[supply.port.node].kind == Kind::kOuterRead) {
    const int handle = frame_.provenance[SourceOf(*forward_, node.inputs[0]).node].argument;
    values_[supply.port] = ReadBeforehand(site_, node, site_.input(handle));
    reads_.push_back(PortOf(values_[supply.port]).node);
  }
  if (supply.way != Way::kAccumulated || is_call()) return;
  const Type& type = forward_->type(supply.port);
  Tape& tape = frame_.tapes[tape_of_[supply.port] = frame_.OpenTape(type)];
  const Context context(forward_.get());
  tape.forward_out =
      ApplyOp("TensorListPushBack", {tape.forward_in, TensorAt(*forward_, supply.port)}, {}, node.name + "/push")[0];
  if (!type.is_static()) frame_.stored_bytes.reset();
  if (frame_.stored_bytes)
    *frame_.stored_bytes += type.element_count().value() * static_cast<int64_t>(SizeOf(type.dtype()));
}

void BodyGradient::Explain(absl::Span<const Port> needed) const {
  std::vector<Explanation::Value>& values = frame_.job.explanation.loops[frame_.loop].values;
  const auto name = [&](Port port) { return frame_.path_in_loop + forward_->TensorName(port); };
  for (const Supply& supply : supplies_) {
    const Provenance& provenance = frame_.provenance[supply.port.node];
    // The loop itself accounts for what its branches and calls take from it and give to it.
    const bool crosses = supply.way == Way::kDirect ? provenance.kind == Kind::kOuter && !site_.is_loop()
                                                    : supply.way == Way::kAccumulated && is_call();
    if (crosses) continue;
    const Reason reason = ReasonFor(supply, forward_->node(supply.port.node), provenance);
    values.push_back({name(supply.port), std::string(reason.how), std::string(reason.why)});
  }
  for (Port port : needed) {
    const Port source = SourceOf(*forward_, port);
    if (source != port) values.push_back({name(port), "identity", Text("it is a copy of ", name(source))});
  }
}

absl::StatusOr<Function> BodyGradient::FinishForward() {
  std::vector<NodeId> roots = forward_->arguments();
  for (NodeId id = 0; id < original_size_; ++id) roots.push_back(id);
  for (Port result : forward_->results()) roots.push_back(result.node);
  return Rebuild(*forward_, CopyNode, {.kept = forward_->Needed(roots)});
}

Tensors BodyGradient::EmitBackward(const Tensors& seeds, absl::Span<Tensor> lists, const Provider& provide) {
  for (const Supply& supply : supplies_) {
    const Port port = supply.port;
    if (supply.way == Way::kAccumulated && !is_call()) {
      values_[port] = PopFrom(lists[tape_of_[port]], forward_->type(port), forward_->node(port.node).name);
    } else if (values_.contains(port) && supply.way != Way::kExistingList && supply.way != Way::kCarried) {
      continue;
    } else if (supply.way == Way::kHoisted) {
      const Context outside(&outer_.backward);
      Recompute(port.node);
    } else if (supply.way == Way::kRecomputed) {
      Recompute(port.node);
    } else if (supply.way == Way::kUndone) {
      const Undo& undo = *std::ranges::find(undos_, supply.variable, &Undo::variable);
      values_[port] = Scatter("TensorScatterUpdate", Supplied(forward_->results()[undo.variable]),
                              Supplied(undo.indices), Supplied(undo.old_rows));
    } else {
      values_[port] = supply.way == Way::kDirect ? Direct(supply, provide) : provide(supply);
    }
  }

  absl::flat_hash_map<NodeId, Tensor> given;
  for (size_t i = 0; i < seeds.size(); ++i) given[seeds_[i].node] = seeds[i];
  for (const auto& [port, argument] : sketch_->captures()) {
    if (values_.contains(SourceOf(*forward_, port))) given[argument] = Supplied(port);
  }
  std::vector<size_t> threaded;
  for (size_t t = 0; t < lists.size(); ++t) {
    if (!frame_.tapes[t].backward_in.defined()) continue;
    given[PortOf(frame_.tapes[t].backward_in).node] = lists[t];
    threaded.push_back(t);
  }
  Tensors arguments;
  for (NodeId id : sketch_->arguments()) arguments.push_back(given[id]);
  Tensors results = Inline(*sketch_, arguments);
  const size_t count = results.size() - threaded.size();
  for (size_t k = 0; k < threaded.size(); ++k) lists[threaded[k]] = results[count + k];
  results.resize(count);
  return results;
}

Tensor BodyGradient::Direct(const Supply& supply, const Provider& provide) const {
  const Provenance& provenance = frame_.provenance[supply.port.node];
  const Type& type = forward_->type(supply.port);
  switch (provenance.kind) {
    case Kind::kConstant:
      return EagerTensor(*forward_->ConstantAt(supply.port));
    case Kind::kKnown:
      return EagerTensor(Array::FromInts(type.dtype(), type.sizes(), *type.known_values()));
    case Kind::kOuter:
      return TensorAt(site_.outer, site_.input(provenance.argument));
    case Kind::kOuterShape: {
      const Context outside(&outer_.backward);
      return OuterShape(site_, *forward_, supply.port.node);
    }
    default:
      return provide(supply);
  }
}

void BodyGradient::Recompute(NodeId id) {
  const Node& node = forward_->node(id);
  Tensors inputs;
  for (Port input : node.inputs) inputs.push_back(Supplied(input));
  const Results results = Reapply(node, inputs);
  for (int i = 0; i < std::ssize(node.outputs); ++i) values_.try_emplace(Port{id, i}, results[i]);
}

Tensor PopFrom(Tensor& list, const Type& type, std::string_view name) {
  const Tensor shape = ElementShapeTensor(type.is_tensor() ? type.shape() : Shape::UnknownRank());
  const Results popped = ApplyOp("TensorListPopBack", {list, shape}, OfElements(type.dtype()), Text(name, "/pop"));
  list = popped[0];
  return popped[1];
}

}  // namespace loopgrad::internal
