"""Inverse optimal control: the misfit of the LQR gain for 7 masses on springs, of which 3 are driven.

The Riccati equation is iterated to a tolerance, in the form that keeps the cost matrix positive.
"""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["a", "b", "q", "r"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    masses, controls, dt = 7, 3, 0.04
    n = 2 * masses

    def drift(i: int, j: int) -> float:
        if i < masses:
            return float(j == i + masses)
        if j >= masses:
            return -0.15 * (i == j)
        return {0: -2.0, 1: 1.0}.get(abs(i - masses - j), 0.0)

    return {"a": make.matrix(n, n, lambda i, j: (i == j) + dt * (drift(i, j) + 0.05 * (make.random() - 0.5))),
            "b": make.matrix(n, controls, lambda i, j: dt * ((i == masses + 2 * j) + 0.05 * make.random())),
            "q": make.uniform((n,), 0.5, 2), "r": make.uniform((controls,), 0.5, 1.5),
            "target": make.uniform((controls, n), -1, 1), "tolerance": make.scalar(1e-8)}
