import jax.numpy as jnp
from jax import Array

from harness import jax_loops, philox


def normal(path: Array, step: Array) -> Array:
    words = philox.mantissas(path.astype(jnp.uint64), step.astype(jnp.uint64), lambda x: x >> 32)
    u, v = (word.astype(jnp.float64) * 2.0**-52 for word in words)
    return jnp.sqrt(-2 * jnp.log(jnp.maximum(u, philox.LEAST_UNIFORM))) * jnp.sin(2 * jnp.pi * v)


def value(style: set[str], start: Array, theta: Array, barrier: Array, width: Array, dt: Array, steps: int) -> Array:
    def simulate(shared, problem):
        ((speed, level, volatility, smile), barrier, width, dt), (path, x) = shared, problem

        def advance(state):
            step, x, alive, earned = state
            x += speed * (level - x) * dt + volatility * jnp.sqrt((1 + smile * x * x) * dt) * normal(path, step)
            alive *= 1 - jnp.exp(-(jnp.maximum(barrier - x, 0) / width) ** 2)
            return step + 1, x, alive, earned + alive * dt

        first = jnp.zeros_like(path), x, jnp.ones_like(x), jnp.zeros_like(x)
        _, x, alive, earned = jax_loops.while_loop(
            style, lambda state: (state[0] < steps) & (state[1] < barrier), advance, first, steps)
        return earned + alive * x * x

    count = len(start)
    return jax_loops.total(style, simulate, (theta, barrier, width, dt), (jnp.arange(count), start), block=64) / count
