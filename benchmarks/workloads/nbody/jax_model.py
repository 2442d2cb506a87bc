import jax
import jax.numpy as jnp
from jax import Array

from harness import jax_loops


def value(style: set[str], x: Array, v: Array, mass: Array, target: Array, softening: Array, pace: Array,
          end: Array) -> Array:
    not_itself = 1e6 * jnp.eye(len(x))

    def gravity(x):  # One row per coordinate, so that XLA vectorises over the bodies.
        ds = [row[:, None] - row[None] for row in x]
        r2 = sum(d * d for d in ds) + softening**2
        pull = mass[:, None] * jax.lax.rsqrt(r2) ** 3
        return jnp.stack([jnp.sum(pull * d, axis=0) for d in ds]), jnp.sqrt(jnp.min(r2 + not_itself))

    def step(state):
        t, x, v, a, closest = state
        h = jnp.minimum(pace * closest, end - t)
        v += 0.5 * h * a
        x += h * v
        a, closest = gravity(x)
        return t + h, x, v + 0.5 * h * a, a, closest

    start = jnp.zeros_like(end), x.T, v.T, *gravity(x.T)
    x = jax_loops.while_loop(style, lambda state: state[0] < end, step, start, 512)[1]
    return jnp.mean((x.T - target) ** 2)
