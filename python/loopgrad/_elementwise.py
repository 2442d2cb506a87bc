"""Ops on each element, under the names of the array API standard. They broadcast and promote."""

from __future__ import annotations

import math
from typing import Any, Callable

from . import _core, _dtypes as dtypes
from ._convert import ArrayLike, asarray, floats, promoted
from ._core import Array

Unary = Callable[[ArrayLike], Array]
Binary = Callable[[ArrayLike, ArrayLike], Array]


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def unary(name: str, builder: str, doc: str, convert: Unary = floats) -> Unary:
    build = getattr(_core, builder)
    return _named(lambda x, /: build(convert(x)), name, doc)


def binary(name: str, builder: str, doc: str, *, inexact: bool = False, of_bools: str | None = None) -> Binary:
    def apply(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        a, b = promoted(x1, x2, inexact=inexact)
        return getattr(_core, of_bools if of_bools and a.dtype is dtypes.bool_ else builder)(a, b)

    return _named(apply, name, doc)


def _rounding(name: str, builder: str, doc: str) -> Unary:
    build = getattr(_core, builder)
    return _named(lambda x, /: build(y) if (y := asarray(x)).dtype.is_inexact else y, name, doc)


def _truths(x: ArrayLike) -> Array:
    return asarray(x, dtypes.bool_)


negative = unary("negative", "Neg", "-x.", asarray)
positive = unary("positive", "Identity", "+x.", asarray)
sign = unary("sign", "Sign", "-1, 0 or 1.", asarray)
square = unary("square", "Square", "x * x.", asarray)
conj = unary("conj", "Conj", "The complex conjugate.", asarray)
real = unary("real", "Real", "The real part.")
imag = unary("imag", "Imag", "The imaginary part.")
angle = unary("angle", "Angle", "The angle of a complex number, from -pi to pi.")
reciprocal = unary("reciprocal", "Reciprocal", "1 / x.")
sqrt = unary("sqrt", "Sqrt", "The square root.")
rsqrt = unary("rsqrt", "Rsqrt", "1 / sqrt(x).")
exp = unary("exp", "Exp", "e to the power of x.")
expm1 = unary("expm1", "Expm1", "exp(x) - 1, accurate near 0.")
log = unary("log", "Log", "The natural logarithm.")
log1p = unary("log1p", "Log1p", "log(1 + x), accurate near 0.")
sin = unary("sin", "Sin", "The sine.")
cos = unary("cos", "Cos", "The cosine.")
tan = unary("tan", "Tan", "The tangent.")
asin = unary("asin", "Asin", "The inverse sine.")
acos = unary("acos", "Acos", "The inverse cosine.")
atan = unary("atan", "Atan", "The inverse tangent.")
sinh = unary("sinh", "Sinh", "The hyperbolic sine.")
cosh = unary("cosh", "Cosh", "The hyperbolic cosine.")
tanh = unary("tanh", "Tanh", "The hyperbolic tangent.")
asinh = unary("asinh", "Asinh", "The inverse hyperbolic sine.")
acosh = unary("acosh", "Acosh", "The inverse hyperbolic cosine.")
atanh = unary("atanh", "Atanh", "The inverse hyperbolic tangent.")
erf = unary("erf", "Erf", "The error function.")
erfc = unary("erfc", "Erfc", "1 - erf(x), accurate for large x.")
erfinv = unary("erfinv", "Erfinv", "The inverse of erf.")
ndtri = unary("ndtri", "Ndtri", "The quantile of the standard normal distribution.")
lgamma = unary("lgamma", "Lgamma", "The logarithm of the magnitude of the gamma function.")
digamma = unary("digamma", "Digamma", "The derivative of lgamma.")
isfinite = unary("isfinite", "IsFinite", "Whether it is neither infinite nor NaN.")
isinf = unary("isinf", "IsInf", "Whether it is infinite.")
isnan = unary("isnan", "IsNan", "Whether it is NaN.")
logical_not = unary("logical_not", "Not", "Whether it is false or zero.", _truths)
floor = _rounding("floor", "Floor", "Rounded down.")
ceil = _rounding("ceil", "Ceil", "Rounded up.")

add = binary("add", "Add", "x1 + x2.", of_bools="Or")
subtract = binary("subtract", "Sub", "x1 - x2.")
multiply = binary("multiply", "Mul", "x1 * x2.", of_bools="And")
divide = binary("divide", "Div", "x1 / x2, as floats.", inexact=True)
remainder = binary("remainder", "Mod", "x1 % x2, with the sign of x2.")
pow = binary("pow", "Pow", "x1 ** x2.")
maximum = binary("maximum", "Maximum", "The larger.", of_bools="Or")
minimum = binary("minimum", "Minimum", "The smaller.", of_bools="And")
atan2 = binary("atan2", "Atan2", "The angle of the point (x2, x1).", inexact=True)
nextafter = binary("nextafter", "NextAfter", "The float next to x1 toward x2.", inexact=True)
xlogy = binary("xlogy", "Xlogy", "x1 * log(x2), and 0 where x1 is.", inexact=True)
equal = binary("equal", "Equal", "x1 == x2.")
not_equal = binary("not_equal", "NotEqual", "x1 != x2.")
less = binary("less", "Less", "x1 < x2.")
less_equal = binary("less_equal", "LessEqual", "x1 <= x2.")
greater = binary("greater", "Greater", "x1 > x2.")
greater_equal = binary("greater_equal", "GreaterEqual", "x1 >= x2.")
bitwise_and = binary("bitwise_and", "BitwiseAnd", "x1 & x2.", of_bools="And")
bitwise_or = binary("bitwise_or", "BitwiseOr", "x1 | x2.", of_bools="Or")
bitwise_xor = binary("bitwise_xor", "BitwiseXor", "x1 ^ x2.", of_bools="NotEqual")
bitwise_left_shift = binary("bitwise_left_shift", "LeftShift", "x1 << x2.")
bitwise_right_shift = binary("bitwise_right_shift", "RightShift", "x1 >> x2.")


def abs(x: ArrayLike, /) -> Array:
    """The magnitude."""
    x = asarray(x)
    return x if x.dtype.kind in "bu" else _core.Abs(x)


def bitwise_invert(x: ArrayLike, /) -> Array:
    """~x."""
    x = asarray(x)
    return _core.Not(x) if x.dtype is dtypes.bool_ else _core.BitwiseNot(x)


def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether both are true."""
    return _core.And(_truths(x1), _truths(x2))


def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether either is true."""
    return _core.Or(_truths(x1), _truths(x2))


def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether just one is true."""
    return _core.NotEqual(_truths(x1), _truths(x2))


def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """x1 where the condition holds, and else x2. A NaN that is not chosen stays out of derivatives too."""
    return _core.Where(_truths(condition), *promoted(x1, x2))


def clip(x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None) -> Array:
    """x, held within the bounds that are given."""
    if min is not None and max is not None:
        return _core.Clip(*promoted(x, min, max))
    x = x if min is None else maximum(x, min)
    return asarray(x) if max is None else minimum(x, max)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """x in another dtype."""
    return asarray(x, dtype, device=device)


def round(x: ArrayLike, /, decimals: int = 0) -> Array:
    """Rounded to so many decimals, and halves to the even one."""
    x = asarray(x)
    if x.dtype.kind == "c":
        return _core.Complex(round(real(x), decimals), round(imag(x), decimals))
    if decimals == 0:
        return _core.Round(x) if x.dtype.is_inexact else x
    return asarray(_core.Round(x * 10.0 ** decimals) / 10.0 ** decimals, x.dtype)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """x1 // x2."""
    a, b = promoted(x1, x2)
    quotient = _core.FloorDiv(a, b)
    # A quotient of floats may have been rounded up to a whole number.
    return where(isfinite(quotient), round((a - a % b) / b), quotient) if a.dtype.is_inexact else quotient


def _logarithm(x: Array, base: int) -> Array:
    """Exact at the powers of the base."""
    y = log(x) / math.log(base)
    if x.dtype.kind == "c":
        return y
    whole = _core.StopGradient(round(y))
    return y + _core.StopGradient(where(isfinite(y) & (base ** whole == x), whole - y, 0))


def log2(x: ArrayLike, /) -> Array:
    """The logarithm to base 2."""
    return _logarithm(floats(x), 2)


def log10(x: ArrayLike, /) -> Array:
    """The logarithm to base 10."""
    return _logarithm(floats(x), 10)


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """log(exp(x1) + exp(x2)), without overflow."""
    a, b = promoted(x1, x2, inexact=True)
    is_larger = a > b
    larger, smaller = where(is_larger, a, b), where(is_larger, b, a)
    return larger + log1p(exp(where(isinf(larger), -math.inf, smaller - larger)))


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """sqrt(x1 ** 2 + x2 ** 2), without overflow."""
    a, b = promoted(x1, x2, inexact=True)
    return abs(_core.Complex(a, b))


def trunc(x: ArrayLike, /) -> Array:
    """Rounded toward zero."""
    return where(less(x, 0), ceil(x), floor(x))


def signbit(x: ArrayLike, /) -> Array:
    """Whether it is negative, as -0.0 is too."""
    x = floats(x)
    return _core.Bitcast(x, dtypes.BY_NAME[f"int{x.dtype.bits}"].code) < 0


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The magnitude of x1 with the sign of x2."""
    a, b = promoted(x1, x2, inexact=True)
    return where(signbit(a) == signbit(b), a, -a)


def isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8) -> Array:
    """Whether |a - b| <= atol + rtol * |b|, or the two are equal."""
    a, b = promoted(a, b, inexact=True)
    return (a == b) | (isfinite(abs(b)) & (abs(a - b) <= atol + rtol * abs(b)))
