import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], x: Tensor, v: Tensor, target: Tensor, align: Tensor, attract: Tensor, repel: Tensor,
          reach: Tensor, dt: Tensor, steps: int) -> Tensor:
    for _ in tf.range(steps):
        d = x[None] - x[:, None]
        r2 = tf.reduce_sum(tf.square(d), axis=-1, keepdims=True)
        near = 1 / (1 + r2)
        force = align * near * (v[None] - v[:, None]) + (attract * near - repel * tf.exp(-r2 / reach**2)) * d
        v += dt * tf.reduce_mean(force, axis=1)
        x += dt * v
    return tf.reduce_mean(tf.square(x - target))
