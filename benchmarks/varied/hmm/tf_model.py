import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], start: Tensor, transition: Tensor, emission: Tensor, symbols: Tensor) -> Tensor:
    transition, emission = tf.nn.softmax(transition), tf.nn.softmax(emission, axis=0)
    alpha = tf.nn.softmax(start)
    total = tf.zeros([], start.dtype)
    for t in tf.range(symbols.shape[0]):
        alpha = tf.linalg.matvec(transition, alpha, transpose_a=True) * tf.gather(emission, symbols[t])
        scale = tf.reduce_sum(alpha)
        alpha /= scale
        total += tf.math.log(scale)
    return total
