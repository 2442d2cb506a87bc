"""A scatter that combines by any associative op, where the library's only add or replace."""

from __future__ import annotations

from typing import Callable

from . import _core, _dtypes as dtypes
from ._control import while_loop
from ._convert import asarray
from ._core import Array
from ._elementwise import maximum, where
from ._reductions import argsort
from ._shapes import arange, expand_dims, reshape

Combine = Callable[[Array, Array], Array]


def _running(combine: Combine, keys: Array, rows: Array) -> Array:
    """Each row combined with those before it that have its key. The keys are sorted."""
    count = _core.Size(keys)
    own = arange(count)

    def double(state: tuple[Array, Array]) -> tuple[Array, Array]:
        reach, rows = state
        earlier = maximum(own - reach, 0)
        joins = expand_dims((own >= reach) & (_core.Take(keys, earlier, 0) == keys), range(1, rows.ndim))
        return 2 * reach, where(joins, combine(_core.Take(rows, earlier, 0), rows), rows)

    return while_loop(lambda state: state[0] < count, double, (asarray(1, count.dtype), rows))[1]


def scatter_by(combine: Combine, x: Array, coordinates: Array, updates: Array) -> Array:
    """As the library's ScatterAdd, with `combine` for the sum."""
    if coordinates.ndim > 1:
        depth = coordinates.shape[-1]
        coordinates = reshape(coordinates, (-1, depth))
        updates = reshape(updates, _core.Concatenate([_core.Dimensions(coordinates)[:1],
                                                      _core.Dimensions(x)[depth:]], 0))
        keys = asarray(coordinates[:, 0], dtypes.int64)
        for axis in range(1, depth):
            keys = keys * _core.SizeAlong(x, axis) + coordinates[:, axis]
        order = argsort(keys)
        keys, coordinates, updates = (_core.Take(each, order, 0) for each in (keys, coordinates, updates))
        # Of equal coordinates ScatterSet keeps the last, which then has them all.
        updates = _running(combine, keys, updates)
    return _core.ScatterSet(x, coordinates, combine(_core.Gather(x, coordinates), updates))
