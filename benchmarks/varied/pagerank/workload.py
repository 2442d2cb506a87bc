"""The log-loss of visits to 110 pages under personalised PageRank, by power iteration to a tolerance.

Most of the weight is on links to nearby pages, so the walk mixes slowly, as it does on real graphs.
"""
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["links", "home", "restart"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 110
    return {"links": make.matrix(n, n, lambda i, j: (0.2 + make.random()) / (1 + abs(i - j)) ** 3),
            "home": make.of([3 * math.cos(i / 30) + make.random() for i in range(n)]), "restart": make.scalar(0.05),
            "visits": make.uniform((n,), 0, 2 / n), "tolerance": make.scalar(1e-10)}
