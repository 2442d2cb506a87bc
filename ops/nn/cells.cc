#include "loopgrad/ops/nn/cells.h"

#include "loopgrad/graph/context.h"
#include "loopgrad/ops/array/creation.h"
#include "loopgrad/ops/array/joining.h"
#include "loopgrad/ops/array/reshaping.h"
#include "loopgrad/ops/control/bodies.h"
#include "loopgrad/ops/control/control_flow.h"
#include "loopgrad/ops/math/elementwise.h"
#include "loopgrad/ops/math/operators.h"
#include "loopgrad/ops/table.h"

namespace loopgrad {
namespace internal {
namespace {

Tensor Affine(const Tensor& x, const Tensor& h, const Tensor& weights, const Tensor& bias) {
  return Op("BiasAdd", {Op("MatMul", {Concatenate({x, h}, 1), weights}), bias});
}

Tensors ExpandLstm(const ExpandContext& c) {
  const Tensor& memory = c.input(1);
  const Tensors sums = Split(Affine(c.input(0), c.input(2), c.input(3), c.input(7)), 4, 1);
  const auto gate = [&](const Tensor& sum, const Tensor& seen, int peephole) {
    return Sigmoid(c.attrs().Bool("use_peephole") ? sum + seen * c.input(peephole) : sum);
  };
  const Tensor input = gate(sums[0], memory, 4);
  const Tensor candidate = Tanh(sums[1]);
  const Tensor forget = gate(sums[2] + c.attrs().Get<float>("forget_bias"), memory, 5);
  Tensor next = candidate * input + memory * forget;
  if (const float limit = c.attrs().Get<float>("cell_clip"); limit > 0) next = Clip(next, -limit, limit);
  const Tensor output = gate(sums[3], next, 6);
  const Tensor squashed = Tanh(next);
  return {input, next, forget, output, candidate, squashed, squashed * output};
}

Tensors ExpandGru(const ExpandContext& c) {
  const Tensor& h = c.input(1);
  const Tensors gates = Split(Sigmoid(Affine(c.input(0), h, c.input(2), c.input(4))), 2, 1);
  const Tensor candidate = Tanh(Affine(c.input(0), h * gates[0], c.input(3), c.input(5)));
  return {gates[0], gates[1], candidate, gates[1] * (h - candidate) + candidate};
}

}  // namespace

void AddCellOps(OpTable& table) {
  table.Add({.name = "LSTMBlockCell",
             .signature = "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T -> i: T, cs: T, f: T, o: T, "
                          "ci: T, co: T, h: T; "
                          "T in float, forget_bias: float = 1, cell_clip: float = 3, use_peephole: bool = false",
             .cost = Cost::kHeavy,
             .expand = ExpandLstm});
  table.Add({.name = "GRUBlockCell",
             .signature = "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T -> r: T, u: T, c: T, h: T; T in float",
             .cost = Cost::kHeavy,
             .expand = ExpandGru});
}

}  // namespace internal

LstmState LstmCell(const Operand& x, const LstmState& state, const Operand& weights, const Operand& bias) {
  const Tensor unused = Zeros(Stack({Size(state.c, 1)}), state.c.dtype());
  const internal::Results results =
      internal::ApplyOp("LSTMBlockCell", {x, state.c, state.h, weights, unused, unused, unused, bias},
                        {{"forget_bias", 0.0F}, {"cell_clip", -1.0F}});
  return {results[1], results[6]};
}

Tensor GruCell(const Operand& x, const Operand& h, const Operand& gate_weights, const Operand& gate_bias,
               const Operand& candidate_weights, const Operand& candidate_bias) {
  return internal::ApplyOp("GRUBlockCell", {x, h, gate_weights, candidate_weights, gate_bias, candidate_bias})[3];
}

}  // namespace loopgrad
