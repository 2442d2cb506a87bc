"""64 bodies under softened gravity, by leapfrog to a fixed time. The closest pair sets each step's size.

The gradient goes through the step sizes too.
"""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["v", "mass"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["serial+hoard"],
            "jax": ["skip+remat", "skip+remat+whole+wide", "checkpointed+whole+wide"],
            "torch": ["serial+hoard"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 64
    return {"x": make.uniform((n, 3), -1, 1), "v": make.uniform((n, 3), -0.5, 0.5),
            "mass": make.uniform((n,), 0.5 / n, 1.5 / n), "target": make.uniform((n, 3), -1, 1),
            "softening": make.scalar(0.05), "pace": make.scalar(0.06), "end": make.scalar(2.0)}
