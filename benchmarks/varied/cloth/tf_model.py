import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], x: Tensor, v: Tensor, edges: Tensor, stiffness: Tensor, rest: Tensor, free: Tensor,
          target: Tensor, gravity: Tensor, drag: Tensor, dt: Tensor, steps: int) -> Tensor:
    n = x.shape[0]
    first, second = edges[:, 0], edges[:, 1]
    for _ in tf.range(steps):
        d = tf.gather(x, second) - tf.gather(x, first)
        length = tf.norm(d, axis=1)
        pull = (stiffness * (length - rest) / length)[:, None] * d
        force = tf.math.unsorted_segment_sum(pull, first, n) - tf.math.unsorted_segment_sum(pull, second, n)
        v = free * (v + dt * (force + gravity - drag * v))
        x += dt * v
    return tf.reduce_mean(tf.square(x - target))
