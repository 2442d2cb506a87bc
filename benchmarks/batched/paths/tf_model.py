import math

import tensorflow as tf
from tensorflow import Tensor

from harness import philox


def normals(paths: Tensor, step: Tensor) -> Tensor:
    """What tf.random.stateless_normal, which takes one seed at a time, gives for each seed [path, step]."""
    words = philox.mantissas(tf.cast(paths, tf.uint64), tf.cast(step, tf.uint64),
                             lambda x: tf.bitwise.right_shift(x, 32))
    u, v = (tf.cast(word, tf.float64) * 2.0**-52 for word in words)
    return tf.sqrt(-2 * tf.math.log(tf.maximum(u, philox.LEAST_UNIFORM))) * tf.sin(2 * math.pi * v)


def value(style: set[str], start: Tensor, theta: Tensor, barrier: Tensor, width: Tensor, dt: Tensor,
          steps: Tensor) -> Tensor:
    speed, level, volatility, smile = tf.unstack(theta)

    def move(x, noise):
        return x + speed * (level - x) * dt + volatility * tf.sqrt((1 + smile * x * x) * dt) * noise

    def survival(x):
        return 1 - tf.exp(-tf.square(tf.maximum(barrier - x, 0) / width))

    def simulate(problem):
        path, x = problem
        step, alive, earned = tf.constant(0), tf.ones_like(x), tf.zeros_like(x)
        while step < steps and x < barrier:
            x = move(x, tf.random.stateless_normal([], seed=[path, step], dtype=x.dtype))
            alive *= survival(x)
            earned += alive * dt
            step += 1
        return earned + alive * x * x

    def simulate_batched(paths, x):
        alive, earned = tf.ones_like(x), tf.zeros_like(x)
        for step in tf.range(steps):
            x = tf.where(x < barrier, move(x, normals(paths, step)), x)
            alive *= survival(x)
            earned += alive * dt
        return earned + alive * x * x

    paths = tf.range(start.shape[0])
    if "batched" in style:
        payoffs = simulate_batched(paths, start)
    else:
        payoffs = tf.map_fn(simulate, (paths, start), fn_output_signature=start.dtype)
    return tf.reduce_mean(payoffs)
