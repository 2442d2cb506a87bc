"""The numbers of tf.random.stateless_normal, for models that draw with many seeds at once.

Words of 32 bits are held in arrays of uint64, of any framework.
"""
from collections.abc import Callable
from typing import Any

LOW = 0xFFFFFFFF
MULTIPLIERS, KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
SEED_KEY = 0x3EC8F720, 0x02461E29
LEAST_UNIFORM = 1e-7


def block(key: Any, counter: Any, high: Callable) -> tuple[Any, ...]:
    """Philox 4x32-10. high(x) is x >> 32."""
    a, b, c, d = counter
    for i in range(10):
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        k0, k1 = ((word + i * step) & LOW for word, step in zip(key, KEY_STEPS))
        a, b, c, d = high(second) ^ b ^ k0, second & LOW, high(first) ^ d ^ k1, first & LOW
    return a, b, c, d


def mantissas(first: Any, second: Any, high: Callable) -> tuple[Any, Any]:
    """2**52 times the two uniform numbers that make the first float64 normal of the seed [first, second]."""
    zero = first * 0
    mixed = block(SEED_KEY, (first, zero, second, zero), high)
    a, b, c, d = block(mixed[:2], (zero, zero, *mixed[2:]), high)
    return (a & 0xFFFFF) * 2**32 + b, (c & 0xFFFFF) * 2**32 + d
