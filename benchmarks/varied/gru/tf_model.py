import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], xs: Tensor, wx: Tensor, wh: Tensor, bias: Tensor, wy: Tensor) -> Tensor:
    steps, batch = xs.shape[0] - 1, xs.shape[1]
    h = tf.zeros([batch, wh.shape[0]], xs.dtype)
    total = tf.zeros([], xs.dtype)
    for t in tf.range(steps):
        xz, xr, xn = tf.split(xs[t] @ wx + bias, 3, axis=1)
        hz, hr, hn = tf.split(h @ wh, 3, axis=1)
        z, r = tf.sigmoid(xz + hz), tf.sigmoid(xr + hr)
        h = z * h + (1 - z) * tf.tanh(xn + r * hn)
        total += tf.reduce_mean(tf.square(h @ wy - xs[t + 1]))
    return total / steps
