import math

import tensorflow as tf
from tensorflow import Tensor


def normal_cdf(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5))


def value(style: set[str], price: Tensor, strike: Tensor, expiry: Tensor, spot: Tensor,
          rate: Tensor, tolerance: Tensor) -> Tensor:
    def pricer(strike, expiry):
        root, discounted = tf.sqrt(expiry), strike * tf.exp(-rate * expiry)
        moneyness = tf.math.log(spot / discounted)

        def price_and_vega(volatility):
            spread = volatility * root
            d = moneyness / spread + 0.5 * spread
            return (spot * normal_cdf(d) - discounted * normal_cdf(d - spread),
                    spot * root * tf.exp(-0.5 * d * d) / math.sqrt(2 * math.pi))

        return price_and_vega

    def solve(option):
        price, strike, expiry = option
        model = pricer(strike, expiry)
        low, volatility, high, step = (tf.constant(x, price.dtype) for x in (0.05, 0.3, 2.0, 1.0))
        while tf.abs(step) > tolerance:
            fair, vega = model(volatility)
            if fair > price:
                high = volatility
            else:
                low = volatility
            new = volatility - (fair - price) / vega
            if new < low or new > high:
                new = 0.5 * (low + high)
            step, volatility = new - volatility, new
        return volatility

    def solve_batched():
        model = pricer(strike, expiry)
        low, volatility, high = (tf.ones_like(price) * x for x in (0.05, 0.3, 2.0))
        live = low < high
        while tf.reduce_any(live):
            tf.autograph.experimental.set_loop_options(maximum_iterations=16 if "xla" in style else None)
            fair, vega = model(volatility)
            low, high = tf.where(fair > price, low, volatility), tf.where(fair > price, volatility, high)
            new = volatility - (fair - price) / vega
            new = tf.where(live, tf.where((new < low) | (new > high), 0.5 * (low + high), new), volatility)
            live, volatility = tf.abs(new - volatility) > tolerance, new
        return volatility

    if "batched" in style:
        implied = solve_batched()
    else:
        implied = tf.map_fn(solve, (price, strike, expiry), fn_output_signature=price.dtype)
    return tf.reduce_sum(tf.square(implied - 0.25))
