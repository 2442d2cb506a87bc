"""Making arrays of what users pass."""

from __future__ import annotations

import functools
import numbers
import operator
from array import array as packed
from typing import Any, Iterable, Sequence, Union

from . import _core, _dtypes as dtypes, tree
from ._core import Array
from ._dtypes import DType

ArrayLike = Any
"""An array, a variable, a number, a nested list, or an object with a buffer or `__dlpack__`, such as NumPy's arrays."""
ShapeLike = Union[int, Array, Sequence[Union[int, Array]]]
Axes = Union[int, Sequence[int], None]

DEVICE = "cpu"


def check_device(device: Any) -> None:
    if device not in (None, DEVICE):
        raise ValueError(f"loopgrad has no device {device!r}; its only one is {DEVICE!r}")


def is_number(x: Any) -> bool:
    """Whether it is one of Python's own, which adapt to the arrays beside them."""
    return type(x) in dtypes.OF_PYTHON


def _from_sequence(items: Sequence[Any], dtype: DType | None) -> Array:
    kinds = set(map(type, items))
    if kinds <= {int, float}:
        if kinds != {int}:
            return _core.from_buffer(packed("d", items), True)
        return _core.from_buffer(packed("i" if -2**31 <= min(items) and max(items) < 2**31 else "q", items), True)
    parts = promoted(*items) if dtype is None else [asarray(item, dtype) for item in items]
    return _core.Stack(parts, 0)


def asarray(x: ArrayLike, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array of `x`. Python's floats are float64, and its integers int32 if they fit.

    It shares the memory of a contiguous NumPy array, and so sees later changes to that, unless `copy` is true. While a
    derivative is recorded, or in traced code, it copies NumPy's arrays.
    """
    check_device(device)
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if isinstance(x, Array):
        made = _core.unshared(x) if copy else x
    elif type(x) is complex:
        made = _core.Complex(x.real, x.imag)
    elif is_number(x):
        fits = wanted and type(x) is not bool and (wanted.is_inexact or type(x) is int and wanted.kind != "b")
        made = _core.from_number(x, wanted.code if wanted and fits else None)
    elif isinstance(x, (list, tuple, range)):
        made = _from_sequence(x, wanted)
    elif hasattr(x, "_read"):
        made = x._read()
    elif _core.has_buffer(x):
        made = _core.from_buffer(x, not copy)
    elif hasattr(x, "__dlpack__"):
        made = from_dlpack(x, copy=copy)
    elif hasattr(x, "__array__"):
        made = _core.from_buffer(x.__array__(), not copy)
    elif isinstance(x, numbers.Real):
        made = asarray(int(x) if isinstance(x, numbers.Integral) else float(x))
    else:
        raise TypeError(f"loopgrad cannot make an array of {type(x).__name__} {x!r:.60}")
    return made if wanted is None or wanted.code == made._dtype else _core.Cast(made, wanted.code)


def array(x: ArrayLike, dtype: Any = None) -> Array:
    """As `asarray`, but it never shares memory that may change."""
    return asarray(x, dtype, copy=True)


def from_dlpack(x: Any, *, device: Any = None, copy: bool | None = None) -> Array:
    """The array of another library, such as JAX or PyTorch. It shares memory as `asarray` does."""
    check_device(device)
    shared = _core.from_dlpack(x.__dlpack__())
    return _core.unshared(shared) if copy else shared


def result_type(*values: Any) -> DType:
    """The dtype in which an op on these arrays, numbers and dtypes computes."""
    weak = [dtypes.OF_PYTHON[type(x)] for x in values if is_number(x)]
    strong = [dtypes.as_dtype(x if isinstance(x, (type, DType, str)) else getattr(x, "dtype", x))
              for x in values if not is_number(x)]
    if not strong:
        return functools.reduce(dtypes.promote, (asarray(x).dtype for x in values))
    return functools.reduce(dtypes.promote_with_number, weak, functools.reduce(dtypes.promote, strong))


def promoted(*values: ArrayLike, inexact: bool = False) -> list[Array]:
    """`values` as arrays of one dtype, which is a float's if it must be `inexact`."""
    given = [x if is_number(x) else asarray(x) for x in values]
    dtype = result_type(*given)
    return [asarray(x, dtypes.float64 if inexact and not dtype.is_inexact else dtype) for x in given]


def floats(x: ArrayLike) -> Array:
    return promoted(x, inexact=True)[0]


def matrices(x: ArrayLike, function: str) -> Array:
    """x as floats, for a function that needs a matrix or a stack of them."""
    x = floats(x)
    if x.ndim < 2:
        raise _core.Error(f"{function} needs a matrix or a stack of them, but got the shape {x.shape}")
    return x


def arrays(leaves: Iterable[ArrayLike]) -> list[Array]:
    return [asarray(leaf) for leaf in leaves]


def flat_arrays(nest: Any) -> tuple[list[Array], tree.Structure]:
    leaves, form = tree.flatten(nest)
    return arrays(leaves), form


def as_sizes(shape: ShapeLike) -> list[int] | Array:
    """A shape for an op: its integers, or an array if any is traced."""
    if isinstance(shape, Array) and shape.ndim == 1:
        return shape
    sizes: Any = [shape] if isinstance(shape, Array) or not isinstance(shape, Iterable) else shape
    if any(isinstance(size, Array) and size._is_traced for size in sizes):
        return asarray(list(sizes), dtypes.int32)
    return [operator.index(size) for size in sizes]


def axis_of(axis: int, ndim: int) -> int:
    """Counted from the front."""
    if not -ndim <= axis < ndim:
        raise _core.Error(f"there is no axis {axis} in an array of {ndim} axes")
    return operator.index(axis) % ndim


def axes_of(axes: Axes, ndim: int) -> list[int]:
    """None stands for all."""
    if axes is None:
        return list(range(ndim))
    return [axis_of(axis, ndim) for axis in (axes if isinstance(axes, Sequence) else [axes])]
