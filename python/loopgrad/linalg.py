"""Linear algebra on matrices and on stacks of them."""

from __future__ import annotations

import math

from . import _core
from ._convert import Axes, ArrayLike, asarray, axes_of, floats, promoted
from ._core import Array
from ._elementwise import abs, conj, sign
from ._reductions import matmul, max, min, outer, sum, tensordot, vecdot
from ._shapes import broadcast_arrays

__all__ = ["cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "expm", "inv", "matmul", "matrix_transpose",
           "norm", "outer", "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot", "trace",
           "vecdot", "vector_norm"]


def _symmetric(x: ArrayLike) -> Array:
    """As in JAX, so that both triangles share a gradient."""
    x = floats(x)
    return (x + conj(x.mT)) / 2


def matrix_transpose(x: ArrayLike, /) -> Array:
    """x with its last two axes exchanged."""
    return asarray(x).mT


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """That diagonal of each matrix."""
    return _core.Diagonal(asarray(x), offset)


def trace(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """The sum of that diagonal."""
    return sum(diagonal(x, offset=offset), -1)


def cross(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The cross products of the vectors along the last axis."""
    return _core.Cross(*broadcast_arrays(*promoted(x1, x2)))


def solve(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The x for which a @ x is b. A singular matrix is an error."""
    return _core.Solve(*promoted(a, b, inexact=True))


def solve_triangular(a: ArrayLike, b: ArrayLike, *, lower: bool = False) -> Array:
    """The same for one triangle of a."""
    return _core.SolveTriangular(*promoted(a, b, inexact=True), lower)


def inv(x: ArrayLike, /) -> Array:
    """The inverse."""
    return _core.Inverse(floats(x))


def det(x: ArrayLike, /) -> Array:
    """The determinant."""
    return _core.Det(floats(x))


def slogdet(x: ArrayLike, /) -> tuple[Array, Array]:
    """The sign of the determinant, and the logarithm of its magnitude."""
    x = floats(x)
    size = _core.LogAbsDet(x)
    # Scaled to a magnitude of one, the determinant cannot overflow.
    scale = _core.Exp(_core.Where(_core.IsFinite(size), -size / asarray(_core.SizeAlong(x, -1), size.dtype), 0))
    return sign(det(x * _core.StopGradient(scale)[..., None, None])), size


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """The triangular factor of a positive definite matrix."""
    lower = _core.Cholesky(_symmetric(x))
    return conj(lower.mT) if upper else lower


def qr(x: ArrayLike, /) -> tuple[Array, Array]:
    """The reduced factors q and r."""
    q, r = _core.Qr(floats(x))
    return q, r


def svd(x: ArrayLike, /, full_matrices: bool = True) -> tuple[Array, Array, Array]:
    """u, the singular values and the adjoint of v. Unless x is square, `full_matrices` must be false."""
    x = floats(x)
    if full_matrices and x.shape[-1] != x.shape[-2]:
        raise NotImplementedError("svd gives only the reduced factors; pass full_matrices=False")
    u, values, v = _core.Svd(x)
    return u, values, conj(v.mT)


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, largest first."""
    return svd(x, full_matrices=False)[1]


def eigh(x: ArrayLike, /) -> tuple[Array, Array]:
    """The eigenvalues of a Hermitian matrix, smallest first, and a column for each."""
    values, vectors = _core.Eigh(_symmetric(x))
    return values, vectors


def eigvalsh(x: ArrayLike, /) -> Array:
    """Those eigenvalues alone."""
    return eigh(x)[0]


def expm(x: ArrayLike, /) -> Array:
    """The matrix exponential."""
    return _core.MatrixExp(floats(x))


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """The norm of the elements along those axes, or of all."""
    x = floats(x)
    if ord == 2:
        return _core.Norm(abs(x) if x.dtype.kind == "c" else x, axes_of(axis, x.ndim), keepdims)
    if math.isinf(ord):
        return (max if ord > 0 else min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return sum(asarray(x != 0, abs(x).dtype), axis, keepdims=keepdims)
    return sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


def norm(x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """NumPy's norm: any of a vector, or Frobenius's of a matrix."""
    if ord is None or ord == "fro":
        return vector_norm(x, axis=axis, keepdims=keepdims)
    if isinstance(ord, str) or len(axes_of(axis, asarray(x).ndim)) != 1:
        raise NotImplementedError("of a matrix, norm gives only Frobenius's; use svdvals or sums for the others")
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
