// One step of a recurrent network, for a batch of rows `x`. Weights have a row for each column of `x` and then of `h`.

#ifndef LOOPGRAD_OPS_NN_CELLS_H_
#define LOOPGRAD_OPS_NN_CELLS_H_

#include "loopgrad/graph/tensor.h"

namespace loopgrad {

// The memory and the output of an LSTM.
struct LstmState {
  Tensor c;
  Tensor h;
};

// The columns of `weights` and `bias` are for the input gate, the candidate, the forget gate and the output gate.
LstmState LstmCell(const Operand& x, const LstmState& state, const Operand& weights, const Operand& bias);

// The next `h` of a GRU. The columns of `gate_weights` and `gate_bias` are for the reset gate and the update gate.
Tensor GruCell(const Operand& x, const Operand& h, const Operand& gate_weights, const Operand& gate_bias,
               const Operand& candidate_weights, const Operand& candidate_bias);

}  // namespace loopgrad

#endif  // LOOPGRAD_OPS_NN_CELLS_H_
