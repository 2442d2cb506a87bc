"""Activations, as in `jax.nn`."""

from __future__ import annotations

from typing import Any

from . import _core, _dtypes as dtypes
from ._convert import ArrayLike, asarray, floats
from ._core import Array
from ._elementwise import unary
from ._reductions import logsumexp
from ._shapes import moveaxis

__all__ = ["elu", "log_softmax", "logsumexp", "one_hot", "relu", "selu", "sigmoid", "softmax", "softplus"]

relu = unary("relu", "Relu", "max(x, 0).")
elu = unary("elu", "Elu", "x where it is positive, and else exp(x) - 1.")
selu = unary("selu", "Selu", "The scaled elu.")
sigmoid = unary("sigmoid", "Sigmoid", "1 / (1 + exp(-x)).")
softplus = unary("softplus", "Softplus", "log(1 + exp(x)).")


def softmax(x: ArrayLike, axis: int = -1) -> Array:
    """exp(x), scaled to a sum of one along an axis."""
    return moveaxis(_core.Softmax(moveaxis(floats(x), axis, -1)), -1, axis)


def log_softmax(x: ArrayLike, axis: int = -1) -> Array:
    """Its logarithm."""
    return moveaxis(_core.LogSoftmax(moveaxis(floats(x), axis, -1)), -1, axis)


def one_hot(x: ArrayLike, num_classes: int, *, dtype: Any = dtypes.float64) -> Array:
    """For each index, a row with a one there."""
    return _core.OneHot(asarray(x), num_classes, dtypes.as_dtype(dtype).code)
