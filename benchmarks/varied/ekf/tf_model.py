import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], w: Tensor, c: Tensor, q: Tensor, r: Tensor, ys: Tensor, dt: Tensor) -> Tensor:
    eye = tf.eye(w.shape[0], dtype=w.dtype)
    mean, cov = tf.zeros_like(q), eye
    total = tf.zeros([], w.dtype)
    for t in tf.range(ys.shape[0]):
        rate = tf.tanh(mean)
        f = eye + dt * (w * (1 - rate**2) - eye)
        mean += dt * (tf.linalg.matvec(w, rate) - mean)
        cov = f @ cov @ tf.transpose(f) + tf.linalg.diag(q)

        rate = tf.tanh(mean)
        h = c * (1 - rate**2)
        miss = ys[t] - tf.linalg.matvec(c, rate)
        s = h @ cov @ tf.transpose(h) + tf.linalg.diag(r)
        precision = tf.linalg.inv(s)
        gain = cov @ tf.transpose(h) @ precision
        mean += tf.linalg.matvec(gain, miss)
        cov = (eye - gain @ h) @ cov
        total -= 0.5 * (tf.reduce_sum(miss * tf.linalg.matvec(precision, miss)) + tf.linalg.logdet(s))
    return total
