from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from harness import jax_loops

STAGES: list[list[float]] = [
    [1 / 5], [3 / 40, 9 / 40], [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84]]
GAP = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]


def mix(weights: list[float], slopes: list[list[Array]]) -> list[Any]:
    return [sum(weight * k for weight, k in zip(weights, ks) if weight) for ks in zip(*slopes)]


def value(style: set[str], y: Array, own: Array, theta: Array, end: Array, tolerance: Array) -> Array:
    def solve(shared, problem):  # States are lists of scalars, so that XLA vectorises across the problems.
        ((growth, inflow), end, tolerance), (y, (frequency, threshold)) = shared, problem

        def slope(u, v, w):
            return [-frequency * v - w, frequency * u + growth * v, inflow + w * (u - threshold)]

        def attempt(state):
            t, h, y, k1 = state
            h, k = jnp.minimum(h, end - t), [k1]
            for weights in STAGES:
                new = [x + h * change for x, change in zip(y, mix(weights, k))]
                k.append(slope(*new))
            squares = [(h * gap / (tolerance * (1 + jnp.abs(x)))) ** 2 for x, gap in zip(y, mix(GAP, k))]
            error = jnp.sqrt(jax.lax.stop_gradient(sum(squares) / 3))
            t, y, k1 = jax.tree.map(lambda a, b: jnp.where(error <= 1, a, b), (t + h, new, k[-1]), (t, y, k1))
            return t, h * jnp.clip(0.9 * jnp.exp(-0.2 * jnp.log(error)), 0.2, 5.0), y, k1

        start = jnp.zeros_like(end), jnp.full_like(end, 0.01), list(y), slope(*y)
        return sum(x * x for x in jax_loops.while_loop(style, lambda state: state[0] < end, attempt, start, 512)[2])

    return jax_loops.total(style, solve, (theta, end, tolerance), (y, own), block=128)
