import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], a: Tensor, b: Tensor, q: Tensor, r: Tensor, target: Tensor, tolerance: Tensor) -> Tensor:
    q, r = tf.linalg.diag(q), tf.linalg.diag(r)

    def best_gain(p: Tensor) -> Tensor:
        bp = tf.transpose(b) @ p
        return tf.linalg.solve(r + bp @ b, bp @ a)

    p, change = q, tf.ones_like(tolerance)
    while change > tolerance:
        gain = best_gain(p)
        closed = a - b @ gain
        new = q + tf.transpose(gain) @ r @ gain + tf.transpose(closed) @ p @ closed
        p, change = new, tf.reduce_max(tf.abs(new - p))
    return tf.reduce_sum(tf.square(best_gain(p) - target))
