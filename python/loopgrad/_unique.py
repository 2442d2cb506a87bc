"""The distinct elements of an array, in ascending order. Each NaN is distinct."""

from __future__ import annotations

from typing import NamedTuple

from . import _core, _dtypes as dtypes
from ._convert import ArrayLike, asarray
from ._core import Array
from ._reductions import argsort, cumulative_sum, segment_sum
from ._shapes import ones_like, ravel, reshape


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _sortable(x: Array) -> Array:
    """Real numbers that are ordered and equal as the elements of a vector are."""
    if x.dtype is dtypes.bool_:
        return asarray(x, dtypes.int32)
    if x.dtype.kind != "c":
        return x
    first, second = (asarray(unique_all(part).inverse_indices, dtypes.int64) for part in (x.real, x.imag))
    return first * _core.Size(x) + second


def unique_all(x: ArrayLike, /) -> UniqueAllResult:
    """The distinct elements, the first index of each in `ravel(x)`, the indices that make x of them, and the counts."""
    x = asarray(x)
    flat = ravel(x)
    keys = _sortable(_core.StopGradient(flat))
    order = argsort(keys)
    distinct, labels = _core.Unique(_core.Take(keys, order, 0))
    counts = segment_sum(ones_like(labels), labels, _core.Size(distinct))
    indices = _core.Take(order, cumulative_sum(counts) - counts, 0)
    inverse = _core.ScatterSet(labels, order[:, None], labels)
    return UniqueAllResult(_core.Take(flat, indices, 0), indices, reshape(inverse, _core.Dimensions(x)), counts)


def unique_counts(x: ArrayLike, /) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs."""
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: ArrayLike, /) -> UniqueInverseResult:
    """The distinct elements, and the indices that make x of them."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: ArrayLike) -> Array:
    """The distinct elements, in ascending order."""
    return unique_all(x).values
