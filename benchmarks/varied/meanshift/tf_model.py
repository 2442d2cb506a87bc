import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], x: Tensor, points: Tensor, target: Tensor, weight: Tensor, bandwidth: Tensor,
          tolerance: Tensor) -> Tensor:
    moved = tf.ones_like(tolerance)
    while moved > tolerance:
        d = points[None] - x[:, None]
        kernel = weight * tf.exp(-tf.reduce_sum(tf.square(d), axis=2) / (2 * bandwidth**2))
        shift = tf.reduce_sum(kernel[:, :, None] * d, axis=1) / tf.reduce_sum(kernel, axis=1, keepdims=True)
        x += shift
        moved = tf.reduce_max(tf.abs(shift))
    return tf.reduce_mean(tf.square(x - target))
