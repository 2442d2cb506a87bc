#include "loopgrad/ops/state/collectives.h"

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/graph.h"
#include "loopgrad/graph/graph_builder.h"
#include "loopgrad/graph/replica_link.h"
#include "loopgrad/graph/tensor_state.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/gathering.h"
#include "loopgrad/ops/array/indexing.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/array/shapes_of.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/math/reductions.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

// What the replicas must agree on besides the shape, in the words of a message.
constexpr std::string_view kStepAttr = "_step";

absl::StatusOr<ReplicaLink*> CurrentLink() {
  if (ReplicaLink* link = ReplicaLink::Current()) return link;
  return absl::FailedPreconditionError("a collective works only inside Replicas::Run");
}

std::string StepOf(const Attrs& attrs) {
  const auto* step = attrs.FindAs<std::string>(kStepAttr);
  return step ? *step : "a collective";
}

absl::Status CollectiveKernel(KernelContext& c,
                              absl::StatusOr<Array> (ReplicaLink::*collective)(std::string_view, const Array&)) {
  LG_ASSIGN_OR_RETURN(ReplicaLink * link, CurrentLink());
  if (c.input(1).size() != 1 || c.input(1).IntAt(0) != link->place.count)
    return InvalidArgument("it was built for ", c.input(1).ToString(), " replicas, but there are ", link->place.count);
  LG_ASSIGN_OR_RETURN(Array result, (link->*collective)(StepOf(c.attrs()), c.input(0)));
  return c.SetOutput(0, std::move(result));
}

absl::Status SumShape(ShapeContext& c) {
  if (c.attrs().String("merge_op") != "Add" || c.attrs().String("final_op") != "Id")
    return Unimplemented("only the merge_op 'Add' with the final_op 'Id' is supported");
  if (IsEmulated(c.input(0).dtype())) return Unimplemented("loopgrad does not have this op for ", c.input(0).dtype());
  return c.Output(c.input(0).WithoutValues());
}

absl::Status GatherShape(ShapeContext& c) {
  const Type& x = c.input(0);
  if (!x.has_rank()) return c.Output(Type::Any(x.dtype()));
  if (x.rank() == 0) return InvalidArgument("a scalar has no rows; give it an axis");
  Dims dims(x.dims().begin(), x.dims().end());
  dims[0] = Dim();
  return c.Output(Type::Tensor(x.dtype(), std::move(dims)));
}

absl::Status ReplicaIdKernel(KernelContext& c) {
  LG_ASSIGN_OR_RETURN(const ReplicaLink* link, CurrentLink());
  return c.SetOutput(0, Array::Scalar(kInt32, link->place.id));
}

// TensorFlow pairs collectives by this key, where loopgrad goes by their order.
int32_t NewInstanceKey(const Tensor& x) {
  const GraphBuilder* graph = TargetGraph({x});
  return graph ? static_cast<int32_t>((std::hash<std::string>()(graph->name()) + graph->size()) % INT32_MAX) : 0;
}

Tensor Collective(std::string_view op, const Tensor& x, const Operand& count, const std::string& step,
                  Attrs attrs = {}) {
  attrs.Set(kStepAttr, step);
  return Op(op, {x, count, /*group_key=*/1, NewInstanceKey(x)}, attrs);
}

Tensor SumOverReplicas(const Tensor& x, const Operand& count, const std::string& step) {
  return Collective("CollectiveReduceV2", x, count, step,
                    {{"merge_op", std::string("Add")}, {"final_op", std::string("Id")}});
}

// Its own name keeps a replica that skips a backward pass from pairing this with its next collective.
Tensor SumOfCotangents(VjpContext& c) {
  return SumOverReplicas(c.cotangent(), c.input(1), Text("the derivative of ", StepOf(c.attrs())));
}

void GatherVjp(VjpContext& c) {
  const Tensor all = SumOfCotangents(c);
  const Tensor shape = ShapeOf(c.input(0));
  const Tensor rows =
      Collective("CollectiveGatherV2", ExpandDims(shape[0], 0), c.input(1), Text("the rows of ", StepOf(c.attrs())));
  const Tensor first =
      Sum(Where(Range(c.input(1)) < Op("XlaReplicaId", {}), Reshape(rows, ExpandDims(c.input(1), 0)), 0));
  c.Add(0, ReshapeAs(Op("Slice", {all, OneHot(0, Size(shape), kInt32) * first, shape}), c.input(0)));
}

// What `build` makes of the number of replicas. An error that stops one from taking part is passed on to the others.
Tensor Together(const Tensor& x, absl::FunctionRef<Tensor(int count)> build) {
  const absl::StatusOr<ReplicaLink*> link = CurrentLink();
  if (!link.ok()) return x.ok() ? Fail(link.status()) : x;
  Tensor result = x.ok() ? build((*link)->place.count) : x;
  if (!result.ok() && Context::Current().graph() == nullptr) (*link)->Abort(result.status());
  return result;
}

// `what` tells of the tensors that `x` is made of.
Tensor Reduced(const Tensor& x, Reduction reduction, const std::string& what) {
  return Together(x, [&](int count) {
    if (reduction == Reduction::kSum) return SumOverReplicas(x, count, "AllReduce" + what);
    if (reduction == Reduction::kMean) {
      return IsFloat(x.dtype()) ? SumOverReplicas(x, count, "the mean by AllReduce" + what) / count
                                : Fail(InvalidArgument("a mean needs floats, but got ", x));
    }
    const Tensor all = Collective("CollectiveGatherV2", ExpandDims(x, 0), count, "the maximum by AllReduce" + what);
    return Max(Reshape(all, Concatenate({Constant<int32_t>({count}, {1}), ShapeOf(x)})), {0});
  });
}

// Adding a negative zero changes no bit.
Tensor FromRoot(const Tensor& x, int root, int count, const std::string& step) {
  if (x.dtype() == kBool) return FromRoot(Cast(x, kInt32), root, count, step) != 0;
  return SumOverReplicas(Where(Op("XlaReplicaId", {}) == root, x, -0.0), count, step);
}

}  // namespace

Tensor AgreedOn(const Tensor& value, std::string_view variable) {
  return Together(value, [&](int count) {
    const std::string step = Text("a write to ", Quoted(variable));
    const Tensor first = FromRoot(value, 0, count, step);
    // Machines with different processors round differently.
    const double rounding = value.dtype() == kFloat32 ? 1e-5 : (value.dtype() == kFloat64 ? 1e-12 : 0);
    const Tensor differs =
        Any(IsNan(Cast(value, kFloat64)) != IsNan(Cast(first, kFloat64))) ||
        Any(Abs(value - first) > rounding * Max(Where(IsFinite(Cast(first, kFloat64)), Abs(first), 0)));
    Tensor check = Assert(SumOverReplicas(Cast(differs, kInt32), count, step) == 0,
                          Text("the replicas write different values to the mirrored variable ", Quoted(variable),
                               "; AllReduce the gradients first"));
    if (!check.ok()) return check;
    const ControlDependencies after({check});
    return Identity(first);
  });
}

void AddCollectiveOps(OpTable& table) {
  constexpr uint32_t kCollective =
      kHasEffects | kIsOrdered | kIsRepeatable | kMayFail | kLinear | kSetsOutputs | kTakesEveryDType;
  constexpr std::string_view kArguments =
      "input: T, group_size: int32, group_key: int32, instance_key: int32 -> data: T; ";
  table.Add({.name = "CollectiveReduceV2",
             .signature = Text(kArguments, "T in numeric, merge_op: string, final_op: string").c_str(),
             .traits = kCollective,
             .cost = Cost::kHeavy,
             .shape = SumShape,
             .kernel = [](KernelContext& c) { return CollectiveKernel(c, &ReplicaLink::Sum); },
             .vjp = [](VjpContext& c) { c.Add(0, SumOfCotangents(c)); }});
  table.Add({.name = "CollectiveGatherV2",
             .signature = Text(kArguments, "T in dense").c_str(),
             .traits = kCollective,
             .cost = Cost::kHeavy,
             .shape = GatherShape,
             .kernel = [](KernelContext& c) { return CollectiveKernel(c, &ReplicaLink::Gather); },
             .vjp = GatherVjp});
  // As an effect it is neither folded nor moved to another thread.
  table.Add({.name = "XlaReplicaId",
             .signature = "-> id: int32",
             .traits = kHasEffects | kIsRepeatable | kMayFail | kSetsOutputs,
             .shape = [](ShapeContext& c) { return c.Output(Type::Scalar(kInt32)); },
             .kernel = ReplicaIdKernel});
}

}  // namespace internal

Tensor AllReduce(const Operand& x, Reduction reduction) { return internal::Reduced(x.tensor(), reduction, ""); }

std::vector<Tensor> AllReduce(const std::vector<Tensor>& xs, Reduction reduction) {
  if (const absl::Status error = internal::FirstError(xs); !error.ok()) return {xs.size(), AllReduce(Tensor(error))};
  std::map<DType, std::vector<size_t>> by_dtype;
  for (size_t i = 0; i < xs.size(); ++i) by_dtype[xs[i].dtype()].push_back(i);
  std::vector<Tensor> results(xs.size());
  for (const auto& [dtype, members] : by_dtype) {
    std::vector<Tensor> flat;
    std::vector<Tensor> sizes;
    std::string shapes;
    for (const size_t i : members) {
      flat.push_back(Reshape(xs[i], {-1}));
      sizes.push_back(Size(xs[i]));
      shapes += internal::Text(" ", xs[i].shape());
    }
    const Tensor all = internal::Reduced(Concatenate(flat), reduction, " for" + shapes);
    const auto count = static_cast<int>(members.size());
    const std::vector<Tensor> parts =
        internal::ApplyOp("SplitV", {all, Stack(sizes), 0}, {{"num_split", int64_t{count}}}).all(count);
    for (int k = 0; k < count; ++k) results[members[k]] = internal::ReshapeAs(parts[k], xs[members[k]]);
  }
  return results;
}

Tensor Broadcast(const Operand& x, int root) {
  const Tensor own = x.tensor();
  return internal::Together(own, [&](int count) {
    if (root < 0 || root >= count)
      return internal::Fail(
          internal::InvalidArgument("Broadcast's root is ", root, ", but there are ", count, " replicas"));
    return internal::FromRoot(own, root, count, internal::Text("Broadcast from ", root));
  });
}

Tensor AllGather(const Operand& x, int64_t total) {
  const Tensor own = x.tensor();
  return internal::Together(own, [&](int count) {
    Tensor all = internal::Collective("CollectiveGatherV2", own, count, "AllGather");
    if (total == kUnknownDim || !all.ok() || !internal::TypeOf(all).has_rank()) return all;
    std::vector<int64_t> sizes(internal::TypeOf(all).rank(), kUnknownDim);
    sizes[0] = total;
    return EnsureShape(all, Shape(sizes));
  });
}

}  // namespace loopgrad
