"""The summed log-likelihood, less its constant, of 3000 series under a Kalman filter with 4 states and 2 observed.

The series have 16 to 128 observations, and are padded to one length. They share the model, but for a factor of their
own on the noise of the observations.
"""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["a", "h", "q", "r", "scales"]
TOLERANCE = 1e-9
REFERENCE = "batched"
VARIANTS = {"tf": ["batched+hoard"], "tf_xla": ["batched", "batched+legacy+hoard"],
            "jax": ["plain", "nolapack+hoard", "remat+nolapack+blocks+whole+wide"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    count, longest, states, observed = 3000, 128, 4, 2
    lengths = make.counts(count, 16, longest)
    ys = [4 * make.random() - 2 if t < length else 0
          for length in lengths.values for t in range(longest) for _ in range(observed)]
    return {"a": make.matrix(states, states, lambda i, j: 0.3 * (make.random() - 0.5) + 0.7 * (i == j)),
            "h": make.uniform((observed, states), -1, 1), "q": make.uniform((states,), 0.05, 0.2),
            "r": make.uniform((observed,), 0.2, 0.5), "scales": make.uniform((count,), 0.5, 2),
            "ys": make.of(ys, (count, longest, observed)), "lengths": lengths}
