"""Sums, extremes, products of arrays, and sorting."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

from . import _core, _dtypes as dtypes
from ._convert import Axes, ArrayLike, asarray, axes_of, floats, promoted
from ._core import Array
from ._elementwise import abs, conj, isclose, isnan, sqrt, square, where
from ._shapes import expand_dims, flip, moveaxis, ravel


def _reduce(builder: Any, x: Array, axis: Axes, keepdims: bool) -> Array:
    return builder(x, axes_of(axis, x.ndim), keepdims)


def _summable(x: ArrayLike, dtype: Any = None) -> Array:
    x = asarray(x, dtype)
    return asarray(x, dtypes.int32) if dtype is None and x.dtype.bits < 32 else x


def sum(x: ArrayLike, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The sum along those axes, or of all elements."""
    return _reduce(_core.Sum, _summable(x, dtype), axis, keepdims)


def prod(x: ArrayLike, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The product."""
    return _reduce(_core.Prod, _summable(x, dtype), axis, keepdims)


def mean(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The mean."""
    return _reduce(_core.Mean, floats(x), axis, keepdims)


def max(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest element."""
    x = asarray(x)
    return _reduce(_core.AnyOf if x.dtype is dtypes.bool_ else _core.Max, x, axis, keepdims)


def min(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The smallest element."""
    x = asarray(x)
    return _reduce(_core.AllOf if x.dtype is dtypes.bool_ else _core.Min, x, axis, keepdims)


def all(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether every element is true."""
    return _reduce(_core.AllOf, asarray(x, dtypes.bool_), axis, keepdims)


def any(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether some element is true."""
    return _reduce(_core.AnyOf, asarray(x, dtypes.bool_), axis, keepdims)


def count_nonzero(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many elements are true."""
    return sum(asarray(x, dtypes.bool_), axis, keepdims=keepdims)


def logsumexp(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """log(sum(exp(x))), without overflow."""
    return _reduce(_core.LogSumExp, floats(x), axis, keepdims)


def var(x: ArrayLike, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False) -> Array:
    """The variance: the squared deviations over their number less `correction`, which NumPy calls `ddof`."""
    x = floats(x)
    deviations = x - mean(x, axis, keepdims=True)
    squares = sum(square(abs(deviations) if x.dtype.kind == "c" else deviations), axis, keepdims=keepdims)
    count = _core.Size(x) // _core.Maximum(_core.Size(squares), 1)
    return squares / (asarray(count, squares.dtype) - correction - ddof)


def std(x: ArrayLike, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False) -> Array:
    """The root of `var`."""
    return sqrt(var(x, axis, correction=correction, ddof=ddof, keepdims=keepdims))


def allclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
    """Whether `isclose` holds everywhere."""
    return all(isclose(a, b, rtol, atol))


def _place_of(builder: Any, x: ArrayLike, axis: int | None, keepdims: bool) -> Array:
    x = _summable(x)
    places = builder(ravel(x), 0) if axis is None else builder(x, axis)
    return expand_dims(places, axes_of(axis, x.ndim)) if keepdims else places


def argmax(x: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first index of the largest element."""
    return _place_of(_core.ArgMax, x, axis, keepdims)


def argmin(x: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The first index of the smallest element."""
    return _place_of(_core.ArgMin, x, axis, keepdims)


def _running(builder: Any, start: int, x: Array, axis: int | None, include_initial: bool) -> Array:
    x, axis = (ravel(x), 0) if axis is None else (x, axis)
    if include_initial:
        x = _core.Pad(x, [(int(i == axis % x.ndim), 0) for i in range(x.ndim)], asarray(start, x.dtype))
    return builder(x, axis)


def cumulative_sum(x: ArrayLike, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False) -> Array:
    """The running sum along an axis, or of all elements."""
    return _running(_core.Cumsum, 0, _summable(x, dtype), axis, include_initial)


def cumulative_prod(x: ArrayLike, axis: int | None = None, dtype: Any = None, *,
                    include_initial: bool = False) -> Array:
    """The running product."""
    return _running(_core.Cumprod, 1, _summable(x, dtype), axis, include_initial)


def segment_sum(data: ArrayLike, segment_ids: ArrayLike, num_segments: int) -> Array:
    """For each id, the sum of the rows that have it."""
    return _core.SegmentSum(asarray(data), asarray(segment_ids), asarray(num_segments))


def _sums_of_products(builder: Callable[..., Array], *xs: Array) -> Array:
    """For bools, whether any product is true. They are counted in floats, which never wrap to zero."""
    if xs[0].dtype is dtypes.bool_:
        return builder(*(asarray(x, dtypes.float32) for x in xs)) > 0
    return builder(*xs)


def _einsum(equation: str, xs: Sequence[Array]) -> Array:
    return _sums_of_products(lambda *operands: _core.Einsum(list(operands), equation), *xs)


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """x1 @ x2."""
    return _sums_of_products(_core.MatMul, *promoted(x1, x2))


def tensordot(x1: ArrayLike, x2: ArrayLike, axes: int | Sequence[Axes] = 2) -> Array:
    """The sums of products over the last and the first axes, or over two lists of axes."""
    a, b = promoted(x1, x2)
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left = [chr(ord("a") + i) for i in range(a.ndim)]
    right = [chr(ord("a") + a.ndim + i) for i in range(b.ndim)]
    for i, j in zip(axes_of(first, a.ndim), axes_of(second, b.ndim)):
        right[j] = left[i]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """NumPy's product: of numbers, of vectors and matrices, or over the last axis of a and the last but one of b."""
    a, b = promoted(a, b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The inner products of the vectors along an axis."""
    a, b = (moveaxis(x, axis, -1) for x in promoted(x1, x2))
    if len({a.shape[-1], b.shape[-1]} - {None}) > 1:
        raise _core.Error(f"vecdot needs vectors of one length, but they have {a.shape[-1]} and {b.shape[-1]} elements")
    return asarray(sum(conj(a) * b, -1), a.dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix of each element of x1 times each of x2."""
    return ravel(x1)[:, None] * ravel(x2)


def einsum(subscripts: str, *operands: ArrayLike) -> Array:
    """Einstein's sums. More than two operands are multiplied from the left."""
    xs = promoted(*operands)
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow:
        result = "..." * ("..." in given) + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = given.split(",")
    while len(xs) > 2:
        pair, needed = "".join(terms[:2]), "".join(terms[2:]) + result
        kept = "..." * ("..." in pair) + "".join(c for c in dict.fromkeys(pair) if c.isalpha() and c in needed)
        xs[:2], terms[:2] = [_einsum(f"{terms[0]},{terms[1]}->{kept}", xs[:2])], [kept]
    return _einsum(f"{','.join(terms)}->{result}", xs)


def _ordered(x: Array, function: str) -> Array:
    """x as real numbers, which are all that the ops compare."""
    if x.dtype.kind == "c":
        raise TypeError(f"{function} needs real numbers, as {x.dtype} has no order; use abs(x), x.real or x.imag")
    return asarray(x, dtypes.int32) if x.dtype is dtypes.bool_ else x


def sort(x: ArrayLike, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    """x in order along an axis, with NaN as the largest."""
    rows = moveaxis(x, axis, -1)
    ascending = moveaxis(asarray(_core.Sort(_ordered(rows, "sort")), rows.dtype), -1, axis)
    return flip(ascending, axis) if descending else ascending


def argsort(x: ArrayLike, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort x. Equal elements keep their order."""
    if descending:
        return _core.SizeAlong(asarray(x), axis) - 1 - flip(argsort(flip(x, axis), axis), axis)
    return moveaxis(_core.ArgSort(_ordered(moveaxis(x, axis, -1), "argsort")), -1, axis)


def searchsorted(x1: ArrayLike, x2: ArrayLike, side: str = "left", sorter: ArrayLike = None) -> Array:
    """For each of x2, the index at which it would go into the ascending vector x1, or `x1[sorter]`."""
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted has no side {side!r}; use 'left' or 'right'")
    ascending, values = promoted(x1 if sorter is None else asarray(x1)[asarray(sorter)], x2)
    ascending, values = _ordered(ascending, "searchsorted"), _ordered(values, "searchsorted")
    places = _core.SearchSorted(ascending, values, side == "right")
    if side == "right" or ascending.dtype.kind != "f":
        return places
    # NumPy puts a NaN after all numbers, where the op puts it first.
    return where(isnan(values), _core.SearchSorted(ascending, asarray(math.inf, ascending.dtype), True), places)


def nonzero(x: ArrayLike) -> tuple[Array, ...]:
    """For each axis, the indices of the true elements."""
    x = asarray(x, dtypes.bool_)
    return tuple(_core.Unstack(_core.ArgWhere(x), x.ndim, 1))
