"""ODEs, roots and minima. Each compiles, runs on lanes under `vmap`, and has derivatives by what its function captures.

A failure raises an Error, or with `returns_status` only shows in the solution's `status`.
"""

from __future__ import annotations

import enum
import math
from typing import Any, Callable, NamedTuple

from . import _core, tree
from ._convert import ArrayLike, arrays, asarray, flat_arrays, floats, is_number, promoted
from ._core import Array
from ._shapes import zeros_like

__all__ = ["AdamState", "OdeSolution", "Solution", "Status", "adam_start", "adam_step", "find_root", "least_squares",
           "minimize", "ode_solve", "solve_linear"]

Function = Callable[[Array], ArrayLike]
OdeFunction = Callable[[Array, Array], ArrayLike]
Progress = Callable[[Array, Array, Array], Any]


class Status(enum.IntEnum):
    """Why a solver stopped. Only the first two are not failures."""

    SOLVED = 0
    EVENT = 1
    NOT_FINITE = 2
    STALLED = 3
    TOO_MANY_STEPS = 4
    BAD_INPUT = 5


class Solution(NamedTuple):
    """After a failure, `x` is the last point that was reached."""

    x: Array
    status: Array
    iterations: Array


class OdeSolution(NamedTuple):
    """The state at each of the times, and where the solve ended, as at an event."""

    states: Array
    end_time: Array
    end_state: Array
    status: Array
    steps: Array


def _flat(function: Callable[..., ArrayLike] | None, like: Array) -> Any:
    if function is None:
        return None
    known = function
    return lambda given: [asarray(known(*given), like.dtype)]


def ode_solve(f: OdeFunction, y0: ArrayLike, times: ArrayLike, *, stiff: bool = False, rtol: float = 1e-6,
              atol: float = 1e-9, max_step: float = math.inf, max_steps: int = 100_000, jump_times: ArrayLike = None,
              jump: OdeFunction | None = None, event: OdeFunction | None = None,
              returns_status: bool = False) -> OdeSolution:
    """Solves dy/dt = f(t, y) from y0 at the first of `times`, by Dormand-Prince or, if `stiff`, by RODAS.

    `jump(i, y)` is the state after `jump_times[i]`, as for a dose. The solve ends where `event(t, y)` changes its sign.
    """
    start, when = promoted(y0, times, inexact=True)
    return OdeSolution(*_core.ode_solve(
        _flat(f, start), start, when, is_stiff=stiff, rtol=rtol, atol=atol, max_step=max_step, max_steps=max_steps,
        jump_times=None if jump_times is None else asarray(jump_times, start.dtype), jump=_flat(jump, start),
        event=_flat(event, start), returns_status=returns_status))


def _solve(solver: Any, f: Function, given: list[Array], tolerance: float | None, max_iterations: int,
           returns_status: bool, progress: Progress | None) -> Solution:
    def report(values: list[Array]) -> list[Array]:
        if progress:
            progress(*values)
        return []

    return Solution(*solver(_flat(f, given[0]), given, tolerance, max_iterations, returns_status, progress and report))


def find_root(f: Function, x0: ArrayLike = None, *, bracket: tuple[ArrayLike, ArrayLike] | None = None,
              tolerance: float | None = None, max_iterations: int = 1000, returns_status: bool = False,
              progress: Progress | None = None) -> Solution:
    """A zero of f: by damped Newton steps from x0, or of a scalar within a `bracket` where f changes its sign."""
    if (x0 is None) == (bracket is None):
        raise TypeError("find_root needs either x0 or a bracket")
    solver = _core.newton if bracket is None else _core.bracket
    given = [floats(x0)] if bracket is None else promoted(*bracket, inexact=True)
    return _solve(solver, f, given, tolerance, max_iterations, returns_status, progress)


def solve_linear(apply: Function, b: ArrayLike, *, positive_definite: bool = False, tolerance: float | None = None,
                 max_iterations: int = 1000, returns_status: bool = False,
                 progress: Progress | None = None) -> Solution:
    """The x for which the linear `apply(x)` is b: by GMRES, or by conjugate gradients if it is positive definite."""
    solver = _core.cg if positive_definite else _core.gmres
    return _solve(solver, apply, [floats(b)], tolerance, max_iterations, returns_status, progress)


def minimize(f: Function, x0: ArrayLike, *, tolerance: float | None = None, max_iterations: int = 1000,
             returns_status: bool = False, progress: Progress | None = None) -> Solution:
    """A local minimum of the scalar f, by L-BFGS. `progress(iterations, x, value)` is traced, as a loop's body is."""
    return _solve(_core.minimize, f, [floats(x0)], tolerance, max_iterations, returns_status, progress)


def least_squares(residuals: Function, x0: ArrayLike, *, tolerance: float | None = None, max_iterations: int = 1000,
                  returns_status: bool = False, progress: Progress | None = None) -> Solution:
    """A local minimum of the sum of the squares of `residuals`, by Levenberg-Marquardt."""
    return _solve(_core.least_squares, residuals, [floats(x0)], tolerance, max_iterations, returns_status, progress)


class AdamState(NamedTuple):
    """The means of the gradients and of their squares, in the nest of the weights, and the number of steps."""

    means: Any
    squares: Any
    steps: Array


def adam_start(weights: Any) -> AdamState:
    """The state before the first step."""
    zeros = tree.map(zeros_like, weights)
    return AdamState(zeros, zeros, asarray(0))


def adam_step(weights: Any, gradients: Any, state: AdamState, learning_rate: ArrayLike = 1e-3, *, beta1: float = 0.9,
              beta2: float = 0.999, epsilon: float = 1e-8) -> tuple[Any, AdamState]:
    """The next weights and state."""
    leaves, form = flat_arrays(weights)
    slopes, means, squares = (arrays(tree.leaves_as(form, nest, "each nest")) for nest in (gradients, *state[:2]))
    rate = learning_rate if is_number(learning_rate) else asarray(learning_rate, leaves[0].dtype)
    *nests, steps = _core.adam_step(leaves, slopes, (means, squares, asarray(state.steps)), rate, beta1, beta2, epsilon)
    moved, means, squares = (form.unflatten(nest) for nest in nests)
    return moved, AdamState(means, squares, steps)
