"""Compiling a function."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
from typing import Any, Callable, Generic, Sequence, TypeVar, overload

from . import _core, tree
from ._convert import arrays, asarray
from ._core import Array

Result = TypeVar("Result")

# The extension knows these two nests by their numbers.
_FLAT_TUPLE, _ONE_ARRAY = 0, 1


def _as_tuple(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, (int, str)) else tuple(given)


class Compiled(_core.Jitted, Generic[Result]):
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Result], static_argnums: Any, static_argnames: Any, threads: int,
                 check_numerics: bool) -> None:
        self._function, self._static = function, {*_as_tuple(static_argnums), *_as_tuple(static_argnames)}
        super().__init__(bool(self._static), threads, check_numerics)
        functools.update_wrapper(self, function, updated=())
        names = list(inspect.signature(function).parameters) if self._static else []
        for place, name in enumerate(names):
            if self._static & {place, place - len(names), name}:
                self._static |= {place, name}
        self._numbers: dict[Any, int] = {}
        self._forms: dict[int, Any] = {}
        self._unused_numbers = itertools.count(_ONE_ARRAY + 1)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def _number_of(self, form: Any) -> int:
        if form not in self._numbers:
            self._forms[number := next(self._unused_numbers)] = form
            self._numbers.setdefault(form, number)
        return self._numbers[form]

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, list[Array]]:
        fixed: tuple[Any, ...] = ()
        if self._static:
            given: list[tuple[Any, Any]] = [*enumerate(args), *kwargs.items()]
            # 1, 1.0 and True are equal, but trace differently.
            fixed = tuple((key, tuple(map(type, tree.leaves(value))), value)
                          for key, value in given if key in self._static)
            args = tuple(None if place in self._static else value for place, value in enumerate(args))
            kwargs = {name: None if name in self._static else value for name, value in kwargs.items()}
        leaves, form = tree.flatten((args, kwargs))
        try:
            return self._number_of((form, fixed)), arrays(leaves)
        except TypeError as error:
            raise TypeError(f"{error}. An argument of a compiled function must be a nest of arrays and numbers, or be "
                            "hashable and named in static_argnums or static_argnames") from None

    def _trace(self, number: int, leaves: list[Array]) -> tuple[int, list[Array]]:
        args, kwargs = leaves, {}
        if number != _FLAT_TUPLE:
            form, fixed = self._forms[number]
            positional, kwargs = form.unflatten(leaves)
            static = {key: value for key, _, value in fixed}
            args = [static.get(place, value) for place, value in enumerate(positional)]
            kwargs = {name: static.get(name, value) for name, value in kwargs.items()}
        results, form = tree.flatten(self._function(*args, **kwargs))
        if form == tree.LEAF:
            return _ONE_ARRAY, arrays(results)
        if form.kind is tuple and set(form.children) == {tree.LEAF}:
            return _FLAT_TUPLE, arrays(results)
        # Without a result, nothing could carry an error.
        return self._number_of(form), arrays(results) or [asarray(0)]

    def _unflatten(self, number: int, leaves: list[Array]) -> Any:
        return self._forms[number].unflatten(leaves)


@overload
def jit(fun: Callable[..., Result], *, static_argnums: int | Sequence[int] = ...,
        static_argnames: str | Sequence[str] = ..., threads: int = ...,
        check_numerics: bool = ...) -> Callable[..., Result]: ...


@overload
def jit(*, static_argnums: int | Sequence[int] = ..., static_argnames: str | Sequence[str] = ..., threads: int = ...,
        check_numerics: bool = ...) -> Callable[[Callable[..., Result]], Callable[..., Result]]: ...


def jit(fun: Any = None, *, static_argnums: Any = (), static_argnames: Any = (), threads: int = 0,
        check_numerics: bool = False) -> Any:
    """`fun` as machine code. It is traced at its first call with given nests, dtypes and shapes.

    Static arguments stay Python objects, and each new value is traced anew. `threads` bounds the cores that a call
    uses. With `check_numerics` it is interpreted, and a NaN or an infinity in a result is an error that names
    its origin.
    """
    def compile_it(function: Any) -> Any:
        return Compiled(function, static_argnums, static_argnames, threads, check_numerics)

    return compile_it if fun is None else compile_it(fun)
