"""Questions about dtypes, as the array API standard puts them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from . import _dtypes as dtypes
from ._convert import result_type
from ._dtypes import DType

_KINDS = {"bool": "b", "signed integer": "i", "unsigned integer": "u", "integral": "iu", "real floating": "f",
          "complex floating": "c", "numeric": "iufc"}


@dataclass(frozen=True)
class FloatInfo:
    """What `finfo` returns."""

    dtype: DType
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float


@dataclass(frozen=True)
class IntegerInfo:
    """What `iinfo` returns."""

    dtype: DType
    bits: int
    max: int
    min: int


def finfo(type: Any, /) -> FloatInfo:
    """The limits of the floats of a dtype or an array. For complex numbers, those of each part."""
    dtype = result_type(type)
    if not dtype.is_inexact:
        raise ValueError(f"finfo needs floats or complex numbers, but got {dtype}; iinfo is for integers")
    is_single = dtype in (dtypes.float32, dtypes.complex64)
    part, fraction_bits, top_exponent = (dtypes.float32, 23, 127) if is_single else (dtypes.float64, 52, 1023)
    eps = 2.0 ** -fraction_bits
    largest = (2 - eps) * 2.0 ** top_exponent
    return FloatInfo(part, part.bits, eps, largest, -largest, 2.0 ** (1 - top_exponent))


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of the integers of a dtype or an array."""
    dtype = result_type(type)
    if dtype.kind not in "iu":
        raise ValueError(f"iinfo needs integers, but got {dtype}; finfo is for floats")
    lowest = 0 if dtype.kind == "u" else -2 ** (dtype.bits - 1)
    return IntegerInfo(dtype, dtype.bits, lowest + 2 ** dtype.bits - 1, lowest)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether the dtype `to` holds the values of a dtype or an array. As in NumPy, float64 holds every integer."""
    source, target = result_type(from_), dtypes.as_dtype(to)
    if source.kind in "iu" and target.is_inexact:
        return source.bits < 32 or finfo(target).bits == 64
    return dtypes.promote(source, target) is target


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "integral" or "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return any([isdtype(dtype, each) for each in kind])
    if not isinstance(kind, str):
        return dtypes.as_dtype(dtype) is dtypes.as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"there is no kind of dtype {kind!r}; there are {', '.join(map(repr, _KINDS))}")
    return dtypes.as_dtype(dtype).kind in _KINDS[kind]
