"""Random numbers that depend on a key alone, as in `jax.random`. They are those of TensorFlow's stateless ops."""

from __future__ import annotations

from typing import Any

from . import _core, _dtypes as dtypes
from ._convert import ArrayLike, ShapeLike, as_sizes, asarray, axis_of, floats, promoted
from ._core import Array
from ._elementwise import log
from ._indexing import take, take_along_axis
from ._reductions import argmax, argsort
from ._shapes import arange, broadcast_to, moveaxis, stack

__all__ = ["PRNGKey", "bernoulli", "categorical", "fold_in", "key", "normal", "permutation", "randint", "split",
           "uniform"]


def key(seed: ArrayLike) -> Array:
    """The key for an integer: a pair of int64."""
    return stack([asarray(seed, dtypes.int64), 0])


PRNGKey = key


def _derived(key: Array, data: ArrayLike, shape: ShapeLike) -> Array:
    # With the key itself as the seed, new keys would follow from the numbers that it draws.
    return randint(stack([~key[0], key[1] ^ asarray(data, dtypes.int64)]), shape, -2**62, 2**62)


def split(key: Array, num: int = 2) -> Array:
    """So many new keys, as rows."""
    return _derived(key, -2**63, (num, 2))


def fold_in(key: Array, data: ArrayLike) -> Array:
    """A new key for each integer, such as a loop's counter."""
    return _derived(key, data, 2)


def uniform(key: Array, shape: ShapeLike = (), dtype: Any = dtypes.float64, minval: ArrayLike = 0.0,
            maxval: ArrayLike = 1.0) -> Array:
    """Floats from `minval` up to `maxval`."""
    return minval + (maxval - minval) * _core.RandomUniform(asarray(key), as_sizes(shape), dtypes.as_dtype(dtype).code)


def normal(key: Array, shape: ShapeLike = (), dtype: Any = dtypes.float64) -> Array:
    """Floats of mean 0 and variance 1."""
    return _core.RandomNormal(asarray(key), as_sizes(shape), dtypes.as_dtype(dtype).code)


def randint(key: Array, shape: ShapeLike, minval: ArrayLike, maxval: ArrayLike) -> Array:
    """Integers from `minval` up to but without `maxval`."""
    return _core.RandomInt(asarray(key), as_sizes(shape), *promoted(minval, maxval))


def bernoulli(key: Array, p: ArrayLike = 0.5, shape: ShapeLike | None = None) -> Array:
    """Bools that are true with the probability p. By default they have its shape."""
    p = floats(p) if shape is None else broadcast_to(floats(p), shape)
    return uniform(key, _core.Dimensions(p)) < p


def categorical(key: Array, logits: ArrayLike, axis: int = -1, shape: ShapeLike | None = None) -> Array:
    """Indices along an axis, with the probabilities `softmax(logits)`. The other axes must broadcast to `shape`."""
    logits = moveaxis(floats(logits), axis, -1)
    if shape is not None:
        sizes = asarray(as_sizes(shape), dtypes.int32)
        logits = broadcast_to(logits, _core.Concatenate([sizes, _core.Dimensions(logits)[-1:]], 0))
    # With Gumbel's noise added, each is the largest with just that probability.
    return argmax(logits - log(-log(uniform(key, _core.Dimensions(logits)))), -1)


def permutation(key: Array, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """x, or `arange(x)` for an integer, shuffled along an axis: as whole slices, or each line `independent`."""
    if isinstance(x, int) and x < 0:
        raise ValueError(f"permutation needs a count of zero or more, but got {x}")
    x = asarray(x)
    if x.ndim == 0:
        if x.dtype.kind not in "iu":
            raise TypeError(f"permutation needs an integer or an array with an axis, but got a scalar of {x.dtype}")
        x = arange(x)
    axis = axis_of(axis, x.ndim)
    if independent:
        return take_along_axis(x, argsort(uniform(key, _core.Dimensions(x)), axis), axis)
    return take(x, argsort(uniform(key, _core.Dimensions(x)[axis:axis + 1])), axis)
