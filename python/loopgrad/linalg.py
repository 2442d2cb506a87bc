"""Linear algebra on matrices and on stacks of them."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from . import _core, random
from ._convert import Axes, ArrayLike, asarray, axes_of, floats, matrices, promoted
from ._core import Array
from ._elementwise import abs, conj, maximum, sign
from ._pseudoinverse import lstsq, matrix_rank, pinv
from ._reductions import matmul, max, min, outer, sum, tensordot, vecdot
from ._shapes import broadcast_arrays, broadcast_to, concat, expand_dims, eye, moveaxis, squeeze, zeros_like

__all__ = ["cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "expm", "inv", "lstsq", "matmul", "matrix_norm",
           "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer", "pinv", "qr", "slogdet", "solve",
           "solve_triangular", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm"]


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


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


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of that diagonal."""
    return sum(diagonal(x, offset=offset), -1, dtype)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross products of the vectors along an axis."""
    a, b = (moveaxis(x, axis, -1) for x in promoted(x1, x2))
    if {a.shape[-1], b.shape[-1]} - {3, None}:
        raise _core.Error(f"cross needs vectors of 3 elements, but they have {a.shape[-1]} and {b.shape[-1]}")
    return moveaxis(_core.Cross(*broadcast_arrays(a, b)), -1, axis)


def matrix_power(x: ArrayLike, n: int, /) -> Array:
    """A square matrix times itself, n times in all. A negative n takes the inverse."""
    x, n = asarray(x), operator.index(n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise _core.Error(f"matrix_power needs a square matrix or a stack of them, but got the shape {x.shape}")
    if n < 0:
        return matrix_power(inv(x), -n)
    if n == 0:
        return broadcast_to(eye(_core.SizeAlong(x, -1), dtype=x.dtype), _core.Dimensions(x))
    if n == 1:
        return x
    even = matrix_power(x @ x, n // 2)
    return even @ x if n % 2 else even


def _one_per_matrix(x: Array) -> Array:
    """Zeros that broadcast as the stack x does, whatever the size of its matrices."""
    return sum(zeros_like(x), (-2, -1), keepdims=True)


def _broadcast_stacks(a: Array, b: Array) -> tuple[Array, Array]:
    """Two stacks of matrices, repeated until they have one batch shape."""
    first, second = a.shape[:-2], b.shape[:-2]
    if first == second and None not in first:
        return a, b
    for sizes in zip(reversed(first), reversed(second)):
        if len(set(sizes) - {1, None}) > 1:
            raise _core.Error(f"the stacks of matrices {a.shape} and {b.shape} do not broadcast")
    return broadcast_arrays(a, _one_per_matrix(b))[0], broadcast_arrays(b, _one_per_matrix(a))[0]


def solve(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The x for which a @ x is b, which is one vector or else matrices. A singular matrix is an error."""
    a, b = promoted(a, b, inexact=True)
    if a.ndim < 2 or b.ndim < 1:
        raise _core.Error(f"solve needs matrices, and a vector or matrices, but got the shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return squeeze(solve(a, expand_dims(b, -1)), -1)
    return _core.Solve(*_broadcast_stacks(a, b))


def solve_triangular(a: ArrayLike, b: ArrayLike, *, lower: bool = False) -> Array:
    """The same for one triangle of a."""
    return _core.SolveTriangular(*promoted(a, b, inexact=True), lower)


def inv(x: ArrayLike, /) -> Array:
    """The inverse."""
    return _core.Inverse(floats(x))


def det(x: ArrayLike, /) -> Array:
    """The determinant."""
    return _core.Det(floats(x))


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its magnitude."""
    x = floats(x)
    size = _core.LogAbsDet(x)
    # Scaled to a magnitude of one, the determinant cannot overflow.
    scale = _core.Exp(_core.Where(_core.IsFinite(size), -size / asarray(_core.SizeAlong(x, -1), size.dtype), 0))
    return SlogdetResult(sign(det(x * _core.StopGradient(scale)[..., None, None])), size)


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """The triangular factor of a positive definite matrix."""
    lower = _core.Cholesky(_symmetric(x))
    return conj(lower.mT) if upper else lower


def _widened(x: Array) -> Array:
    """Tall matrices made square, so that their q is a whole basis.

    The new columns are fixed, so that q has a derivative, and random, so that they lie outside the span of x.
    """
    *batch, rows, columns = x.shape
    if None in x.shape:
        raise TypeError(f"full factors need a shape that does not depend on the data, unlike {x.shape}")
    if rows <= columns:
        return x
    more = asarray(random.normal(random.key(0x5EED_BA5E), (rows, rows - columns)), x.dtype)
    return concat([x, broadcast_to(more, (*batch, rows, rows - columns))], -1)


def _completed(basis: Array) -> Array:
    """Orthonormal columns, with those that are missing."""
    square = _widened(basis)
    return basis if square is basis else concat([basis, qr(square).Q[..., basis.shape[-1]:]], -1)


def qr(x: ArrayLike, /, mode: str = "reduced") -> Any:
    """The factors Q and R. In the mode "complete" Q is square, and the mode "r" gives R alone."""
    x = matrices(x, "qr")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr has no mode {mode!r}; use 'reduced', 'complete' or 'r'")
    if mode == "complete":
        q, r = _core.Qr(_widened(x))
        return QRResult(q, r[..., :x.shape[-1]])
    q, r = _core.Qr(x)
    return r if mode == "r" else QRResult(q, r)


def svd(x: ArrayLike, /, full_matrices: bool = True) -> SVDResult:
    """U, the singular values and the adjoint of V. With `full_matrices` both are square."""
    u, values, v = _core.Svd(matrices(x, "svd"))
    if full_matrices:
        u, v = _completed(u), _completed(v)
    return SVDResult(u, values, conj(v.mT))


def svdvals(x: ArrayLike, /) -> Array:
    """The singular values, largest first."""
    return svd(x, full_matrices=False)[1]


def eigh(x: ArrayLike, /) -> EighResult:
    """The eigenvalues of a Hermitian matrix, smallest first, and a column for each."""
    return EighResult(*_core.Eigh(_symmetric(x)))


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


def _extreme(sizes: Array, is_largest: bool) -> Array:
    """The largest of no sizes is 0."""
    return maximum(max(sizes, -1), 0) if is_largest else min(sizes, -1)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """The norm of each matrix: "fro", "nuc", or the largest column sum (1), singular value (2) or row sum (inf).

    The negatives of those numbers give the smallest.
    """
    x = matrices(x, "matrix_norm")
    if ord == "fro":
        size = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        size = sum(svdvals(x), -1)
    elif ord in (2, -2):
        size = _extreme(svdvals(x), ord == 2)
    elif ord in (1, -1):
        size = _extreme(sum(abs(x), -2), ord == 1)
    elif ord in (math.inf, -math.inf):
        size = _extreme(sum(abs(x), -1), ord == math.inf)
    else:
        raise ValueError(f"a matrix has no norm {ord!r}; use 'fro', 'nuc', 1, 2, inf or their negatives")
    return expand_dims(size, (-2, -1)) if keepdims else size


def norm(x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """NumPy's norm: `vector_norm` along one axis, or `matrix_norm` along two."""
    if ord is None:
        return vector_norm(x, axis=axis, keepdims=keepdims)
    axes = axes_of(axis, asarray(x).ndim)
    if len(axes) == 2:
        size = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
        return expand_dims(size, axes) if keepdims else size
    if isinstance(ord, str) or len(axes) != 1:
        raise ValueError(f"there is no norm {ord!r} along {len(axes)} axes; a vector has one, and a matrix two")
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
