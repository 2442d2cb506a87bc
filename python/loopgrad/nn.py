"""Activations, as in `jax.nn`."""

from __future__ import annotations

import math
from typing import Any

from . import _core, _dtypes as dtypes
from ._convert import ArrayLike, asarray, floats
from ._core import Array
from ._elementwise import erfc, unary, where
from ._reductions import logsumexp
from ._shapes import moveaxis

__all__ = ["elu", "gelu", "leaky_relu", "log_softmax", "logsumexp", "one_hot", "relu", "selu", "sigmoid", "silu",
           "softmax", "softplus"]

relu = unary("relu", "Relu", "max(x, 0).")
elu = unary("elu", "Elu", "x where it is positive, and else exp(x) - 1.")
selu = unary("selu", "Selu", "The scaled elu.")
sigmoid = unary("sigmoid", "Sigmoid", "1 / (1 + exp(-x)).")
softplus = unary("softplus", "Softplus", "log(1 + exp(x)).")


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """x, times `negative_slope` where it is negative."""
    x = floats(x)
    return where(x >= 0, x, negative_slope * x)


def silu(x: ArrayLike) -> Array:
    """x * sigmoid(x)."""
    x = floats(x)
    return x * sigmoid(x)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """x times the standard normal distribution function of x, or by default the usual approximation by tanh."""
    x = floats(x)
    if not approximate:
        return x * (0.5 * erfc(-math.sqrt(0.5) * x))
    # (1 + tanh(y)) / 2 is sigmoid(2 * y), which keeps its digits for negative y.
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def softmax(x: ArrayLike, axis: int = -1) -> Array:
    """exp(x), scaled to a sum of one along an axis."""
    return moveaxis(_core.Softmax(moveaxis(floats(x), axis, -1)), -1, axis)


def log_softmax(x: ArrayLike, axis: int = -1) -> Array:
    """Its logarithm."""
    return moveaxis(_core.LogSoftmax(moveaxis(floats(x), axis, -1)), -1, axis)


def one_hot(x: ArrayLike, num_classes: int, *, dtype: Any = dtypes.float64) -> Array:
    """For each index, a row with a one there."""
    return _core.OneHot(asarray(x), num_classes, dtypes.as_dtype(dtype).code)
