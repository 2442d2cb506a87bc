import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], links: Tensor, home: Tensor, restart: Tensor, visits: Tensor, tolerance: Tensor) -> Tensor:
    transition = links / tf.reduce_sum(links, axis=1, keepdims=True)
    rank = start = tf.nn.softmax(home)
    change = tf.ones_like(tolerance)
    while change > tolerance:
        new = (1 - restart) * tf.linalg.matvec(transition, rank, transpose_a=True) + restart * start
        rank, change = new, tf.reduce_sum(tf.abs(new - rank))
    return -tf.reduce_sum(visits * tf.math.log(rank))
