"""Derivatives of functions, with JAX's signatures."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from contextvars import ContextVar
from typing import Any, Callable, Generic, Sequence, TypeVar

from . import _core, tree
from ._convert import asarray, flat_arrays, is_number
from ._core import Array
from ._shapes import concat, reshape, zeros_like

Result = TypeVar("Result")
Argnums = Any
"""The place of an argument, or a sequence of places."""

# Of JacobianMode.
_AUTO, _FORWARD, _REVERSE = range(3)

# A custom rule may call its own function, whose rule is then traced too. So many serve the third order.
_MOST_NESTED_RULES = 3
_RULES_UNDER_WAY: ContextVar[tuple[Any, ...]] = ContextVar("rules", default=())


class _Flat:
    """A call as a function of the leaves of some arguments. It notes how the results nest, and keeps any auxiliary."""

    def __init__(self, fun: Callable[..., Any], argnums: Argnums, has_aux: bool, args: Sequence[Any],
                 kwargs: dict[str, Any]) -> None:
        self._fun, self._has_aux, self._args, self._kwargs = fun, has_aux, args, kwargs
        self._is_single = isinstance(argnums, int)
        self._places = [argnums] if self._is_single else argnums
        if not all(-len(args) <= place < len(args) for place in self._places):
            raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
        self.xs, self._form = flat_arrays(tuple(args[place] for place in self._places))
        self.result_form, self.aux = tree.LEAF, None

    def __call__(self, xs: list[Array]) -> list[Array]:
        args = list(self._args)
        for place, value in zip(self._places, self._form.unflatten(xs)):
            args[place] = value
        results = self._fun(*args, **self._kwargs)
        if self._has_aux:
            if not isinstance(results, (tuple, list)) or len(results) != 2:
                raise TypeError("with has_aux, the function must return a pair")
            results, self.aux = results
        ys, self.result_form = flat_arrays(results)
        return ys

    def like_arguments(self, leaves: Sequence[Any]) -> Any:
        nests = self._form.unflatten(leaves)
        return nests[0] if self._is_single else nests


def _like(given: Any, value: Array) -> Array:
    """A tangent or a cotangent of `value`."""
    return asarray(given, value.dtype if is_number(given) else None)


def value_and_grad(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the scalar which `fun` does, and its gradient by the arguments at `argnums`.

    With `has_aux`, `fun` returns a pair whose second part is only handed on. The gradient by a complex number is the
    conjugate of JAX's, so that a step against it goes downhill.
    """
    @functools.wraps(fun, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        flat = _Flat(fun, argnums, has_aux, args, kwargs)

        def scalar(xs: list[Array]) -> list[Array]:
            ys = flat(xs)
            if flat.result_form != tree.LEAF or ys[0].ndim != 0:
                raise TypeError(f"grad needs a function that returns a scalar, but it returned "
                                f"{flat.result_form.unflatten(ys)!r}; sum it, or use jacobian or has_aux")
            return ys

        value, *gradients = _core.value_and_grad(scalar, flat.xs)
        return (value, flat.aux) if has_aux else value, flat.like_arguments(gradients)

    return both


def grad(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, without the value."""
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def jvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)`, and how that changes as they move along `tangents`. This is forward mode."""
    flat = _Flat(fun, range(len(primals)), has_aux, primals, {})
    moves = tree.leaves_as(tree.structure(tuple(primals)), tuple(tangents), "tangents")
    ys: list[Array] = []

    def inexact_results(xs: list[Array]) -> list[Array]:
        ys[:] = flat(xs)
        return [y for y in ys if y.dtype.is_inexact]

    both = _core.jvp(inexact_results, flat.xs, [_like(move, x) for move, x in zip(moves, flat.xs)])
    changes = iter(both[len(both) // 2:])
    pair = (flat.result_form.unflatten(ys),
            flat.result_form.unflatten(next(changes) if y.dtype.is_inexact else zeros_like(y) for y in ys))
    return (*pair, flat.aux) if has_aux else pair


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function from cotangents of that to a tuple of those of `primals`."""
    flat = _Flat(fun, range(len(primals)), has_aux, primals, {})
    xs = [_core.Identity(asarray(x, copy=True)) for x in flat.xs]
    tape = _core.Tape(True, False)
    tape.start()
    try:
        for x in xs:
            tape.watch(x)
        ys = flat(xs)
    finally:
        tape.stop()

    def pull_back(cotangents: Any) -> Any:
        given = tree.leaves_as(flat.result_form, cotangents, "the cotangents")
        return flat.like_arguments(tape.vjp(ys, xs, [_like(cotangent, y) for cotangent, y in zip(given, ys)]))

    pair = flat.result_form.unflatten(ys), pull_back
    return (*pair, flat.aux) if has_aux else pair


def _jacobian(mode: int, fun: Callable[..., Any], argnums: Argnums, has_aux: bool) -> Callable[..., Any]:
    @functools.wraps(fun, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        flat = _Flat(fun, argnums, has_aux, args, kwargs)
        ys: list[Array] = []

        def joined(xs: list[Array]) -> list[Array]:
            ys[:] = flat(xs)
            return ys if len(ys) == 1 else [concat(ys, axis=None)]

        whole = _core.jacobian(joined, flat.xs, mode)
        blocks = [whole]
        if len(ys) != 1:
            ends = itertools.pairwise(itertools.accumulate((math.prod(y.shape) for y in ys), initial=0))
            blocks = [[reshape(rows[start:stop], y.shape + x.shape) for rows, x in zip(whole, flat.xs)]
                      for y, (start, stop) in zip(ys, ends)]
        nest = flat.result_form.unflatten(flat.like_arguments(block) for block in blocks)
        return (nest, flat.aux) if has_aux else nest

    return derivative


def jacobian(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the derivative of each result by each argument, in the mode that suits their sizes."""
    return _jacobian(_AUTO, fun, argnums, has_aux)


def jacfwd(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """`jacobian` in forward mode."""
    return _jacobian(_FORWARD, fun, argnums, has_aux)


def jacrev(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """`jacobian` in reverse mode."""
    return _jacobian(_REVERSE, fun, argnums, has_aux)


def hessian(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the second derivatives."""
    return jacobian(jacrev(fun, argnums, has_aux), argnums, has_aux)


def stop_gradient(x: Result) -> Result:
    """The same nest, as a constant to every derivative."""
    return tree.map(lambda leaf: _core.StopGradient(asarray(leaf)), x)


class custom_vjp(Generic[Result]):
    """A function with a derivative of its own, which `defvjp` gives. Forward mode works too, if the rule is linear."""

    def __init__(self, fun: Callable[..., Result], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._fixed_places = fun, sorted(nondiff_argnums)
        self._rule: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives the result and residuals, and is run again on the way back.

        `bwd(*nondiff_args, residuals, cotangent)` gives a tuple with a cotangent, or None, for each other argument.
        """
        self._rule = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        if self._rule is None:
            raise TypeError("call defvjp before the function")
        if _RULES_UNDER_WAY.get().count(self) == _MOST_NESTED_RULES:
            return self._fun(*args, **kwargs)
        fwd, bwd = self._rule
        bound = inspect.signature(self._fun).bind(*args, **kwargs)
        bound.apply_defaults()
        fixed = [bound.args[place] for place in self._fixed_places]
        places = [place for place in range(len(bound.args)) if place not in self._fixed_places]
        flat = _Flat(self._fun, places, False, bound.args, {})

        def rule(given: list[Array]) -> list[Array]:
            xs, cotangents = given[:len(flat.xs)], given[len(flat.xs):]
            again = _Flat(fwd, places, True, bound.args, {})
            before = _RULES_UNDER_WAY.set((*_RULES_UNDER_WAY.get(), self))
            try:
                again(xs)
                gradients = bwd(*fixed, again.aux, again.result_form.unflatten(cotangents))
            finally:
                _RULES_UNDER_WAY.reset(before)
            if not isinstance(gradients, (tuple, list)):
                raise TypeError("a custom_vjp's backward rule must return a tuple")
            leaves = tree.spread(gradients, tree.structure(flat.like_arguments(xs)), "the backward rule's result")
            return [zeros_like(x) if leaf is None else asarray(leaf, x.dtype) for leaf, x in zip(leaves, xs)]

        leaves = _core.custom_gradient(flat, rule, flat.xs)
        return flat.result_form.unflatten(leaves)
