"""Fourier transforms, as NumPy's.

`n`, or `s` for several axes, is the length of the signal: the input is cut or padded with zeros to fit it. `norm` says
which transform divides by that length: "backward", "forward", or "ortho" for both by its root.
"""

from __future__ import annotations

import operator
from typing import Any, Sequence

from . import _core, _dtypes as dtypes
from ._convert import Axes, ArrayLike, asarray, axes_of, axis_of, check_device, floats, promoted
from ._core import Array
from ._dtype_info import finfo
from ._elementwise import conj, sqrt
from ._shapes import arange, moveaxis, pad, roll

__all__ = ["fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft", "irfftn",
           "rfft", "rfftfreq", "rfftn"]

Sizes = Sequence[int] | None

_OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _complex(x: ArrayLike) -> Array:
    return promoted(x, 0j)[0]


def _length(n: int) -> int:
    if operator.index(n) < 1:
        raise ValueError(f"the length of a Fourier transform must be 1 or more, but is {n}")
    return operator.index(n)


def _opposite(norm: str | None) -> str:
    if norm not in _OPPOSITE_NORM:
        raise ValueError(f"there is no norm {norm!r}; use 'backward', 'ortho' or 'forward'")
    return _OPPOSITE_NORM[norm]


def _lines(x: Array, n: int | None, axis: int) -> Array:
    """x with that axis last, and of n elements."""
    x = moveaxis(x, axis, -1)
    if n is None or x.shape[-1] == _length(n):
        return x
    missing = max(_length(n) - (x.shape[-1] or 0), 0)
    return _core.Window(pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)]), 0, _length(n), -1)


def _scaled(y: Array, signal: Array, norm: str | None, is_inverse: bool = False) -> Array:
    """The ops themselves scale as "backward" does."""
    if _opposite(norm) == "forward":
        return y
    length = asarray(_core.SizeAlong(signal, -1), finfo(y).dtype)
    factor = sqrt(length) if norm == "ortho" else length
    return y * factor if is_inverse else y / factor


def fft(x: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The discrete Fourier transform."""
    signal = _lines(_complex(x), n, axis)
    return moveaxis(_scaled(_core.Fft(signal, 1), signal, norm), -1, axis)


def ifft(x: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The inverse of `fft`."""
    signal = _core.InverseFft(_lines(_complex(x), n, axis), 1)
    return moveaxis(_scaled(signal, signal, norm, is_inverse=True), -1, axis)


def rfft(x: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The first n // 2 + 1 terms of the transform of n real numbers."""
    signal = _lines(floats(x), n, axis)
    if signal.dtype.kind == "c":
        raise TypeError(f"the transform of a real signal cannot take {signal.dtype}; use fft, or take the real part")
    return moveaxis(_scaled(_core.RealFft(signal, 1), signal, norm), -1, axis)


def irfft(x: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The n real numbers that have those terms. By default n is even."""
    terms = _complex(x)
    if n is None:
        count = terms.shape[axis_of(axis, terms.ndim)]
        if count is None:
            raise TypeError("the number of terms depends on the data, so the length of the signal must be given")
        n = 2 * (count - 1)
    signal = _core.InverseRealFft(_lines(terms, _length(n) // 2 + 1, axis), [_length(n)])
    return moveaxis(_scaled(signal, signal, norm, is_inverse=True), -1, axis)


def hfft(x: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The real transform of a Hermitian signal of n elements, of which x is the first half."""
    return irfft(conj(_complex(x)), n, axis, _opposite(norm))


def ihfft(x: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
    """The inverse of `hfft`."""
    return conj(rfft(x, n, axis, _opposite(norm)))


def _steps(x: Array, s: Sizes, axes: Sizes) -> list[tuple[int | None, int]]:
    """The n and the axis of each transform. By default the axes are all, or the last ones that `s` is for."""
    along = axes_of(range(-len(s), 0) if axes is None and s is not None else axes, x.ndim)
    if not along or len(set(along)) != len(along):
        raise ValueError(f"a Fourier transform needs one axis or more, and each only once, but has {along}")
    if s is None:
        return [(None, axis) for axis in along]
    if len(s) != len(along):
        raise ValueError(f"s must have a length for each of the axes {along}, but is {s}")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, along)]


def fftn(x: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
    """`fft` along those axes, or along all."""
    x = asarray(x)
    for n, axis in _steps(x, s, axes):
        x = fft(x, n, axis, norm)
    return x


def ifftn(x: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
    """The inverse of `fftn`."""
    x = asarray(x)
    for n, axis in _steps(x, s, axes):
        x = ifft(x, n, axis, norm)
    return x


def rfftn(x: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
    """`rfft` along the last of those axes, and `fft` along the others."""
    *others, last = _steps(asarray(x), s, axes)
    x = rfft(x, *last, norm)
    for n, axis in others:
        x = fft(x, n, axis, norm)
    return x


def irfftn(x: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
    """The inverse of `rfftn`."""
    *others, last = _steps(asarray(x), s, axes)
    for n, axis in others:
        x = ifft(x, n, axis, norm)
    return irfft(x, *last, norm)


def _frequencies(cycles: Array, duration: ArrayLike, dtype: Any, device: Any) -> Array:
    check_device(device)
    if dtype is not None and not dtypes.as_dtype(dtype).is_inexact:
        raise TypeError(f"frequencies are floats, but the dtype is {dtypes.as_dtype(dtype)}")
    return asarray(cycles / duration, dtype)


def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each term of `fft`, for n samples that are d apart."""
    return _frequencies(ifftshift(arange(_length(n)) - n // 2), n * d, dtype, device)


def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each term of `rfft`."""
    return _frequencies(arange(_length(n) // 2 + 1), n * d, dtype, device)


def _shifted(x: Array, axes: Axes, direction: int) -> Array:
    along = axes_of(axes, x.ndim)
    return roll(x, [direction * (_core.SizeAlong(x, axis) // 2) for axis in along], along)


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """x with the term of frequency zero in the middle of those axes, or of all."""
    return _shifted(asarray(x), axes, 1)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(asarray(x), axes, -1)
