"""Gradients through loops whose length depends on the data, as native code.

The transformations and the loops have JAX's names and signatures, and the ops those of the array API standard.

    import loopgrad as lg

    def root(a):
        return lg.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: 0.5 * (x + a / x), a)

    value, slope = lg.jit(lg.value_and_grad(root))(4.0)
"""
# flake8: noqa: E402, F401

import os as _os
from math import e, inf, nan, pi

# Under mpirun, the extension that links MPI comes first.
if {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"} & set(_os.environ):
    __path__.insert(0, _os.path.join(__path__[0], "_mpi"))

from . import _core, _methods, fft, lax, linalg, nn, random, replicas, solvers, tree
from ._callbacks import ShapeDtypeStruct, check, debug_print, io_callback, pure_callback
from ._control import cond, fori_loop, scan, switch, vmap, while_loop
from ._convert import array, asarray, from_dlpack, result_type
from ._core import Array, Error
from ._derivatives import custom_vjp, grad, hessian, jacfwd, jacobian, jacrev, jvp, stop_gradient, value_and_grad, vjp
from ._dtype_info import can_cast, finfo, iinfo, isdtype
from ._elementwise import (abs, acos, acosh, add, angle, asin, asinh, astype, atan, atan2, atanh, bitwise_and,
                           bitwise_invert, bitwise_left_shift, bitwise_or, bitwise_right_shift, bitwise_xor, ceil, clip,
                           conj, copysign, cos, cosh, digamma, divide, equal, erf, erfc, erfinv, exp, expm1, floor,
                           floor_divide, greater, greater_equal, hypot, imag, isclose, isfinite, isinf, isnan, less,
                           less_equal, lgamma, log, log10, log1p, log2, logaddexp, logical_and, logical_not, logical_or,
                           logical_xor, maximum, minimum, multiply, ndtri, negative, nextafter, not_equal, positive,
                           pow, real, reciprocal, remainder, round, rsqrt, sign, signbit, sin, sinh, sqrt, square,
                           subtract, tan, tanh, trunc, where, xlogy)
from ._files import Model, compile, explain, load, save
from ._indexing import dynamic_slice_in_dim, take, take_along_axis
from ._jit import jit
from ._namespace_info import NamespaceInfo as __array_namespace_info__
from ._reductions import (all, allclose, any, argmax, argmin, argsort, count_nonzero, cumulative_prod, cumulative_sum,
                          dot, einsum, logsumexp, matmul, max, mean, min, nonzero, outer, prod, searchsorted,
                          segment_sum, sort, std, sum, tensordot, var, vecdot)
from ._shapes import (arange, broadcast_arrays, broadcast_to, concat, diag, diff, expand_dims, eye, flip, full,
                      full_like, hstack, interp, linspace, meshgrid, moveaxis, ones, ones_like, pad, permute_dims,
                      ravel, repeat, reshape, roll, split, squeeze, stack, swapaxes, tile, trace, tril, triu, unstack,
                      vstack, zeros, zeros_like)
from ._unique import unique_all, unique_counts, unique_inverse, unique_values
from ._variables import GradientTape, Variable
from ._dtypes import (DType, bool_, complex128, complex64, float32, float64, int16, int32, int64, int8, uint16, uint32,
                      uint64, uint8)
from .linalg import cross, matrix_transpose

_methods.add_methods(Array)
_methods.add_methods(Variable)

__version__: str = _core.command(["--version"]).split()[-1]
__array_api_version__ = "2023.12"
bool, empty, empty_like, newaxis = bool_, zeros, zeros_like, None

# NumPy's own names.
arccos, arcsin, arctan, arctan2, concatenate, mod, power = acos, asin, atan, atan2, concat, remainder, pow
cumprod, cumsum, transpose = cumulative_prod, cumulative_sum, permute_dims
