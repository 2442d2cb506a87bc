"""2048 Roessler oscillators under Dormand-Prince 5(4). Step sizes are not differentiated.

Each has its own start, frequency and threshold; they share the growth rate and the inflow.
"""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["y", "own", "theta"]
TOLERANCE = 1e-6
REFERENCE = "batched"
VARIANTS = {"tf": ["batched+hoard"], "tf_xla": ["batched", "batched+legacy+hoard"],
            "jax": ["checkpointed", "checkpointed+blocks+whole+wide", "masked+remat+blocks+whole+wide"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    count = 2048
    return {"y": make.matrix(count, 3, lambda n, i: (1 + 2 * make.random(), 2 * make.random() - 1, make.random())[i]),
            "own": make.matrix(count, 2, lambda n, i: (1.1 + 2 * make.random(), 2 + make.random())[i]),
            "theta": make.of([0.15, 0.2]), "end": make.scalar(20.0), "tolerance": make.scalar(1e-7)}
