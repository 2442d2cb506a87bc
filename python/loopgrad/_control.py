"""Loops and branches, with JAX's signatures. Unlike JAX's, every one has derivatives in reverse mode.

Outside `jit` they run as Python's own. `checkpoints` bounds the states that a compiled loop's gradient keeps.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, Sequence, TypeVar

from . import _core, _dtypes as dtypes, tree
from ._convert import ArrayLike, arrays, asarray, flat_arrays, is_number, promoted, result_type
from ._core import Array
from ._elementwise import clip
from ._shapes import arange, flip, moveaxis

State = TypeVar("State")
Result = TypeVar("Result")


class _StartAgain(Exception):
    """A Python number has turned out to need the dtype of an array elsewhere in its loop or branches."""


def _until_settled(build: Callable[[], list[Array]]) -> list[Array]:
    while True:
        with contextlib.suppress(_StartAgain):
            return build()


class _Carried:
    """The state of a loop. A Python number among its first values takes the dtype that the body gives it."""

    def __init__(self, initial: Any) -> None:
        self._given, self.form = tree.flatten(initial)
        self._first_trip: list[Array] | None = None

    def step(self, before: list[Array], body: Callable[[Any], tuple[Any, list[Array]]]) -> list[Array]:
        """The next state, and then the other arrays that `body` returns."""
        if self._first_trip is not None:
            results, self._first_trip = self._first_trip, None
            return results
        after, others = body(self.form.unflatten(before))
        leaves = tree.leaves_as(self.form, after, "the state that a loop's body returns")
        leaves = [promoted(new, old if is_number(new) else given)[0] if is_number(new) or is_number(given)
                  else asarray(new) for new, old, given in zip(leaves, before, self._given)]
        changed = [i for i, given in enumerate(self._given) if is_number(given) and leaves[i].dtype != before[i].dtype]
        if not changed:
            return leaves + others
        for i in changed:
            self._given[i] = _core.from_number(self._given[i], leaves[i].dtype.code)
        # A trip that has really run must not run twice.
        self._first_trip = None if before[0]._is_traced else leaves + others
        raise _StartAgain

    def run(self, loop: Callable[[list[Array]], list[Array]]) -> list[Array]:
        return _until_settled(lambda: loop(arrays(self._given)))


def while_loop(cond_fun: Callable[[State], ArrayLike], body_fun: Callable[[State], State], init_val: State, *,
               checkpoints: int = 0) -> State:
    """`while cond_fun(state): state = body_fun(state)`, and then the state."""
    state = _Carried(init_val)

    def goes_on(leaves: list[Array]) -> list[Array]:
        return [asarray(cond_fun(state.form.unflatten(leaves)), dtypes.bool_)]

    def step(leaves: list[Array]) -> list[Array]:
        return state.step(leaves, lambda value: (body_fun(value), []))

    return state.form.unflatten(state.run(lambda initial: _core.while_loop(goes_on, step, initial, checkpoints)))


def fori_loop(lower: ArrayLike, upper: ArrayLike, body_fun: Callable[[Array, State], State], init_val: State, *,
              unroll: int | None = None, checkpoints: int = 0) -> State:
    """`for i in range(lower, upper): state = body_fun(i, state)`, and then the state. `unroll` has no effect."""
    state = _Carried(init_val)
    first, last = promoted(lower, upper)

    def step(given: list[Array]) -> list[Array]:
        return state.step(given[1:], lambda value: (body_fun(given[0], value), []))

    return state.form.unflatten(state.run(lambda initial: _core.fori_loop(first, last, step, initial, checkpoints)))


def scan(f: Callable[[State, Any], tuple[State, Any]], init: State, xs: Any = None, length: int | None = None,
         reverse: bool = False, unroll: int = 1, *, checkpoints: int = 0) -> tuple[State, Any]:
    """`state, y = f(state, x)` for each row of `xs`, or `length` times. It returns the state and the stacked `y`."""
    state, count = _Carried(init), tree.structure(init).num_leaves
    rows, x_form = flat_arrays(xs)
    if length is not None:
        rows.append(arange(length))
    if not rows:
        raise TypeError("scan needs xs or a length")
    y_form = tree.LEAF

    def body(row: list[Array], value: Any) -> tuple[Any, list[Array]]:
        nonlocal y_form
        after, y = f(value, x_form.unflatten(row))
        ys, y_form = flat_arrays(y)
        return after, ys

    def step(given: list[Array]) -> list[Array]:
        return state.step(given[:count], functools.partial(body, given[count:]))

    def in_order(stacks: list[Array]) -> list[Array]:
        return [flip(each, 0) for each in stacks] if reverse else stacks

    results = state.run(lambda initial: _core.scan(step, initial, in_order(rows), checkpoints))
    return state.form.unflatten(results[:count]), y_form.unflatten(in_order(results[count:]))


def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """The stacked `f(x)` for each row of `xs`, one after another. `batch_size` has no effect."""
    if not tree.leaves(xs):
        raise TypeError("map needs an array with rows to map over")
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


def _branch(selector: Array, branches: Sequence[Callable[..., Any]], operands: tuple[Any, ...]) -> Any:
    forms: list[tree.Structure] = []
    # By their places among the results: the dtypes of arrays, and those that numbers were given.
    settled: dict[int, dtypes.DType] = {}
    guessed: dict[int, dtypes.DType] = {}
    may_start_again = True

    def flat(branch: Callable[..., Any], _: list[Array]) -> list[Array]:
        nonlocal may_start_again
        results = branch(*operands)
        forms.append(tree.structure(results))
        leaves = tree.leaves_as(forms[0], results, "the result of each branch")
        made = [asarray(leaf, result_type(leaf, settled[i]) if is_number(leaf) and i in settled else None)
                for i, leaf in enumerate(leaves)]
        for i, leaf in enumerate(leaves):
            (guessed if is_number(leaf) else settled).setdefault(i, made[i].dtype)
        if may_start_again and any(guessed.get(i, dtype) != dtype for i, dtype in settled.items()):
            may_start_again = False
            raise _StartAgain
        return made or [asarray(0)]

    leaves = _until_settled(lambda: _core.branch(selector, [functools.partial(flat, branch) for branch in branches]))
    return forms[0].unflatten(leaves)


def cond(pred: ArrayLike, true_fun: Callable[..., Result], false_fun: Callable[..., Result], *operands: Any) -> Result:
    """`true_fun(*operands)` if the scalar `pred` holds, and else `false_fun(*operands)`. Only that one runs."""
    return _branch(asarray(pred, dtypes.bool_), [false_fun, true_fun], operands)


def switch(index: ArrayLike, branches: Sequence[Callable[..., Result]], *operands: Any) -> Result:
    """`branches[index](*operands)`, with the index held within their range."""
    return _branch(asarray(clip(index, 0, len(branches) - 1), dtypes.int32), branches, operands)


def _same_for_all(stack: Array) -> Array:
    first = stack[0]
    _core.Assert(((stack == first) | (first != first)).all(), "out_axes is None for a result that differs by problem")
    return first


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`fun` for many problems, which lie along those axes of its arguments. None gives every problem one whole.

    Under `jit` each problem gets a SIMD lane and keeps its own trip counts and branches, and all cores share them.
    """
    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, form = tree.flatten((args, kwargs))
        axes = tree.spread((in_axes, 0), form, "in_axes")
        places = [place for place, axis in enumerate(axes) if axis is not None]
        if not places:
            raise TypeError("vmap needs an argument with an axis to map over")
        result_form = tree.LEAF

        def one(own: list[Array]) -> list[Array]:
            nonlocal result_form
            given = dict(zip(places, own))
            positional, named = form.unflatten(given.get(place, leaf) for place, leaf in enumerate(leaves))
            results, result_form = flat_arrays(fun(*positional, **named))
            return results

        stacks = _core.vmap(one, [asarray(leaves[place]) for place in places], [axes[place] for place in places])
        return result_form.unflatten(_same_for_all(stack) if axis is None else moveaxis(stack, 0, axis)
                                     for stack, axis in zip(stacks, tree.spread(out_axes, result_form, "out_axes")))

    return mapped
