import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], k: Tensor, b: Tensor, target: Tensor, tolerance: Tensor) -> Tensor:
    def apply(u):
        padded = tf.pad(u, [[1, 1]])
        flux = k * (padded[1:] - padded[:-1])
        return u - (flux[1:] - flux[:-1])

    u, r, p = tf.zeros_like(b), b, b
    rr = tf.reduce_sum(r * r)
    goal = tolerance**2 * rr
    while rr > goal:
        tf.autograph.experimental.set_loop_options(maximum_iterations=128 if "xla" in style else None)
        q = apply(p)
        alpha = rr / tf.reduce_sum(p * q)
        u += alpha * p
        r -= alpha * q
        previous, rr = rr, tf.reduce_sum(r * r)
        p = r + rr / previous * p
    return tf.reduce_sum(tf.square(u - target))
