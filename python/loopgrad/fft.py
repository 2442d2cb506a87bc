"""Fourier transforms along one axis, scaled as NumPy's are."""

from __future__ import annotations

from typing import Any

from . import _core
from ._convert import ArrayLike, floats, promoted
from ._core import Array
from ._shapes import moveaxis

__all__ = ["fft", "ifft", "irfft", "rfft"]


def _along(axis: int, transform: Any, x: Array, parameter: Any = 1) -> Array:
    return moveaxis(transform(moveaxis(x, axis, -1), parameter), -1, axis)


def fft(x: ArrayLike, *, axis: int = -1) -> Array:
    """The discrete Fourier transform."""
    return _along(axis, _core.Fft, promoted(x, 0j)[0])


def ifft(x: ArrayLike, *, axis: int = -1) -> Array:
    """Its inverse."""
    return _along(axis, _core.InverseFft, promoted(x, 0j)[0])


def rfft(x: ArrayLike, *, axis: int = -1) -> Array:
    """The first n // 2 + 1 terms of the transform of n real numbers."""
    return _along(axis, _core.RealFft, floats(x))


def irfft(x: ArrayLike, n: int | None = None, *, axis: int = -1) -> Array:
    """The n real numbers that have those terms. By default n is even."""
    terms = promoted(x, 0j)[0]
    return _along(axis, _core.InverseRealFft, terms, [2 * (terms.shape[axis] - 1) if n is None else n])
