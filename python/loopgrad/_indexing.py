"""NumPy's indexing, and JAX's `x.at[index]`. An index out of range is an error."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any, Sequence

from . import _core, _dtypes as dtypes
from ._convert import ArrayLike, asarray, axis_of, result_type
from ._core import Array
from ._elementwise import maximum, minimum, multiply, where
from ._reductions import nonzero
from ._scatter import Combine, scatter_by
from ._shapes import arange, broadcast_arrays, broadcast_to, meshgrid, moveaxis, ravel, reshape, stack

ALL = slice(None)


def _integer(x: Any) -> Any:
    return x if x is None or isinstance(x, Array) else operator.index(x)


def _items_of(x: Array, index: Any) -> list[Any]:
    """One for each axis of x, and None for each new one. Masks become the indices of their true elements."""
    items: list[Any] = []
    masked: list[tuple[int, Array]] = []
    for item in index if isinstance(index, tuple) else (index,):
        if isinstance(item, slice):
            bounds = [_integer(bound) for bound in (item.start, item.stop, item.step)]
            items.append(ALL if all(bound is None for bound in bounds) else slice(*bounds))
        elif item is None or item is ... or type(item) is int:
            items.append(item)
        elif (given := asarray(item)).dtype is dtypes.bool_:
            if given.ndim == 0:
                raise IndexError("a single truth is no index; use lg.where or lg.cond")
            masked.append((len(items), given))
            items += nonzero(given)
        elif given.dtype.is_inexact and given.size != 0:
            raise IndexError(f"an index must hold integers or bools, but is {given.dtype}")
        else:
            items.append(given if given.dtype is dtypes.int64 else asarray(given, dtypes.int32))
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise IndexError(f"too many indices for an array of {x.ndim} axes")
    gap = next((i for i, item in enumerate(items) if item is ...), len(items))
    for place, mask in masked:
        axis = sum(item is not None and item is not ... for item in items[:place]) + spare * (place > gap)
        if mask.shape != x.shape[axis:axis + mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not fit an array of shape {x.shape}")
    return items[:gap] + [ALL] * spare + items[gap + 1:]


def _picks(item: Any) -> bool:
    return isinstance(item, (int, Array))


def _has_arrays(item: Any) -> bool:
    parts = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
    return any(isinstance(part, Array) for part in parts)


def _from_the_front(index: Any, x: Array, axis: int) -> Array:
    if isinstance(index, int) and index >= 0:
        return asarray(index)
    return where(asarray(index) < 0, _core.SizeAlong(x, axis) + index, index)


def _coordinates(x: Array, indices: list[Any]) -> Array:
    """For the first axes of x, along a last axis."""
    return stack(broadcast_arrays(*(_from_the_front(index, x, axis) for axis, index in enumerate(indices))), -1)


def get_item(x: Array, index: Any) -> Array:
    items = _items_of(x, index)
    if not any(isinstance(item, Array) and item.ndim > 0 for item in items):
        return _core.Index(x, items)
    axes = [axis for axis, item in enumerate(items) if _picks(item)]
    if not all(item is ALL or _picks(item) for item in items):
        x = _core.Index(x, [ALL if _picks(item) else item for item in items])
    if len(axes) == 1:
        return take(x, items[axes[0]], axis=axes[0])
    x = moveaxis(x, axes, range(len(axes)))
    coordinates = _coordinates(x, [items[axis] for axis in axes])
    picked, new = _core.Gather(x, coordinates), range(coordinates.ndim - 1)
    # The axes of the indices stand where those did, if nothing parts them, not even an empty ellipsis.
    kinds = [item is None or item is ... or isinstance(item, slice)
             for item in (index if isinstance(index, tuple) else (index,))]
    is_parted = sum(not parts for parts, _ in itertools.groupby(kinds)) > 1
    return picked if is_parted else moveaxis(picked, new, [axes[0] + axis for axis in new])


def take(x: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Array:
    """The slices at `indices` along an axis, or those elements of all."""
    x, axis = (ravel(x), 0) if axis is None else (asarray(x), axis)
    return _core.Take(x, _from_the_front(asarray(indices), x, axis), axis)


def take_along_axis(x: ArrayLike, indices: ArrayLike, axis: int = -1) -> Array:
    """For each line along an axis, its elements at that line's `indices`."""
    x = asarray(x)
    lines = [reshape(arange(_core.SizeAlong(x, i)), [-1] + [1] * (x.ndim - 1 - i)) for i in range(x.ndim)]
    lines[axis_of(axis, x.ndim)] = asarray(indices)
    return x[tuple(lines)]


def dynamic_slice_in_dim(operand: ArrayLike, start_index: ArrayLike, slice_size: int, axis: int = 0) -> Array:
    """So many elements from a traced start on. Unlike `x[i:i + n]` its shape is known, as a fast loop needs."""
    return _core.Window(asarray(operand), asarray(start_index), slice_size, axis)


def _storable(values: ArrayLike, x: Array) -> Array:
    """`values` in the dtype of x, which must not cost them their fractions or imaginary parts."""
    given = asarray(values)
    needed = result_type(x, given)
    if given.dtype.is_inexact and needed.kind != x.dtype.kind:
        raise TypeError(f"an array of {x.dtype} cannot be updated with {given.dtype}; convert one with astype")
    return asarray(values, x.dtype)


def _corner(x: Array, start_indices: ArrayLike, sizes: Sequence[int]) -> list[Array]:
    """Where a block of those sizes starts along each axis of x."""
    starts = [asarray(start) for start in start_indices]
    if len(starts) != x.ndim or len(sizes) != x.ndim:
        raise IndexError(f"a block needs a start and a size for each of {x.ndim} axes, but has {len(starts)} starts "
                         f"and the sizes {tuple(sizes)}")
    if any(start.ndim != 0 or start.dtype.kind not in "iu" for start in starts):
        raise IndexError(f"each start of a block must be one integer, but they are {starts}")
    starts = [start if start.dtype is dtypes.int32 else asarray(start, dtypes.int64) for start in starts]
    return [_from_the_front(start, x, axis) for axis, start in enumerate(starts)]


def dynamic_slice(operand: ArrayLike, start_indices: ArrayLike, slice_sizes: Sequence[int]) -> Array:
    """The block of those sizes from a traced start on each axis. It must lie inside, where JAX would move it."""
    x = asarray(operand)
    for axis, start in enumerate(_corner(x, start_indices, slice_sizes)):
        x = dynamic_slice_in_dim(x, start, slice_sizes[axis], axis)
    return x


def dynamic_update_slice(operand: ArrayLike, update: ArrayLike, start_indices: ArrayLike) -> Array:
    """`operand` with `update` in the place of the block that `dynamic_slice` would give."""
    x = asarray(operand)
    block = _storable(update, x)
    starts = _corner(x, start_indices, block.shape)
    if not starts:
        return block
    lines = [start + arange(_core.SizeAlong(block, axis)) for axis, start in enumerate(starts)]
    return _core.ScatterSet(x, stack(meshgrid(*lines, indexing="ij"), -1), block)


class Places:
    """What `x.at[index]` gives. Each method returns a new array, which a compiled loop makes in place."""

    def __init__(self, x: Array, index: Any = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Any) -> Places:
        return Places(self._x, index)

    def get(self) -> Array:
        """x[index]."""
        return self._x[self._index]

    def set(self, values: ArrayLike) -> Array:
        """x with `values` at those places. Of equal indices, the last counts."""
        return self._scatter(_core.ScatterSet, lambda old, new: new, values)

    def add(self, values: ArrayLike) -> Array:
        """x with `values` added there. Of equal indices, all count."""
        return self._scatter(_core.ScatterAdd, operator.add, values)

    def subtract(self, values: ArrayLike) -> Array:
        """x with `values` taken away there."""
        return self.add(-asarray(values, self._x.dtype))

    def multiply(self, values: ArrayLike) -> Array:
        """x times `values` there. Of equal indices, all count."""
        return self._combine(multiply, values)

    def min(self, values: ArrayLike) -> Array:
        """x, held at or below `values` there. Of equal indices, all count."""
        return self._combine(minimum, values)

    def max(self, values: ArrayLike) -> Array:
        """x, held at or above `values` there. Of equal indices, all count."""
        return self._combine(maximum, values)

    def _combine(self, combine: Combine, values: ArrayLike) -> Array:
        return self._scatter(functools.partial(scatter_by, combine), combine, _storable(values, self._x))

    def _scatter(self, scatter: Any, combine: Combine, values: ArrayLike) -> Array:
        x, index = self._x, self._index
        updates = asarray(values, x.dtype)
        # A mask with one value keeps every shape known.
        if updates.ndim == 0 and getattr(index, "dtype", None) == dtypes.bool_ and index.shape == x.shape:
            return where(index, combine(x, updates), x)
        items = _items_of(x, index)
        while items and items[-1] is ALL:
            items.pop()
        if not items:
            return broadcast_to(combine(x, updates), _core.Dimensions(x))
        if all(map(_picks, items)):
            coordinates = _coordinates(x, items)
            shape = _core.Concatenate([_core.Dimensions(coordinates)[:-1], _core.Dimensions(x)[len(items):]], 0)
            return scatter(x, coordinates, broadcast_to(updates, shape))
        if not any(map(_has_arrays, items)):
            return _core.SetIndex(x, items, combine(_core.Index(x, items), updates))
        places = reshape(arange(_core.Size(x)), _core.Dimensions(x))[index]
        flat = scatter(ravel(x), places[..., None], broadcast_to(updates, _core.Dimensions(places)))
        return reshape(flat, _core.Dimensions(x))
