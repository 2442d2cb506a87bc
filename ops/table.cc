#include "loopgrad/ops/table.h"

#include <array>

#include "loopgrad/graph/context.h"
#include "loopgrad/graph/errors.h"
#include "loopgrad/ops/emulation/twins.h"
#include "loopgrad/ops/names.h"

namespace loopgrad::internal {

// Each family's file defines one of these. They are called from here because a static archive drops initialisers.
void AddBroadcastingOps(OpTable& table);
void AddCreationOps(OpTable& table);
void AddGatheringOps(OpTable& table);
void AddJoiningOps(OpTable& table);
void AddPaddingOps(OpTable& table);
void AddRandomOps(OpTable& table);
void AddReorderingOps(OpTable& table);
void AddReshapingOps(OpTable& table);
void AddSegmentOps(OpTable& table);
void AddSelectionOps(OpTable& table);
void AddSlicingOps(OpTable& table);
void AddSourceOps(OpTable& table);
void AddControlFlowOps(OpTable& table);
void AddListOps(OpTable& table);
void AddListConversionOps(OpTable& table);
void AddOptionalOps(OpTable& table);
void AddSumOps(OpTable& table);
void AddVariableOps(OpTable& table);
void AddArithmeticOps(OpTable& table);
void AddLogicOps(OpTable& table);
void AddTranscendentalOps(OpTable& table);
void AddElementwiseComposites(OpTable& table);
void AddReductionOps(OpTable& table);
void AddCumulativeOps(OpTable& table);
void AddProductOps(OpTable& table);
void AddEinsumOp(OpTable& table);
void AddDiagonalOps(OpTable& table);
void AddLinearAlgebraOps(OpTable& table);
void AddActivationOps(OpTable& table);
void AddChannelOps(OpTable& table);
void AddConvolutionOps(OpTable& table);
void AddPoolingOps(OpTable& table);
void AddVariableScatterOps(OpTable& table);
void AddPrintingOps(OpTable& table);
void AddCollectiveOps(OpTable& table);
void AddDecompositionOps(OpTable& table);
void AddSparseMatrixOps(OpTable& table);
void AddSegmentProductOps(OpTable& table);
void AddSparseSegmentOps(OpTable& table);
void AddSortingOps(OpTable& table);
void AddBlockOps(OpTable& table);
void AddUpdateOps(OpTable& table);
void AddCellOps(OpTable& table);
void AddBitOps(OpTable& table);
void AddComplexOps(OpTable& table);
void AddFourierOps(OpTable& table);

namespace {

const OpTable* MakeTable() {
  auto* table = new OpTable;
  table->Add(ConstOp());
  AddBroadcastingOps(*table);
  AddCreationOps(*table);
  AddGatheringOps(*table);
  AddJoiningOps(*table);
  AddPaddingOps(*table);
  AddRandomOps(*table);
  AddReorderingOps(*table);
  AddReshapingOps(*table);
  AddSegmentOps(*table);
  AddSelectionOps(*table);
  AddSlicingOps(*table);
  AddSourceOps(*table);
  AddControlFlowOps(*table);
  AddListOps(*table);
  AddListConversionOps(*table);
  AddOptionalOps(*table);
  AddSumOps(*table);
  AddVariableOps(*table);
  AddArithmeticOps(*table);
  AddLogicOps(*table);
  AddTranscendentalOps(*table);
  AddElementwiseComposites(*table);
  AddReductionOps(*table);
  AddCumulativeOps(*table);
  AddProductOps(*table);
  AddEinsumOp(*table);
  AddDiagonalOps(*table);
  AddLinearAlgebraOps(*table);
  AddActivationOps(*table);
  AddChannelOps(*table);
  AddConvolutionOps(*table);
  AddPoolingOps(*table);
  AddVariableScatterOps(*table);
  AddPrintingOps(*table);
  AddCollectiveOps(*table);
  AddDecompositionOps(*table);
  AddSparseMatrixOps(*table);
  AddSegmentProductOps(*table);
  AddSparseSegmentOps(*table);
  AddSortingOps(*table);
  AddBlockOps(*table);
  AddUpdateOps(*table);
  AddCellOps(*table);
  AddBitOps(*table);
  AddComplexOps(*table);
  AddFourierOps(*table);
  table->AddTwins(TwinOf);
  return table;
}

// Hashing a name costs a fifth of a scalar op. Names are mostly literals, so the address tells where to look first.
const OpDef* FindOp(std::string_view name) {
  thread_local std::array<const OpDef*, 251> recent{};
  const OpDef*& op = recent[reinterpret_cast<uintptr_t>(name.data()) % recent.size()];
  if (op == nullptr || op->name != name) op = StandardOps().Find(name);
  return op;
}

}  // namespace

const OpTable& StandardOps() {
  static const OpTable* const kTable = MakeTable();
  return *kTable;
}

const OpDef& OpNamed(OpName name) { return *FindOp(name.text()); }

Results ApplyOp(std::string_view op, absl::Span<const Operand> operands, Attrs attrs, std::string_view name) {
  const OpDef* found = FindOp(op);
  if (found == nullptr) return Results(Fail(Unimplemented("there is no op called ", Quoted(op))).status());
  return Apply(*found, operands, std::move(attrs), name);
}

Tensor Op(std::string_view op, absl::Span<const Operand> operands, Attrs attrs) {
  if (const OpDef* found = attrs.empty() ? FindOp(op) : nullptr) {
    if (Tensor result = MapAtOnce(*found, operands); result.defined()) return result;
  }
  return ApplyOp(op, operands, std::move(attrs))[0];
}

std::vector<Operand> AsOperands(absl::Span<const Tensor> tensors) {
  std::vector<Operand> operands;
  // Without a location, which would otherwise be a line of the standard library.
  for (const Tensor& tensor : tensors) operands.emplace_back(tensor, std::source_location());
  return operands;
}

}  // namespace loopgrad::internal
