"""Calling Python from compiled code, and printing."""

from __future__ import annotations

import re
import string
from dataclasses import dataclass
from typing import Any, Callable

from . import _core, _dtypes as dtypes, tree
from ._convert import ArrayLike, asarray, flat_arrays
from ._core import Array


@dataclass(frozen=True)
class ShapeDtypeStruct:
    """The shape and the dtype of an array. An array itself may stand for one."""

    shape: tuple[int, ...]
    dtype: Any


def _call(callback: Callable[..., Any], results: Any, args: Any, kwargs: Any, is_pure: bool) -> Any:
    leaves, form = flat_arrays((args, kwargs))
    declared, result_form = tree.flatten(results)
    types = [(tuple(each.shape), dtypes.as_dtype(each.dtype)) for each in declared]

    def flat(given: list[Array]) -> list[Array]:
        positional, named = form.unflatten(given)
        returned = callback(*positional, **named)
        values = tree.leaves_as(result_form, returned, "the callback's result") if types else []
        made = [asarray(value, dtype) for value, (_, dtype) in zip(values, types)]
        for array, (shape, _) in zip(made, types):
            if array.shape != shape:
                raise TypeError(f"the callback returned the shape {array.shape}, but was said to return {shape}")
        return made

    name = "python_" + re.sub(r"[^A-Za-z0-9_]", "", getattr(callback, "__name__", ""))
    codes = [(shape, dtype.code) for shape, dtype in types]
    return result_form.unflatten(_core.call_host(name, flat, leaves, codes, is_pure))


def pure_callback(callback: Callable[..., Any], result_shape_dtypes: Any, *args: Any, **kwargs: Any) -> Any:
    """`callback(*args, **kwargs)` on computed arrays, also from compiled code. `custom_vjp` gives it a derivative.

    A call may be left out, shared or made again, and may come from any thread.
    """
    return _call(callback, result_shape_dtypes, args, kwargs, is_pure=True)


def io_callback(callback: Callable[..., Any], result_shape_dtypes: Any, *args: Any, ordered: bool = True,
                **kwargs: Any) -> Any:
    """As `pure_callback`, but each call is made once, and always in program order."""
    return _call(callback, result_shape_dtypes, args, kwargs, is_pure=False)


def debug_print(fmt: str, *args: ArrayLike, **kwargs: ArrayLike) -> None:
    """Writes a line to the standard error when it runs, with the arrays in the place of `{}`, `{0}` or `{name}`."""
    text, values, unnamed = "", [], iter(args)
    for literal, field, _, _ in string.Formatter().parse(fmt):
        text += literal + ("" if field is None else "{}")
        if field is not None:
            values.append(next(unnamed) if not field else args[int(field)] if field.isdigit() else kwargs[field])
    _core.Print([asarray(value) for value in values], text)


def check(condition: ArrayLike, message: str) -> None:
    """Raises an Error with the message unless the scalar condition holds, also in compiled code."""
    _core.Assert(asarray(condition, dtypes.bool_), message)
