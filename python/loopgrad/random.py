"""Random numbers that depend on a key alone, as in `jax.random`. They are those of TensorFlow's stateless ops."""

from __future__ import annotations

from typing import Any

from . import _core, _dtypes as dtypes
from ._convert import ArrayLike, ShapeLike, as_sizes, asarray, promoted
from ._core import Array
from ._shapes import stack

__all__ = ["PRNGKey", "fold_in", "key", "normal", "randint", "split", "uniform"]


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
