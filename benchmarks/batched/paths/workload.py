"""8192 Monte Carlo paths of a mean-reverting process with local volatility, each stopped at a barrier or at expiry.

A path earns a coupon while it lives, and its square at expiry. It fades as it nears the barrier, so that the value is
smooth. Every contestant draws TensorFlow's numbers, from a seed made of the path's number and the step.
"""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["start", "theta", "barrier"]
TOLERANCE = 1e-9
REFERENCE = "batched"
VARIANTS = {"tf": ["batched+hoard"], "tf_xla": ["batched", "batched+legacy+hoard"],
            "jax": ["masked", "masked+blocks+whole+wide", "checkpointed+blocks+whole+wide"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    return {"start": make.uniform((8192,), -0.5, 0.5), "theta": make.of([1.5, 0.3, 0.6, 0.5]),
            "barrier": make.scalar(0.8), "width": make.scalar(0.05), "dt": make.scalar(0.02), "steps": make.count(128)}
