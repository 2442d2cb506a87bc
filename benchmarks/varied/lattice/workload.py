"""150 explicit steps of the Gray-Scott reaction and diffusion on a periodic 70x70 grid."""
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["u", "v", "feed", "kill"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 70

    def spots(i: int, j: int) -> float:
        return (math.cos(3 * math.pi * i / n) * math.cos(2 * math.pi * j / n)) ** 4

    return {"u": make.matrix(n, n, lambda i, j: 1 - 0.5 * spots(i, j) - 0.05 * make.random()),
            "v": make.matrix(n, n, lambda i, j: 0.3 * spots(i, j) + 0.05 * make.random()),
            "target": make.uniform((n, n), 0, 0.3), "spread_u": make.scalar(0.16), "spread_v": make.scalar(0.08),
            "feed": make.scalar(0.035), "kill": make.scalar(0.06), "steps": make.count(150)}
