"""Traffic on a road of 500 cells, by Godunov's scheme to a fixed time. The fastest wave sets each step's size.

Densities are shares of that in a jam, and each cell has a free speed of its own. The gradient goes through the step
sizes too.
"""
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["density", "speed", "inflow"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 500
    return {"density": make.of([0.4 + 0.25 * math.sin(i / 23) + 0.05 * make.random() for i in range(n)]),
            "speed": make.of([1 + 0.15 * math.cos(i / 37) + 0.03 * make.random() for i in range(n)]),
            "inflow": make.scalar(0.17), "target": make.uniform((n,), 0.2, 0.7), "courant": make.scalar(0.5),
            "end": make.scalar(600.0)}
