import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], sources: Tensor, recovery: Tensor, rate: Tensor, infected: Tensor, spared: Tensor,
          threshold: Tensor) -> Tensor:
    susceptible = 1 - infected
    while tf.reduce_max(infected) > threshold:
        force = tf.reduce_sum(rate * tf.gather(infected, sources), axis=1)
        cases = susceptible * (1 - tf.exp(-force))
        susceptible -= cases
        infected += cases - recovery * infected
    return tf.reduce_mean(tf.square(susceptible - spared))
