"""An extended Kalman filter's log-likelihood for x' = w tanh(x) - x, with 12 states, observed as 4 sums c tanh(x)."""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["w", "c", "q", "r"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    steps, states, observed = 1000, 12, 4
    return {"w": make.uniform((states, states), -0.4, 0.4), "c": make.uniform((observed, states), -1, 1),
            "q": make.uniform((states,), 0.01, 0.04), "r": make.uniform((observed,), 0.2, 0.5),
            "ys": make.uniform((steps, observed), -1.5, 1.5), "dt": make.scalar(0.1)}
