import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], capital: Tensor, income: Tensor, weight: Tensor, discount: Tensor,
          tolerance: Tensor) -> Tensor:
    consumption = income[:, None] - capital[None, :]
    reward = tf.where(consumption > 0, tf.math.log(tf.maximum(consumption, 1e-12)), -1e9)
    v = tf.zeros_like(income)
    change = tf.constant(float("inf"), v.dtype)
    while change > tolerance:
        better = tf.reduce_max(reward + discount * v[None, :], axis=1)
        change = tf.reduce_max(tf.abs(better - v))
        v = better
    return tf.reduce_sum(weight * v)
