import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], density: Tensor, speed: Tensor, inflow: Tensor, target: Tensor, courant: Tensor,
          end: Tensor) -> Tensor:
    def flux(density: Tensor) -> Tensor:
        return speed * density * (1 - density)

    t = tf.zeros_like(end)
    while t < end:
        h = tf.minimum(courant / tf.reduce_max(speed * tf.abs(1 - 2 * density)), end - t)
        demand, supply = flux(tf.minimum(density, 0.5)), flux(tf.maximum(density, 0.5))
        flow = tf.concat([tf.minimum(inflow, supply[:1]), tf.minimum(demand[:-1], supply[1:]), demand[-1:]], axis=0)
        density += h * (flow[:-1] - flow[1:])
        t += h
    return tf.reduce_mean(tf.square(density - target))
