"""Making arrays, and rearranging their elements."""

from __future__ import annotations

from typing import Any, Sequence

from . import _core, _dtypes as dtypes
from ._convert import Axes, ArrayLike, ShapeLike, as_sizes, asarray, axes_of, axis_of, check_device, promoted
from ._core import Array


def full(shape: ShapeLike, fill_value: ArrayLike, dtype: Any = None, *, device: Any = None) -> Array:
    """An array that has `fill_value` everywhere."""
    value = asarray(fill_value, dtype, device=device)
    return _core.Full(as_sizes(shape), value) if value.ndim == 0 else broadcast_to(value, shape)


def zeros(shape: ShapeLike, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of zeros, by default float64."""
    return full(shape, 0.0, dtype, device=device)


def ones(shape: ShapeLike, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of ones, by default float64."""
    return full(shape, 1.0, dtype, device=device)


def zeros_like(x: ArrayLike, dtype: Any = None, *, device: Any = None) -> Array:
    """Zeros in the shape of x, and by default in its dtype."""
    return asarray(_core.ZerosLike(asarray(x)), dtype, device=device)


def ones_like(x: ArrayLike, dtype: Any = None, *, device: Any = None) -> Array:
    """Ones in the shape of x, and by default in its dtype."""
    return asarray(_core.OnesLike(asarray(x)), dtype, device=device)


def full_like(x: ArrayLike, fill_value: ArrayLike, dtype: Any = None, *, device: Any = None) -> Array:
    """`fill_value` in the shape of x, and by default in its dtype."""
    x = asarray(x)
    return full(_core.Dimensions(x), fill_value, dtype or x.dtype, device=device)


def arange(start: ArrayLike, stop: ArrayLike = None, step: ArrayLike = 1, dtype: Any = None, *,
           device: Any = None) -> Array:
    """As Python's `range`, but for floats too."""
    first, last, stride = promoted(*((0, start) if stop is None else (start, stop)), step)
    last = _core.Where(stride > 0, _core.Maximum(first, last), _core.Minimum(first, last))
    return asarray(_core.Range(first, last, stride), dtype, device=device)


def linspace(start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: Any = None, *,
             device: Any = None) -> Array:
    """`num` evenly spaced floats."""
    points = _core.LinSpace(*promoted(start, stop, inexact=True), asarray(num + (not endpoint)))
    return asarray(points if endpoint else points[:-1], dtype, device=device)


def eye(n_rows: int, n_cols: int | None = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Array:
    """A matrix with ones on diagonal k."""
    columns = arange(n_rows if n_cols is None else n_cols)
    return asarray(arange(n_rows)[:, None] + k == columns, dtype or dtypes.float64, device=device)


def meshgrid(*arrays: ArrayLike, indexing: str = "xy") -> list[Array]:
    """For each vector, its coordinate at every point of their grid."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid has no indexing {indexing!r}; use 'xy' or 'ij'")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    return broadcast_arrays(*(reshape(x, [-1 if i == axis else 1 for i in range(len(axes))])
                              for x, axis in zip(arrays, axes)))


def tril(x: ArrayLike, k: int = 0) -> Array:
    """Each matrix with zeros above diagonal k."""
    return _core.Tril(asarray(x), k)


def triu(x: ArrayLike, k: int = 0) -> Array:
    """Each matrix with zeros below diagonal k."""
    return _core.Triu(asarray(x), k)


def diag(x: ArrayLike, k: int = 0) -> Array:
    """Diagonal k of a matrix, or the matrix that has a vector there."""
    x = asarray(x)
    return _core.Diag(x, k) if x.ndim == 1 else _core.Diagonal(x, k)


def reshape(x: ArrayLike, shape: ShapeLike, *, copy: bool | None = None) -> Array:
    """The same elements in another shape, of which one size may be -1."""
    return _core.Reshape(asarray(x, copy=copy), as_sizes(shape))


def to_device(x: ArrayLike, device: Any, /, *, stream: Any = None) -> Array:
    """x itself, as the only device is "cpu"."""
    check_device(device)
    if stream is not None:
        raise ValueError("the CPU has no streams")
    return asarray(x)


def ravel(x: ArrayLike) -> Array:
    """The elements as a vector."""
    return reshape(x, -1)


def expand_dims(x: ArrayLike, axis: int | Sequence[int] = 0) -> Array:
    """x with new axes of size 1."""
    x = asarray(x)
    for each in sorted(axes_of(axis, x.ndim + (len(axis) if isinstance(axis, Sequence) else 1))):
        x = _core.ExpandDims(x, each)
    return x


def squeeze(x: ArrayLike, axis: Axes = None) -> Array:
    """x without those axes of size 1, or without all."""
    x = asarray(x)
    axes = [i for i, size in enumerate(x.shape) if size == 1] if axis is None else axes_of(axis, x.ndim)
    for each in sorted(axes, reverse=True):
        x = _core.Squeeze(x, each)
    return x


def permute_dims(x: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """x with its axes in the order given, or reversed."""
    x = asarray(x)
    return _core.Transpose(x, list(reversed(range(x.ndim))) if axes is None else axes_of(axes, x.ndim))


def moveaxis(x: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """x with axes moved to other places."""
    x = asarray(x)
    moved = axes_of(source, x.ndim)
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(axes_of(destination, x.ndim), moved)):
        order.insert(place, axis)
    return x if order == sorted(order) else _core.Transpose(x, order)


def swapaxes(x: ArrayLike, axis1: int, axis2: int) -> Array:
    """x with two axes exchanged."""
    x = asarray(x)
    first, second = axes_of((axis1, axis2), x.ndim)
    return _core.Transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def broadcast_to(x: ArrayLike, shape: ShapeLike) -> Array:
    """x, repeated to fill a shape."""
    return _core.BroadcastTo(asarray(x), as_sizes(shape))


def broadcast_arrays(*arrays: ArrayLike) -> list[Array]:
    """Each in the shape that all broadcast to."""
    shape = _core.Dimensions(asarray(sum(zeros_like(x, dtypes.int32) for x in arrays)))
    return [broadcast_to(x, shape) for x in arrays]


def concat(arrays: Sequence[ArrayLike], axis: int | None = 0) -> Array:
    """The arrays one after another along an axis, or all their elements."""
    parts = promoted(*arrays)
    return _core.Concatenate([ravel(part) for part in parts] if axis is None else parts, axis or 0)


def stack(arrays: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Arrays of one shape along a new axis."""
    return _core.Stack(promoted(*arrays), axis)


def hstack(arrays: Sequence[ArrayLike]) -> Array:
    """Vectors one after another, or matrices side by side."""
    parts = promoted(*arrays)
    return concat(parts, 1 if parts[0].ndim > 1 else None)


def vstack(arrays: Sequence[ArrayLike]) -> Array:
    """Vectors as rows, or matrices one below another."""
    return concat([expand_dims(part, range(2 - part.ndim)) for part in promoted(*arrays)])


def trace(x: ArrayLike, offset: int = 0) -> Array:
    """The sum of a diagonal of the first two axes."""
    diagonal = _core.Diagonal(moveaxis(x, (0, 1), (-2, -1)), offset)
    return diagonal.sum(-1)


def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """The inverse of `stack`."""
    x = asarray(x)
    count = x.shape[axis_of(axis, x.ndim)]
    if count is None:
        raise TypeError("the number of rows depends on the data; loop over them with lg.scan or lg.fori_loop")
    return tuple(_core.Unstack(x, count, axis)) if count else ()


def split(x: ArrayLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Array]:
    """x cut into so many equal parts, or at those indices."""
    x, cuts = asarray(x), indices_or_sections
    axis = axis_of(axis, x.ndim)
    if not isinstance(cuts, Sequence):
        if x.shape[axis] % cuts:
            raise _core.Error(f"{x.shape[axis]} rows do not split into {cuts} equal parts")
        cuts = [x.shape[axis] // cuts * i for i in range(1, cuts)]
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in zip([None, *cuts], [*cuts, None])]


def flip(x: ArrayLike, axis: Axes = None) -> Array:
    """x reversed along those axes, or along all."""
    x = asarray(x)
    for each in axes_of(axis, x.ndim):
        x = _core.Flip(x, each)
    return x


def roll(x: ArrayLike, shift: Any, axis: Axes = None) -> Array:
    """x with its elements moved on, and those that leave at the end coming in at the start."""
    x = asarray(x)
    if axis is None:
        total = sum(shift) if isinstance(shift, Sequence) else shift
        return reshape(roll(ravel(x), total, 0), _core.Dimensions(x))
    for i, each in enumerate(axes_of(axis, x.ndim)):
        x = _core.Roll(x, asarray(shift[i] if isinstance(shift, Sequence) else shift), each)
    return x


def tile(x: ArrayLike, repetitions: int | Sequence[int]) -> Array:
    """x repeated whole along its last axes."""
    x, counts = asarray(x), list(repetitions) if isinstance(repetitions, Sequence) else [repetitions]
    return _core.Tile(expand_dims(x, range(len(counts) - x.ndim)), [1] * (x.ndim - len(counts)) + counts)


def repeat(x: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Each element along an axis so many times: one count for all, or one for each."""
    x, axis = (ravel(x), 0) if axis is None else (asarray(x), axis)
    if isinstance(repeats, int):
        counts = [repeats if each == axis_of(axis, x.ndim) else 1 for each in range(x.ndim)]
        copies = tile(expand_dims(x, axis_of(axis, x.ndim) + 1), [1, *counts])
        return reshape(copies, _core.Dimensions(x) * asarray(counts, dtypes.int32))
    size = _core.SizeAlong(x, axis)
    if asarray(repeats).ndim == 0:
        return _core.Take(x, arange(size * repeats) // _core.Maximum(asarray(repeats), 1), axis)
    ends = _core.Cumsum(broadcast_to(repeats, size), 0)
    return _core.Take(x, _core.SearchSorted(ends, arange(ends[-1]), True), axis)


def pad(x: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: ArrayLike = 0) -> Array:
    """x with so many more elements before and after each axis.

    The mode is "constant", or else the elements come from x: "edge", "wrap", "reflect" or "symmetric".
    """
    x = asarray(x)
    pad_width = pad_width.tolist() if hasattr(pad_width, "tolist") else pad_width
    pairs = pad_width if isinstance(pad_width, Sequence) else [pad_width]
    pairs = pairs if isinstance(pairs[0], Sequence) else [pairs]
    widths = [(pair[0], pair[-1]) for pair in pairs] * (x.ndim if len(pairs) == 1 else 1)
    if mode == "constant":
        return _core.Pad(x, widths, asarray(constant_values, x.dtype))
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        raise ValueError(f"pad has no mode {mode!r}; use 'constant', 'edge', 'wrap', 'reflect' or 'symmetric'")
    if len(widths) != x.ndim or any(width < 0 for pair in widths for width in pair):
        raise ValueError(f"pad_width must be two counts of zero or more for each of {x.ndim} axes, but is {pad_width}")
    for axis, (before, after) in enumerate(widths):
        margin = [flip(_margin_after(flip(x, axis), before, axis, mode), axis)] if before else []
        x = concat([*margin, x, *([_margin_after(x, after, axis, mode)] if after else [])], axis)
    return x


def _margin_after(x: Array, width: int, axis: int, mode: str) -> Array:
    before = [slice(None)] * axis
    if mode == "edge":
        return repeat(x[(*before, -1, None)], width, axis)
    first = 1 if mode == "reflect" else 0
    if x.shape[axis] is not None and first + width <= x.shape[axis]:
        return (x if mode == "wrap" else flip(x, axis))[(*before, slice(first, first + width))]
    # A margin that may be wider than x goes round it, or to and fro, more than once.
    size = _core.SizeAlong(x, axis)
    period = size if mode == "wrap" else _core.Maximum(2 * (size - first), asarray(1, size.dtype))
    places = (size + arange(width, dtype=size.dtype)) % period
    return _core.Take(x, _core.Minimum(places, 2 * size - 1 - first - places), axis)


def diff(x: ArrayLike, n: int = 1, axis: int = -1) -> Array:
    """The differences of neighbours along an axis, taken n times."""
    x = asarray(x)
    before = [slice(None)] * axis_of(axis, x.ndim)
    for _ in range(n):
        x = x[(*before, slice(1, None))] - x[(*before, slice(None, -1))]
    return x


def interp(x: ArrayLike, xp: ArrayLike, fp: ArrayLike) -> Array:
    """The straight lines through the points (xp, fp) at x, and level beyond their ends."""
    return _core.Interpolate(*promoted(x, xp, fp, inexact=True))
