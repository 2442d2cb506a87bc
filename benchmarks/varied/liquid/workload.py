"""A liquid time-constant network, hidden 48, batch 5, on 600 unevenly spaced samples, by semi-implicit steps."""
from harness.data import Maker, Tensor

DTYPE = "float32"
WRT = ["wx", "wh", "bias", "leak", "reversal", "wy"]
TOLERANCE = 1e-4
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    steps, batch, width, hidden, outputs = 600, 5, 6, 48, 2
    return {"xs": make.uniform((steps, batch, width), -1, 1), "ys": make.uniform((steps, batch, outputs), -1, 1),
            "gaps": make.uniform((steps, batch, 1), 0.1, 0.6), "wx": make.uniform((width, hidden), -1, 1),
            "wh": make.uniform((hidden, hidden), -0.6, 0.6), "bias": make.uniform((hidden,), -0.5, 0.5),
            "leak": make.uniform((hidden,), 0.2, 1), "reversal": make.uniform((hidden,), -1, 1),
            "wy": make.uniform((hidden, outputs), -0.4, 0.4)}
