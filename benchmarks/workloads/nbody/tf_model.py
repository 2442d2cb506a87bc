import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], x: Tensor, v: Tensor, mass: Tensor, target: Tensor, softening: Tensor, pace: Tensor,
          end: Tensor) -> Tensor:
    not_itself = 1e6 * tf.eye(x.shape[0], dtype=x.dtype)

    def gravity(x):
        d = x[None] - x[:, None]
        r2 = tf.reduce_sum(d * d, axis=2) + softening**2
        pull = mass * tf.math.rsqrt(r2) ** 3
        return tf.reduce_sum(pull[:, :, None] * d, axis=1), tf.sqrt(tf.reduce_min(r2 + not_itself))

    t = tf.zeros_like(end)
    a, closest = gravity(x)
    while t < end:
        tf.autograph.experimental.set_loop_options(maximum_iterations=512 if "xla" in style else None)
        h = tf.minimum(pace * closest, end - t)
        v += 0.5 * h * a
        x += h * v
        a, closest = gravity(x)
        v += 0.5 * h * a
        t += h
    return tf.reduce_mean(tf.square(x - target))
