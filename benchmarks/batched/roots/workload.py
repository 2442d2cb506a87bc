"""The implied volatilities of 100,000 calls, by Newton's method, with bisection where that leaves the bracket.

The gradient goes through the iterations; no contestant uses the implicit function theorem. The test is on the step,
so by the last iteration the derivatives have converged too, and one more changes nothing.
"""
import math

from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["price", "strike", "spot", "rate"]
TOLERANCE = 1e-8
REFERENCE = "batched"
VARIANTS = {"tf": ["batched+hoard"], "tf_xla": ["batched", "batched+legacy+hoard"],
            "jax": ["checkpointed", "checkpointed+blocks+whole+wide", "masked+remat+blocks+whole+wide"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    count, spot, rate = 100_000, 100.0, 0.03

    def option():
        expiry, volatility = 0.1 + 1.9 * make.random(), 0.1 + 0.7 * make.random()
        spread = volatility * math.sqrt(expiry)
        d = 4 * make.random() - 2 + spread / 2
        discounted = spot * math.exp(spread * (spread / 2 - d))
        price = (spot * math.erfc(-d / math.sqrt(2)) - discounted * math.erfc((spread - d) / math.sqrt(2))) / 2
        return price, discounted * math.exp(rate * expiry), expiry

    price, strike, expiry = map(make.of, zip(*(option() for _ in range(count))))
    return {"price": price, "strike": strike, "expiry": expiry, "spot": make.scalar(spot), "rate": make.scalar(rate),
            "tolerance": make.scalar(1e-9)}
