import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], potential: Tensor, coupling: Tensor, dt: Tensor, tolerance: Tensor,
          target: Tensor) -> Tensor:
    psi = tf.ones_like(potential)
    psi /= tf.norm(psi)
    change = tf.ones_like(tolerance)
    while change > tolerance:
        laplacian = tf.roll(psi, 1, 0) + tf.roll(psi, -1, 0) + tf.roll(psi, 1, 1) + tf.roll(psi, -1, 1) - 4 * psi
        new = psi + dt * (0.5 * laplacian - (potential + coupling * tf.square(psi)) * psi)
        new /= tf.norm(new)
        psi, change = new, tf.reduce_max(tf.abs(new - psi))
    return tf.reduce_sum(tf.square(tf.square(psi) - target))
