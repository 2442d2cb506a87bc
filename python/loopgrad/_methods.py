"""The operators and methods of arrays, which _core.pyi declares. Variables get them too."""

from __future__ import annotations

import math
import struct
import sys
from typing import Any, Callable, NoReturn

from . import _core, _dtypes as dtypes, _elementwise, _indexing, _reductions, _shapes
from ._convert import DEVICE, asarray
from ._core import Array

_OPERATORS = {"add": _elementwise.add, "sub": _elementwise.subtract, "mul": _elementwise.multiply,
              "truediv": _elementwise.divide, "floordiv": _elementwise.floor_divide, "mod": _elementwise.remainder,
              "matmul": _reductions.matmul, "and": _elementwise.bitwise_and, "or": _elementwise.bitwise_or,
              "xor": _elementwise.bitwise_xor, "lshift": _elementwise.bitwise_left_shift,
              "rshift": _elementwise.bitwise_right_shift, "pow": _elementwise.pow}
_COMPARISONS = {"eq": _elementwise.equal, "ne": _elementwise.not_equal, "lt": _elementwise.less,
                "le": _elementwise.less_equal, "gt": _elementwise.greater, "ge": _elementwise.greater_equal}
_REDUCTIONS = "all any argmax argmin dot max mean min prod std sum var".split()
_TRACED = "a traced array has no value yet, so "


def _view(x: Any, advice: str) -> memoryview:
    x = asarray(x)
    if x._is_traced:
        raise TypeError(_TRACED + advice)
    return memoryview(x)


def _item(x: Any, advice: str = "it is no Python number. Return it, or show it with lg.debug_print") -> Any:
    view = _view(x, advice)
    if view.nbytes != view.itemsize:
        raise ValueError(f"only an array of one element is a number or a truth, but this has the shape {view.shape}")
    if view.format.startswith("Z"):
        return complex(*struct.unpack(2 * view.format[1], view.tobytes()))
    return struct.unpack(view.format, view.tobytes())[0]


def _truth(x: Any) -> bool:
    return bool(_item(x, "`if`, `while`, `and`, `or` and `not` cannot test it. Write lg.cond(test, if_true, if_false) "
                         "or lg.where(test, a, b) for `if`, lg.while_loop for `while`, and &, | and ~ for the others"))


def _index(x: Any) -> int:
    if x.dtype.kind not in "iu" or x.ndim != 0:
        raise TypeError(f"only a scalar of integers is an index, unlike {x!r}")
    return _item(x, "it cannot count a `range` or index a list or a NumPy array. Use lg.fori_loop or lg.asarray, "
                    "or name the argument in jit's static_argnums")


def _to_list(x: Any) -> Any:
    if x.dtype.kind == "c" or x.size == 0:
        return _item(x) if x.ndim == 0 else [_to_list(row) for row in x]
    return _view(x, "it is no list").tolist()


def _to_numpy(x: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    import numpy
    shared = numpy.asarray(_view(x, "NumPy cannot take it. Call loopgrad's function of that name"), dtype)
    return shared.copy() if copy else shared


def _to_dlpack(x: Any, *, copy: bool | None = None, **_: Any) -> Any:
    return _core.to_dlpack(_core.unshared(x) if copy else x)


def _length(x: Any) -> int:
    if x.ndim == 0 or x.shape[0] is None:
        raise TypeError(f"{x!r} has no length that is known")
    return x.shape[0]


def _format(x: Any, spec: str) -> str:
    return format(_item(x), spec) if spec else str(x)


def _text(x: Any) -> str:
    return repr(x) if asarray(x)._is_traced or x.size > 1000 else str(_to_list(x))


def _refuse_assignment(x: Any, index: Any, value: Any) -> NoReturn:
    raise TypeError("an array never changes; write x = x.at[index].set(value)")


def _binary(function: Callable[[Any, Any], Array], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, (str, dict, type)):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def _add_to(x: Any, other: Any) -> Any:
    """Python's `sum` starts from 0, which would cost a compiled loop an addition each time."""
    is_needless = type(other) is int and other == 0 and x.dtype.is_inexact
    return asarray(x) if is_needless else _binary(_elementwise.add, reflected=True)(x, other)


def _for_numpy_too(function: Callable[..., Array]) -> Callable[..., Array]:
    """`numpy.sum(x)` calls `x.sum(axis=None, dtype=None, out=None)`."""
    return lambda *args, **named: function(*args, **{key: value for key, value in named.items() if value is not None})


def _of_sizes(function: Callable[..., Array]) -> Callable[..., Array]:
    """As a method, it takes `(2, 3)` and `2, 3` alike."""
    return lambda x, *sizes: function(x, sizes[0] if len(sizes) == 1 else sizes or None)


def add_methods(cls: type) -> None:
    members: dict[str, Any] = {
        **{f"__{name}__": _binary(function) for name, function in {**_OPERATORS, **_COMPARISONS}.items()},
        **{f"__r{name}__": _binary(function, reflected=True) for name, function in _OPERATORS.items()},
        **{name: _for_numpy_too(getattr(_reductions, name)) for name in _REDUCTIONS},
        "__radd__": _add_to,
        "__neg__": _elementwise.negative, "__pos__": _elementwise.positive, "__abs__": _elementwise.abs,
        "__invert__": _elementwise.bitwise_invert, "__getitem__": lambda x, i: _indexing.get_item(asarray(x), i),
        "__setitem__": _refuse_assignment, "__iter__": lambda x: iter(_shapes.unstack(x)), "__len__": _length,
        "__bool__": _truth, "__index__": _index, "__float__": lambda x: float(_item(x)),
        "__int__": lambda x: int(_item(x)), "__complex__": lambda x: complex(_item(x)), "__format__": _format,
        "__str__": _text, "__array__": _to_numpy, "__array_namespace__": lambda x, **_: sys.modules[__package__],
        # NumPy's operators then leave the work to those here.
        "__array_priority__": 100,
        # For `numpy.result_type(x)`, which JAX calls: newer NumPy refuses an `x.dtype` that is not its own.
        "__numpy_dtype__": property(lambda x: x.dtype.dtype),
        "item": _item, "tolist": _to_list, "astype": _elementwise.astype, "clip": _for_numpy_too(_elementwise.clip),
        "conj": _elementwise.conj, "cumsum": _for_numpy_too(_reductions.cumulative_sum), "flatten": _shapes.ravel,
        "ravel": _shapes.ravel, "squeeze": _shapes.squeeze, "transpose": _of_sizes(_shapes.permute_dims),
        "reshape": _of_sizes(_shapes.reshape), "block_until_ready": lambda x: x,
        "copy": lambda x: asarray(x, copy=True), "round": _for_numpy_too(_elementwise.round),
        "at": property(lambda x: _indexing.Places(asarray(x))), "T": property(_shapes.permute_dims),
        "mT": property(lambda x: _core.MatrixTranspose(asarray(x))), "real": property(_elementwise.real),
        "imag": property(_elementwise.imag), "device": property(lambda x: DEVICE), "to_device": _shapes.to_device,
        "size": property(lambda x: None if None in x.shape else math.prod(x.shape)),
    }
    if cls is Array:
        members.update(dtype=property(lambda x: dtypes.BY_CODE[x._dtype]), __hash__=None, __dlpack__=_to_dlpack,
                       __dlpack_device__=lambda x: (1, 0), __reduce__=lambda x: (_from_bytes, _as_bytes(x)))
    for name, member in members.items():
        setattr(cls, name, member)


def _as_bytes(x: Array) -> tuple[bytes, str, tuple[int, ...]]:
    return _view(x, "it cannot be pickled or copied").tobytes(), x.dtype.name, x.shape


def _from_bytes(data: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    return _core.from_bytes(data, dtypes.as_dtype(dtype).code, shape)
