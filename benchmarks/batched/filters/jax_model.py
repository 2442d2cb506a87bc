import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from harness import jax_loops


def solve(s: Array, b: Array) -> tuple[Array, Array]:
    """Half the logarithm of the determinant of s, and s^-1 b."""
    root = jnp.linalg.cholesky(s)
    return jnp.sum(jnp.log(jnp.diag(root))), cho_solve((root, True), b)


def solve_written_out(s: Array, b: Array) -> tuple[Array, Array]:
    """The same without LAPACK, whose calls keep XLA from compiling the loop whole."""
    off = 0.5 * (s[0, 1] + s[1, 0])
    determinant = s[0, 0] * s[1, 1] - off * off
    scaled = jnp.stack([s[1, 1] * b[0] - off * b[1], s[0, 0] * b[1] - off * b[0]])
    return 0.5 * jnp.log(determinant), scaled / determinant


def value(style: set[str], a: Array, h: Array, q: Array, r: Array, scales: Array, ys: Array, lengths: Array) -> Array:
    solver = solve_written_out if "nolapack" in style else solve

    def likelihood(shared, problem):
        (a, h, q, r), (series, length, scale) = shared, problem

        def step(state, y):
            mean, cov = a @ state[0], a @ state[1] @ a.T + jnp.diag(q)
            cross, innovation = h @ cov, y - h @ mean
            half_log, both = solver(cross @ h.T + jnp.diag(scale * r), jnp.column_stack([innovation, cross]))
            weights, gain = both[:, 0], both[:, 1:]
            return (mean + weights @ cross, cov - cross.T @ gain), -0.5 * innovation @ weights - half_log

        _, terms = jax_loops.scan(style, step, (jnp.zeros(len(a)), jnp.eye(len(a))), series)
        return jnp.sum(jnp.where(jnp.arange(len(series)) < length, terms, 0))

    return jax_loops.total(style, likelihood, (a, h, q, r), (ys, lengths, scales), block=64)
