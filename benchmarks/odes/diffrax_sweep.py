"""Diffrax on the problems of sweep.h, with the same report."""

import time
from typing import Any, Callable

import diffrax
import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)
SECONDS = 0.05
MOST_STEPS = 4096


def prey_slope(_: Any, y: Any, p: Any) -> Any:
    return jnp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]])


def robertson_slope(_: Any, y: Any, p: Any) -> Any:
    first, last = p[2] * y[1] * y[2] - p[0] * y[0], p[1] * y[1] * y[1]
    return jnp.stack([first, -first - last, last])


def least_time(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return min(times)


def sweep(name: str, slope: Any, solver: Any, parameters: list[float], start: list[float], times: list[float],
          weights: list[float], smallest_state: float) -> None:
    def loss(p: Any, tolerance: Any) -> Any:
        # With a checkpoint for each step, nothing is computed twice.
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(slope), solver, times[0], times[-1], None, jnp.array(start), p,
            saveat=diffrax.SaveAt(ts=jnp.array(times)), max_steps=MOST_STEPS, throw=False,
            stepsize_controller=diffrax.PIDController(tolerance, tolerance * smallest_state),
            adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=MOST_STEPS))
        return jnp.sum((jnp.array(weights) * solution.ys) ** 2)

    both, p = jax.jit(jax.value_and_grad(loss)), jnp.array(parameters)
    for halves in range(4, 27):
        tolerance = jnp.array(10 ** (-halves / 2))
        value, gradient = both(p, tolerance)
        print(name, type(solver).__name__, tolerance, least_time(lambda: both(p, tolerance)), value, *gradient)


for explicit in diffrax.Tsit5(), diffrax.Dopri5(), diffrax.Dopri8():
    sweep("lotka_volterra", prey_slope, explicit, [1.5, 1, 3, 1], [1.0, 1.0], [float(t) for t in range(11)], [1, 1], 1)
for implicit in diffrax.Kvaerno3(), diffrax.Kvaerno5():
    sweep("robertson", robertson_slope, implicit, [0.04, 3e7, 1e4], [1.0, 0.0, 0.0], [0, 0.4, 4, 40, 400, 4000, 40000],
          [1, 1e4, 1], 1e-4)
