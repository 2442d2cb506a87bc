"""Shallow water between two walls, on 500 cells with a Rusanov flux, to a fixed time. The fastest wave sets each step.

The gradient goes through the step sizes too. The water moves everywhere from the start, so no maximum is a tie.
"""
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["h", "q"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 500
    xs = [(i + 0.5) / n for i in range(n)]
    return {"h": make.of([1 + 0.1 * x + 0.6 * math.exp(-((x - 0.35) / 0.08) ** 2) for x in xs]),
            "q": make.of([0.3 * math.sin(math.pi * x) for x in xs]), "target": make.uniform((n,), 1, 1.2),
            "gravity": make.scalar(9.81), "dx": make.scalar(1 / n), "cfl": make.scalar(0.8), "end": make.scalar(0.25)}
