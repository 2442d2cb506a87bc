import jax.numpy as jnp
from jax import Array

from harness import jax_loops


def value(style: set[str], directions: Array, eye: Array, centres: Array, radii: Array, blend: Array,
          far: Array, tolerance: Array) -> Array:
    def trace(shared, direction):  # Written in scalars, so that XLA vectorises across the rays.
        eye, centres, radii, blend, far, tolerance = shared
        ray, spheres = list(zip(eye, direction)), list(zip(map(list, centres), radii))

        def distance(x, y, z):
            gaps = [jnp.sqrt((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2) - radius for (a, b, c), radius in spheres]
            return -blend * jnp.log(sum(jnp.exp(gap * (-1 / blend)) for gap in [*gaps, y]))

        def advance(state):
            t, occlusion, _ = state
            d = distance(*(origin + t * along for origin, along in ray))
            return t + d, occlusion + d * d / (d * d + 1e-6), (d > tolerance) & (t + d < far)

        start = jnp.zeros_like(far), jnp.zeros_like(far), jnp.array(True)
        t, occlusion, _ = jax_loops.while_loop(style, lambda state: state[2], advance, start, 100)
        return jnp.maximum(1 - t / far, 0) ** 2 * jnp.exp(-0.3 * occlusion)

    return jax_loops.total(style, trace, (eye, centres, radii, blend, far, tolerance), directions, block=64)
