"""A ring of 200 magnetic moments under the Landau-Lifshitz equation, by 400 midpoint steps that keep unit length.

Each site has an easy axis of its own, whose length gives the strength of its anisotropy.
"""
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["easy", "applied", "damping"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 200

    def spiral(turns: int, tilt: float) -> Tensor:
        def entry(i: int, j: int) -> float:
            angle = 2 * math.pi * turns * i / n
            return (math.sin(tilt) * math.cos(angle), math.sin(tilt) * math.sin(angle), math.cos(tilt))[j]

        return make.matrix(n, 3, entry)

    return {"m": spiral(7, 1.1), "target": spiral(3, 0.4), "easy": make.uniform((n, 3), -0.5, 0.5),
            "applied": make.of([0.1, -0.05, 0.3]), "damping": make.scalar(0.1), "exchange": make.scalar(1.2),
            "dt": make.scalar(0.025), "steps": make.count(400)}
