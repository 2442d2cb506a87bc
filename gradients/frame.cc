#include "loopgrad/gradients/frame.h"

#include "loopgrad/graph/context.h"
#include "loopgrad/ops/lists/list_support.h"
#include "loopgrad/ops/table.h"

namespace loopgrad::internal {

int Frame::OpenTape(const Type& element, const Tensor& bound) {
  Tape& tape = tapes.emplace_back(Tape{element});
  if (is_root) {
    // A context of its own has no control dependencies. Those of the caller may wait for the loop that takes this
    // list, which would close a cycle.
    const Context context(&forward);
    const Tensor shape = ElementShapeTensor(element.is_tensor() ? element.shape() : Shape::UnknownRank());
    tape.forward_in = ApplyOp("EmptyTensorList", {shape, bound.defined() ? Operand(bound) : Operand(-1)},
                              OfElements(element.dtype()), "accumulator")[0];
  } else {
    tape.forward_in = TensorAt(forward, forward.AddArgument(TapeType(element), "accumulator"));
  }
  return static_cast<int>(tapes.size()) - 1;
}

Tensor Frame::TurnTape(int index, const Tensor& filled) {
  Tape& tape = tapes[index];
  tape.forward_out = filled;
  tape.backward_in = is_root ? filled : TensorAt(backward, backward.AddArgument(TapeType(tape.element), "accumulator"));
  return tape.backward_in;
}

Type TapeType(const Type& element) { return Type::List(WithoutElementValues(element).WithoutSymbols(), Dim()); }

}  // namespace loopgrad::internal
