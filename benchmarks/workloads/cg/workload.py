"""Conjugate gradients, to a tolerance, for u - (k u')' = b on 1024 points with u zero outside.

The gradient goes through the iterations; no contestant solves the adjoint system instead. k is smooth, as a rough one
has isolated eigenvalues, which make the iterates and their derivatives sensitive to rounding.
"""
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["k", "b"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["inline"],
            "tf_xla": ["plain", "legacy"],
            "jax": ["skip+remat", "masked+whole+wide", "checkpointed+whole+wide"],
            "torch": ["serial"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n = 1024
    return {"k": make.of([20 + 10 * math.sin(math.pi * (2 * i / n - 0.5)) for i in range(n + 1)]),
            "b": make.uniform((n,), -1, 1), "target": make.uniform((n,), -0.2, 0.2), "tolerance": make.scalar(1e-9)}
