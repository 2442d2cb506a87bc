import jax.numpy as jnp
from jax import Array

from harness import jax_loops


def value(style: set[str], k: Array, b: Array, target: Array, tolerance: Array) -> Array:
    def iterate(state):
        u, r, p, rr = state
        q = p - jnp.diff(k * jnp.diff(jnp.pad(p, 1)))
        alpha = rr / (p @ q)
        r -= alpha * q
        new = r @ r
        return u + alpha * p, r, r + new / rr * p, new

    goal = tolerance**2 * (b @ b)
    u = jax_loops.while_loop(style, lambda state: state[3] > goal, iterate, (jnp.zeros_like(b), b, b, b @ b), 128)[0]
    return jnp.sum((u - target) ** 2)
