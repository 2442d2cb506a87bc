import math

import jax
import jax.numpy as jnp
from jax import Array

from harness import jax_loops


def normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * jax.lax.erf(x * math.sqrt(0.5))


def value(style: set[str], price: Array, strike: Array, expiry: Array, spot: Array,
          rate: Array, tolerance: Array) -> Array:
    def solve(shared, option):
        (spot, rate, tolerance), (price, strike, expiry) = shared, option
        root, discounted = jnp.sqrt(expiry), strike * jnp.exp(-rate * expiry)
        moneyness = jnp.log(spot / discounted)

        def improve(state):
            low, volatility, high, _ = state
            spread = volatility * root
            d = moneyness / spread + 0.5 * spread
            miss = spot * normal_cdf(d) - discounted * normal_cdf(d - spread) - price
            low, high = jnp.where(miss > 0, low, volatility), jnp.where(miss > 0, volatility, high)
            new = volatility - miss / (spot * root * jnp.exp(-0.5 * d * d) / math.sqrt(2 * math.pi))
            new = jnp.where((new < low) | (new > high), 0.5 * (low + high), new)
            return low, new, high, jnp.abs(new - volatility) > tolerance

        start = *(jnp.full_like(price, x) for x in (0.05, 0.3, 2.0)), jnp.array(True)
        return (jax_loops.while_loop(style, lambda state: state[3], improve, start, 16)[1] - 0.25) ** 2

    return jax_loops.total(style, solve, (spot, rate, tolerance), (price, strike, expiry), block=64)
