"""Mean shift in the plane: 45 seeds climb the kernel density of 210 weighted points, until none moves."""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["points", "weight", "bandwidth"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    seeds, points = 45, 210
    centres = [(-1.0, -0.6), (0.9, -0.8), (0.1, 0.2), (-0.8, 1.1), (1.2, 0.9)]

    def near_centres(rows: int, spread: float) -> Tensor:
        return make.matrix(rows, 2, lambda i, j: centres[i % 5][j] + spread * (make.random() - make.random()))

    return {"x": near_centres(seeds, 0.6), "points": near_centres(points, 0.6), "target": near_centres(seeds, 0),
            "weight": make.uniform((points,), 0.5, 1.5), "bandwidth": make.scalar(0.22), "tolerance": make.scalar(1e-7)}
