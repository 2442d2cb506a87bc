#include <algorithm>

#include "loopgrad/compiler/lowering/lower.h"
#include "loopgrad/ops/linalg/product_nodes.h"
#include "loopgrad/ops/names.h"
#include "loopgrad/transforms/run_time_sizes.h"

namespace loopgrad::internal::native {
namespace {

// A tensor in registers takes a few instructions for each element of each op. The largest there is an 8 by 8 matrix,
// which in float64 fills all 16 registers of AVX2. A program that would take too long to compile that way keeps only
// tiny ones there; its ops on the others are calls to a few shared loops.
constexpr int64_t kMaxSmall = 64;
constexpr int64_t kMaxTiny = 16;
constexpr int64_t kMaxUnrolledElements = 12'000;
// With the registers of AVX-512, a few short rows of up to so many elements in all are better there too, as a loop nest
// would mostly start and end rows. Long vectors and products of such matrices gain nothing, and spill.
constexpr int64_t kMaxFewRows = 128;
constexpr int64_t kMaxShortSide = 15;
constexpr int kRoomyRegisterBytes = 2048;
// So many points are better by columns, though they would fit in registers.
constexpr int64_t kMinPoints = 16;
constexpr int64_t kMaxCoordinates = 12;

// Of the results of ops that are small, but not tiny.
int64_t UnrolledElements(const FuncGraph& graph, int64_t max_small) {
  int64_t total = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    for (const Function& body : node.functions()) total += UnrolledElements(*body, max_small);
    if (node.op->cost == Cost::kFree || node.op->role != Role::kOrdinary) continue;
    for (const Type& type : node.outputs) {
      const int64_t size = IsDenseType(type) ? type.element_count().most() : 0;
      if (size > kMaxTiny && size <= max_small) total += size;
    }
  }
  return total;
}

bool IsFewRows(const Type& type) {
  return type.is_static() && type.element_count().value() <= kMaxFewRows &&
         std::ranges::all_of(type.dims(), [](Dim dim) { return dim.value() <= kMaxShortSide; });
}

// An outer product is as light as an elementwise op. A few rows times a small matrix are written out in few steps too.
bool IsLight(const FuncGraph& graph, const Node& node) {
  if (!IsMatrixProduct(node)) return node.op->cost != Cost::kHeavy;
  if (DepthOf(graph, node) == 1) return true;
  const Type& result = node.outputs[0];
  return result.rank() == 2 && graph.type(node.inputs[1]).element_count().most() <= kMaxSmall;
}

bool HasNarrowRows(const Type& type) { return type.rank() >= 2 && type.dims().back().most() <= kMaxNarrowSide; }

bool IsPoints(const Type& type) {
  if (!type.is_static() || type.rank() < 2 || type.dims().back().value() > kMaxCoordinates) return false;
  return type.dims().end()[-2].value() >= kMinPoints ||
         (type.element_count().value() > kMaxSmall && HasNarrowRows(type));
}

// What the loops of a program work on.
struct LoopTensors {
  // Of those whose coordinates they take apart, add up or put together.
  int64_t fewest_points = kMaxElements;
  // Of those that could be in registers.
  int64_t largest_matrix = 0;
  // Of the larger ones that they compute.
  bool has_few_rows = false;
  bool has_other_large = false;

  void Add(const FuncGraph& graph, bool in_loop) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      for (const Function& body : node.functions()) Add(*body, in_loop || node.op->role == Role::kWhile);
      if (!in_loop || node.op->role != Role::kOrdinary || node.outputs.empty()) continue;
      const Type& result = node.outputs[0];
      if (Is(node, "ConcatV2")) NotePoints(result, graph.type(node.inputs[0]));
      if (Is(node, {"StridedSlice", "Slice"}) || (Is(node, "Sum") && HasNarrowRows(graph.type(node.inputs[0]))))
        NotePoints(graph.type(node.inputs[0]), result);
      // A reshape, as on the way to a diagonal, leaves the elements where they are.
      if (IsDenseType(result) && result.element_count().most() > kMaxSmall && !Is(node, "Reshape"))
        (IsFewRows(result) && IsLight(graph, node) ? has_few_rows : has_other_large) = true;
      if (result.rank() < 2 || result.element_count().most() > kMaxSmall || result.dims().back() == 1) continue;
      if (IsPoints(result)) continue;
      if (result.dims().end()[-2] != 1) largest_matrix = std::max(largest_matrix, result.element_count().most());
    }
  }

  void NotePoints(const Type& whole, const Type& part) {
    if (!IsPoints(whole) || whole.element_count() == 0) return;
    const int64_t points = whole.element_count().value() / whole.dims().back().value();
    if (part.element_count() == points) fewest_points = std::min(fewest_points, points);
  }
};

}  // namespace

int64_t MaxSmallFor(const FuncGraph& function, const Target& target) {
  if (UnrolledElements(function, kMaxSmall) > kMaxUnrolledElements) return kMaxTiny;
  LoopTensors tensors;
  tensors.Add(function, /*in_loop=*/false);
  if (tensors.has_few_rows && !tensors.has_other_large &&
      target.vector_bytes * target.vector_registers >= kRoomyRegisterBytes &&
      UnrolledElements(function, kMaxFewRows) <= kMaxUnrolledElements) {
    return kMaxFewRows;
  }
  // In registers, a coordinate of such points would be moved element by element, and would keep them from
  // being stored by columns. A matrix loses more by leaving them.
  return tensors.largest_matrix < tensors.fewest_points ? std::min(kMaxSmall, tensors.fewest_points - 1) : kMaxSmall;
}

}  // namespace loopgrad::internal::native
