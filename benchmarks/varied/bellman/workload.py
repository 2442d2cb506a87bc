"""Value iteration, to a tolerance, for a saver with log utility who picks the next of 100 levels of capital.

The gradient goes through the iterations. Every contestant tries every choice, though the best one rises with capital.
"""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["income", "discount"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 100
    capital = [0.5 + 7.5 * i / (n - 1) for i in range(n)]
    return {"capital": make.of(capital),
            "income": make.of([(1 + 0.02 * make.random()) * k**0.36 + 0.9 * k for k in capital]),
            "weight": make.uniform((n,), 0.5 / n, 1.5 / n), "discount": make.scalar(0.96),
            "tolerance": make.scalar(1e-8)}
