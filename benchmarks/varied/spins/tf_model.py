import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], m: Tensor, target: Tensor, easy: Tensor, applied: Tensor, damping: Tensor, exchange: Tensor,
          dt: Tensor, steps: int) -> Tensor:
    def torque(m: Tensor) -> Tensor:
        field = exchange * (tf.roll(m, 1, axis=0) + tf.roll(m, -1, axis=0)) + applied
        field += easy * tf.reduce_sum(m * easy, axis=1, keepdims=True)
        precession = tf.linalg.cross(m, field)
        return -precession - damping * tf.linalg.cross(m, precession)

    for _ in tf.range(steps):
        m += dt * torque(m + 0.5 * dt * torque(m))
        m /= tf.norm(m, axis=1, keepdims=True)
    return tf.reduce_mean(tf.square(m - target))
