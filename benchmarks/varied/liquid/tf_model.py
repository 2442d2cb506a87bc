import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], xs: Tensor, ys: Tensor, gaps: Tensor, wx: Tensor, wh: Tensor, bias: Tensor, leak: Tensor,
          reversal: Tensor, wy: Tensor) -> Tensor:
    steps, batch, _ = xs.shape
    h = tf.zeros([batch, wh.shape[0]], xs.dtype)
    total = tf.zeros([], xs.dtype)
    for t in tf.range(steps):
        gate = tf.sigmoid(xs[t] @ wx + h @ wh + bias)
        h = (h + gaps[t] * gate * reversal) / (1 + gaps[t] * (leak + gate))
        total += tf.reduce_mean(tf.square(h @ wy - ys[t]))
    return total / steps
