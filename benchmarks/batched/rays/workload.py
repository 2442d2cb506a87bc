"""The brightness of a 256x256 picture of five spheres that melt into the ground, by sphere tracing.

A ray is dimmed by its length and by a smooth count of its steps, as ambient occlusion. Steps near the end add
next to nothing to that count, and it darkens the outlines, so no ray's result hangs on which side rounding falls.
"""
import math

from harness.data import Maker, Tensor

DTYPE = "float32"
WRT = ["directions", "eye", "centres", "radii", "blend"]
TOLERANCE = 1e-3
REFERENCE = "batched"
VARIANTS = {"tf": ["batched+hoard"], "tf_xla": ["batched", "batched+legacy+hoard"],
            "jax": ["checkpointed", "checkpointed+blocks+whole+wide", "masked+remat+blocks+whole+wide"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    side = 256
    centres = [0.0, 0.7, 0.0, -1.0, 0.4, -0.4, 0.9, 0.35, -0.7, 0.5, 1.4, 0.3, -1.3, 0.6, 1.5]

    def direction(n, i):
        ray = (n % side + 0.5) / side - 0.5, 0.25 - (n // side + 0.5) / side, 0.9
        return ray[i] / math.hypot(*ray)

    return {"directions": make.matrix(side * side, 3, direction), "eye": make.of([0.1, 1.2, -3.0]),
            "centres": make.of(centres, (5, 3)),
            "radii": make.of([0.6, 0.35, 0.3, 0.3, 0.55]), "blend": make.scalar(0.12),
            "far": make.scalar(8.0), "tolerance": make.scalar(2e-5)}
