"""The log-likelihood of 2000 symbols under a hidden Markov model, by the scaled forward algorithm.

There are 36 states and 20 symbols. The parameters are logits.
"""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["start", "transition", "emission"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    steps, states, symbols = 2000, 36, 20
    return {"start": make.uniform((states,), -1, 1),
            "transition": make.matrix(states, states, lambda i, j: 2 * make.random() + 3 * (i == j)),
            "emission": make.uniform((symbols, states), -2, 2), "symbols": make.counts(steps, 0, symbols - 1)}
