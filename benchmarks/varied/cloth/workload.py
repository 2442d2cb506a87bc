"""200 steps of semi-implicit Euler for a cloth of 17x17 points and 1056 springs, which hangs from its corners.

The springs are a list of pairs of points, and no contestant knows that they form a grid.
"""
import array
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["v", "stiffness", "rest"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    side = 17
    grid = [(i, j) for i in range(side) for j in range(side)]
    points = [(i / (side - 1), j / (side - 1), 0.01 * make.random()) for i, j in grid]
    edges = [(i * side + j, (i + di) * side + j + dj) for i, j in grid for di, dj in [(0, 1), (1, 0), (1, 1), (1, -1)]
             if i + di < side and 0 <= j + dj < side]
    n = len(points)
    return {"x": make.matrix(n, 3, lambda i, k: points[i][k]), "v": make.uniform((n, 3), -0.05, 0.05),
            "edges": Tensor((len(edges), 2), array.array("i", [end for edge in edges for end in edge])),
            "stiffness": make.uniform((len(edges),), 8000, 12000),
            "rest": make.of([0.95 * math.dist(points[a], points[b]) for a, b in edges]),
            "free": make.of([not {i, j} <= {0, side - 1} for i, j in grid], (n, 1)),
            "target": make.matrix(n, 3, lambda i, k: points[i][k] - 0.1 * (k == 2)),
            "gravity": make.of([0, 0, -9.81]), "drag": make.scalar(2.0), "dt": make.scalar(0.002),
            "steps": make.count(200)}
