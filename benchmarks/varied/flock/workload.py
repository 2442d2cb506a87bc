"""200 steps of 60 birds in a plane, which match their neighbours' velocities, draw together, and repel up close."""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["x", "v", "align", "attract", "repel"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 60
    return {"x": make.uniform((n, 2), -2, 2), "v": make.uniform((n, 2), -0.5, 1), "target": make.uniform((n, 2), -1, 3),
            "align": make.scalar(1.5), "attract": make.scalar(1.0), "repel": make.scalar(12.0),
            "reach": make.scalar(0.6), "dt": make.scalar(0.02), "steps": make.count(200)}
