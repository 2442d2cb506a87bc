"""What depends on which singular values count as zero: the rank, the pseudoinverse and least squares."""

from __future__ import annotations

from . import _core
from ._control import cond
from ._convert import ArrayLike, asarray, matrices, promoted
from ._core import Array
from ._derivatives import custom_vjp, stop_gradient
from ._dtype_info import finfo
from ._elementwise import conj, real, where
from ._reductions import any, count_nonzero, vecdot


def _adjoint(x: Array) -> Array:
    return conj(x.mT)


def _tolerance(a: Array, rtol: ArrayLike = None) -> Array:
    """By default, what rounding may leave of a zero."""
    info = finfo(a)
    if rtol is not None:
        return asarray(rtol, info.dtype)
    return info.eps * asarray(_core.Maximum(_core.SizeAlong(a, -2), _core.SizeAlong(a, -1)), info.dtype)


def _is_dropped(values: Array, rtol: Array) -> Array:
    return (values <= rtol[..., None] * values[..., :1]) | (values == 0)


def _reciprocals(values: Array, rtol: Array) -> Array:
    is_dropped = _is_dropped(values, rtol)
    return where(is_dropped, 0, 1 / where(is_dropped, 1, values))


def _by_factors(a: Array, rtol: Array) -> Array:
    u, values, v = _core.Svd(a)
    return (v * _reciprocals(values, rtol)[..., None, :]) @ _adjoint(u)


def _forward(a: Array, rtol: Array) -> tuple[Array, tuple[Array, Array]]:
    inverse = _at_constant_rank(a, rtol)
    return inverse, (a, inverse)


def _backward(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array, None]:
    """After Golub and Pereyra, "The Differentiation of Pseudo-Inverses" (1973)."""
    a, p = kept
    ph, gh = _adjoint(p), _adjoint(cotangent)
    # Each product is ordered so that none is a square of the longer side.
    if None not in a.shape[-2:] and a.shape[-2] < a.shape[-1]:
        return _adjoint(_backward((_adjoint(a), ph), gh)[0]), None
    left, right = gh @ (p @ ph), ph @ (p @ gh)
    return left - a @ (p @ left) + right - right @ (p @ a) - ph @ (cotangent @ ph), None


# Singular vectors have no derivative where values repeat, as in the identity, and this rule needs none.
_at_constant_rank = custom_vjp(_by_factors)
_at_constant_rank.defvjp(_forward, _backward)


def matrix_rank(x: ArrayLike, /, rtol: ArrayLike = None) -> Array:
    """How many singular values exceed `rtol` times the largest. By default that is the longer side times eps."""
    a = stop_gradient(matrices(x, "matrix_rank"))
    return count_nonzero(~_is_dropped(_core.Svd(a)[1], _tolerance(a, rtol)), -1)


def pinv(x: ArrayLike, /, rtol: ArrayLike = None) -> Array:
    """The pseudoinverse, from the singular values that `matrix_rank` counts. Its derivative keeps that rank."""
    a = matrices(x, "pinv")
    tolerance = _tolerance(a, rtol)
    if rtol is None:
        return _at_constant_rank(a, tolerance)
    # The rule holds only if all that is dropped is rounding.
    values = _core.Svd(stop_gradient(a))[1]
    drops_more = any(_is_dropped(values, tolerance) & ~_is_dropped(values, _tolerance(a)))
    return cond(drops_more, _by_factors, _at_constant_rank, a, tolerance)


def lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike = None) -> tuple[Array, Array, Array, Array]:
    """The shortest x that brings a @ x nearest to b, each column's squared residual, a's rank and singular values.

    `rcond` is the `rtol` of `pinv`, and a negative one stands for eps. As in JAX, the residuals are always given.
    """
    a, b = promoted(a, b, inexact=True)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise _core.Error(f"lstsq needs a matrix, and a vector or a matrix of as many rows, but got the shapes "
                          f"{a.shape} and {b.shape}")
    if rcond is not None:
        rcond = where(asarray(rcond) < 0, finfo(a).eps, rcond)
    columns, tolerance = b[:, None] if b.ndim == 1 else b, _tolerance(a, rcond)
    u, values, v = _core.Svd(a)
    # One factor at a time leaves a smaller residual than the pseudoinverse, which gives only the derivatives.
    accurate = v @ (_reciprocals(values, tolerance)[:, None] * (_adjoint(u) @ columns))
    smooth = pinv(a, rcond) @ columns
    x = stop_gradient(accurate) + (smooth - stop_gradient(smooth))
    misses = columns - a @ x
    rank = count_nonzero(~_is_dropped(values, tolerance))
    return x[:, 0] if b.ndim == 1 else x, real(vecdot(misses, misses, axis=0)), rank, values
