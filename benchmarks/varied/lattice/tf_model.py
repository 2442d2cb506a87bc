import tensorflow as tf
from tensorflow import Tensor


def laplacian(a: Tensor) -> Tensor:
    return tf.roll(a, 1, 0) + tf.roll(a, -1, 0) + tf.roll(a, 1, 1) + tf.roll(a, -1, 1) - 4 * a


def value(style: set[str], u: Tensor, v: Tensor, target: Tensor, spread_u: Tensor, spread_v: Tensor, feed: Tensor,
          kill: Tensor, steps: int) -> Tensor:
    for _ in tf.range(steps):
        reaction = u * v * v
        u += spread_u * laplacian(u) - reaction + feed * (1 - u)
        v += spread_v * laplacian(v) + reaction - (feed + kill) * v
    return tf.reduce_mean(tf.square(v - target))
