"""A GRU, hidden 48, batch 8, that predicts its next input at each of 200 steps."""
from harness.data import Maker, Tensor

DTYPE = "float32"
WRT = ["wx", "wh", "bias", "wy"]
TOLERANCE = 1e-4
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    steps, batch, width, hidden = 200, 8, 16, 48
    return {"xs": make.uniform((steps + 1, batch, width), -1, 1), "wx": make.uniform((width, 3 * hidden), -0.4, 0.4),
            "wh": make.uniform((hidden, 3 * hidden), -0.25, 0.25), "bias": make.uniform((3 * hidden,), -0.1, 0.1),
            "wy": make.uniform((hidden, width), -0.3, 0.3)}
