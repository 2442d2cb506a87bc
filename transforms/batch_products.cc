#include "loopgrad/transforms/batch_products.h"

#include <algorithm>
#include <limits>
#include <map>

#include "loopgrad/graph/errors.h"
#include "loopgrad/graph/specialize.h"
#include "loopgrad/ops/array/array_rules.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/ops/sources.h"
#include "loopgrad/ops/table.h"
#include "loopgrad/transforms/batch_function.h"
#include "loopgrad/transforms/loop_rewrites.h"
#include "loopgrad/transforms/trip_count.h"

namespace loopgrad::internal {
namespace {

using Kind = Sharing::Kind;

// More problems go in blocks, so that their temporaries and tapes do not grow with their number.
constexpr int kMaxWholeBatch = 1024;
constexpr int kBlock = 128;
// Each problem has its own copy of a total until they are added up.
constexpr int64_t kMaxTotal = 64;

bool MayMultiply(const Node& node) {
  return !node.op->is_control_flow() && node.op->cost == Cost::kHeavy && node.inputs.size() == 2;
}

bool CanBatch(const Sharing& sharing, const Type& type) {
  if (sharing.kind == Kind::kRows) return sharing.is_always_used && !sharing.is_sparse && RowTypeOf(type).is_static();
  if (sharing.kind != Kind::kTotal) return true;
  return Is(*sharing.combine, "AddV2") && type.is_static() && type.element_count().value() <= kMaxTotal;
}

// Builds the replacement in the current context, whose graph has the loop's inputs for its arguments.
class BatchedLoop {
 public:
  BatchedLoop(Node loop, absl::Span<const Type> types, std::vector<Sharing> sharing, Function trip)
      : graph_(*Context::Current().graph()),
        loop_(std::move(loop)),
        types_(types),
        sharing_(std::move(sharing)),
        trip_(std::move(trip)) {
    for (int i = 0; i < graph_.argument_count(); ++i) loop_.inputs[i] = graph_.argument(i);
    inputs_ = TensorsAt(graph_, loop_.inputs);
  }

  // `likely_trips` is their number, unless a run feeds another.
  absl::StatusOr<Tensors> Apply(std::optional<int64_t> likely_trips) {
    const std::optional<int64_t> known = KnownTrips(loop_, types_);
    const Tensor trips = known ? IntScalar(*known) : TripCountFormula(graph_, loop_);
    if (!trips.defined() || known > std::numeric_limits<int32_t>::max()) return Unimplemented("its count is no int32");
    const Tensor count = CastTo(trips, kInt32);
    LG_ASSIGN_OR_RETURN(const Tensors results, SolveAll(count, likely_trips));
    if (!has_gained_) return Unimplemented("it has no product with a shared matrix");

    Tensors outputs = inputs_;
    auto result = results.begin();
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (sharing_[i].kind == Kind::kCounter) outputs[i] = InductionValue(graph_, loop_, i, count);
      if (sharing_[i].kind == Kind::kTotal) outputs[i] = inputs_[i] + Op("Sum", {*result++, 0});
      if (sharing_[i].kind != Kind::kRows) continue;
      const Tensor& rows = *result++;
      outputs[i] = WithRows(i, rows, CastTo(*result++, kInt32));
    }
    return outputs;
  }

 private:
  bool GoesThroughRowsOf(int i, Port index) const {
    return GoesThroughRows(loop_, types_, index, RowCountOf(types_[i]));
  }

  // A count that is a size will be known by the time of a run, and one way is then left. With no trip, there is no
  // block, and nothing of the body runs.
  absl::StatusOr<Tensors> SolveAll(const Tensor& count, std::optional<int64_t> likely_trips) {
    const auto whole = [&] { return Solve(count, Iota(count), /*are_all=*/true); };
    if (likely_trips) return *likely_trips > kMaxWholeBatch ? SolveInBlocks(count) : whole();
    if (!CountIsSize()) return SolveInBlocks(count);
    const auto flat = [](absl::StatusOr<Tensors> results) {
      return results.ok() ? *std::move(results) : Tensors{Tensor(results.status())};
    };
    Tensors results = If(
        count > 0 && count <= kMaxWholeBatch, [&] { return flat(whole()); },
        [&] { return flat(SolveInBlocks(count)); });
    LG_RETURN_IF_ERROR(FirstError(results));
    return results;
  }

  bool CountIsSize() const {
    const FuncGraph& body = *WhileOp(loop_).body();
    for (int i = 0; i < std::ssize(types_); ++i) {
      for (int k = 0; k < std::ssize(types_) && sharing_[i].kind == Kind::kCounter; ++k) {
        if (GoesThroughRowsOf(k, body.argument(i))) return true;
      }
    }
    return false;
  }

  // The results of the trips with the `numbers`, each with a row for each.
  absl::StatusOr<Tensors> Solve(const Tensor& count, const Tensor& numbers, bool are_all) {
    Tensors arguments = inputs_;
    Batcher::Flags is_batched(arguments.size());
    for (int i = 0; i < std::ssize(arguments); ++i) {
      is_batched[i] = sharing_[i].kind == Kind::kCounter;
      if (is_batched[i]) arguments[i] = InductionValue(graph_, loop_, i, numbers);
      if (sharing_[i].kind == Kind::kTotal) arguments[i] = Op("ZerosLike", {inputs_[i]});
    }
    Batcher batcher{Batch(count)};
    absl::StatusOr<Tensors> results = batcher.Apply(trip_, arguments, is_batched, OwnReads(arguments, are_all));
    has_gained_ = batcher.has_gained();
    return results;
  }

  // The trip's reads of an input's row at a counter, each with the rows for all the trips. They may be the input
  // itself.
  std::map<NodeId, Tensor> OwnReads(const Tensors& arguments, bool are_all) const {
    std::map<NodeId, Tensor> reads;
    for (NodeId id = 0; id < trip_->size(); ++id) {
      const Node& node = trip_->node(id);
      const bool reads_row = Is(node, "TensorListGetItem") ||
                             (Is(node, "GatherV2") && trip_->type(node.inputs[2]).known_values() == Sizes{0});
      if (!reads_row) continue;
      const std::optional<int> source = trip_->ArgumentIndex(trip_->SkipIdentities(node.inputs[0]).node);
      const std::optional<int> counter = trip_->ArgumentIndex(trip_->SkipIdentities(node.inputs[1]).node);
      if (!source || !counter || sharing_[*source].kind == Kind::kTotal || sharing_[*source].kind == Kind::kCounter ||
          sharing_[*counter].kind != Kind::kCounter || !node.outputs[0].is_static()) {
        continue;
      }
      const Tensor& rows = inputs_[*source];
      if (are_all && GoesThroughRowsOf(*source, WhileOp(loop_).body()->argument(*counter))) {
        reads[id] =
            Is(node, "GatherV2") ? rows : Op("TensorListStack", {rows, FixedShape(node.outputs[0])}, node.attrs);
      } else if (Is(node, "GatherV2")) {
        reads[id] = Op("GatherV2", {rows, arguments[*counter], 0});
      }
    }
    return reads;
  }

  // The last block repeats the last trip to fill up, and what that gives is cut off.
  absl::StatusOr<Tensors> SolveInBlocks(const Tensor& count) {
    const auto solve = [&](const Tensors& block, const Tensors& none) {
      const Tensor numbers = Op("Minimum", {block[0] * kBlock + Iota(IntScalar(kBlock)), count - 1});
      absl::StatusOr<Tensors> results = Solve(IntScalar(kBlock), numbers, /*are_all=*/false);
      return std::pair(none, results.ok() ? *std::move(results) : Tensors{Tensor(results.status())});
    };
    const Tensor blocks = Op("FloorDiv", {count - 1, kBlock}) + 1;
    Tensors results = FlatScan(solve, {}, {Iota(blocks)}, {.name = "blocks"}, loop_.location.in_this_program()).second;
    LG_RETURN_IF_ERROR(FirstError(results));
    for (size_t k = 0; k < results.size(); ++k) {
      const Sizes row = trip_->type(trip_->results()[k]).sizes();
      const Tensor padded = Op("Reshape", {results[k], Batch(blocks * kBlock).ShapeFor(row)});
      results[k] = Op("Slice", {padded, IntVector(Sizes(row.size() + 1, 0)), Batch(count).ShapeFor(row)});
    }
    return results;
  }

  // Variable i, once `rows` are written at `indices`.
  Tensor WithRows(int i, const Tensor& rows, const Tensor& indices) const {
    const Type row = RowTypeOf(loop_.outputs[i]);
    if (GoesThroughRowsOf(i, sharing_[i].index)) {
      return types_[i].is_list() ? Op("TensorListFromTensor", {rows, FixedShape(row)}) : rows;
    }
    if (!types_[i].is_list()) return Op("TensorScatterUpdate", {inputs_[i], Op("ExpandDims", {indices, 1}), rows});
    // Scattering would add the slots that setting one by one fails for.
    const Tensor length = LengthOf(inputs_[i]);
    const Tensor fits = Op("All", {indices >= 0 && indices < length, 0});
    Assert(fits, "an index is out of range for its list");
    return Op("TensorListScatterIntoExistingList", {inputs_[i], rows, indices});
  }

  GraphBuilder& graph_;
  Node loop_;
  absl::Span<const Type> types_;
  std::vector<Sharing> sharing_;
  Function trip_;
  Tensors inputs_;
  bool has_gained_ = false;
};

Function Batched(const Node& loop, absl::Span<const Type> inputs, absl::Span<const Type> likely) {
  if (loop.op->role != Role::kWhile || !WhileOp(loop).body()->HasNode(MayMultiply)) return nullptr;
  const absl::StatusOr<std::vector<Sharing>> sharing = FindIndependence(loop, inputs);
  if (!sharing.ok() || !std::ranges::equal(*sharing, loop.outputs, CanBatch)) return nullptr;
  const std::optional<int64_t> trips = KnownTrips(loop, likely);
  const SpecializationCache cache;
  const Function trip = TripOf(loop, *sharing).value_or(nullptr);
  if (trip == nullptr || trips.value_or(2) < 2) return nullptr;
  const auto batched = Trace(loop.name, nullptr, inputs, [&](const Tensors& /*arguments*/) {
    absl::StatusOr<Tensors> outputs = BatchedLoop(loop, inputs, *sharing, trip).Apply(trips);
    return outputs.ok() ? *std::move(outputs) : Tensors{Tensor(outputs.status())};
  });
  return batched.ok() ? (*batched)->Finish() : nullptr;
}

}  // namespace

Function BatchProducts(const Node& loop, absl::Span<const Type> inputs) { return Batched(loop, inputs, inputs); }

Function BatchProductsOfFedLoop(const Node& loop, absl::Span<const Type> inputs) {
  std::vector<Type> any;
  for (const Type& input : inputs) any.push_back(input.WithoutValues());
  return Batched(loop, any, inputs);
}

}  // namespace loopgrad::internal
