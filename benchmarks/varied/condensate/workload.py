"""The ground state of a Bose-Einstein condensate in a rough trap, on a periodic 45x40 grid.

It takes steps in imaginary time and normalises after each, until the wave function has settled.
"""
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["potential", "coupling"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    rows, columns = 45, 40

    def radius2(i: int, j: int) -> float:
        return ((i - rows / 2) / 14) ** 2 + ((j - columns / 2) / 11) ** 2

    return {"potential": make.matrix(rows, columns, lambda i, j: 0.2 * radius2(i, j) + 0.1 * make.random()),
            "coupling": make.scalar(60.0), "dt": make.scalar(0.3), "tolerance": make.scalar(1e-10),
            "target": make.matrix(rows, columns, lambda i, j: math.exp(-radius2(i, j)) / 480)}
