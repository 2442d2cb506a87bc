import tensorflow as tf
from tensorflow import Tensor


def slope(y: Tensor, own: Tensor, theta: Tensor) -> Tensor:
    (u, v, w), (frequency, threshold), (growth, inflow) = map(tf.unstack, (y, own, theta))
    return tf.stack([-frequency * v - w, frequency * u + growth * v, inflow + w * (u - threshold)])


def attempt(y: Tensor, k1: Tensor, h: Tensor, own: Tensor, theta: Tensor, tolerance: Tensor) -> tuple[Tensor, ...]:
    k2 = slope(y + h * (1 / 5 * k1), own, theta)
    k3 = slope(y + h * (3 / 40 * k1 + 9 / 40 * k2), own, theta)
    k4 = slope(y + h * (44 / 45 * k1 - 56 / 15 * k2 + 32 / 9 * k3), own, theta)
    k5 = slope(y + h * (19372 / 6561 * k1 - 25360 / 2187 * k2 + 64448 / 6561 * k3 - 212 / 729 * k4), own, theta)
    k6 = slope(y + h * (9017 / 3168 * k1 - 355 / 33 * k2 + 46732 / 5247 * k3 + 49 / 176 * k4
                        - 5103 / 18656 * k5), own, theta)
    new = y + h * (35 / 384 * k1 + 500 / 1113 * k3 + 125 / 192 * k4 - 2187 / 6784 * k5 + 11 / 84 * k6)
    k7 = slope(new, own, theta)
    gap = h * (71 / 57600 * k1 - 71 / 16695 * k3 + 71 / 1920 * k4 - 17253 / 339200 * k5
               + 22 / 525 * k6 - 1 / 40 * k7)
    return new, k7, tf.stop_gradient(tf.sqrt(tf.reduce_mean(tf.square(gap / (tolerance * (1 + tf.abs(y)))), axis=0)))


def value(style: set[str], y: Tensor, own: Tensor, theta: Tensor, end: Tensor, tolerance: Tensor) -> Tensor:
    def solve(problem):
        y, own = problem
        t, h, k1 = tf.zeros_like(end), tf.constant(0.01, y.dtype), slope(y, own, theta)
        while t < end:
            h = tf.minimum(h, end - t)
            new, k7, error = attempt(y, k1, h, own, theta, tolerance)
            if error <= 1:
                t, y, k1 = t + h, new, k7
            h *= tf.clip_by_value(0.9 * error**-0.2, 0.2, 5.0)
        return y

    def solve_batched(y, own):
        t, h, k1 = tf.zeros_like(y[0]), tf.ones_like(y[0]) * 0.01, slope(y, own, theta)
        while tf.reduce_any(t < end):
            tf.autograph.experimental.set_loop_options(maximum_iterations=512 if "xla" in style else None)
            h = tf.stop_gradient(tf.minimum(h, end - t))  # Zero for those that have finished.
            new, k7, error = attempt(y, k1, h, own, theta, tolerance)
            t, y, k1 = tf.where(error <= 1, t + h, t), tf.where(error <= 1, new, y), tf.where(error <= 1, k7, k1)
            h *= tf.clip_by_value(0.9 * error**-0.2, 0.2, 5.0)
        return y

    if "batched" in style:
        ends = solve_batched(tf.transpose(y), tf.transpose(own))
    else:
        ends = tf.map_fn(solve, (y, own), fn_output_signature=y.dtype)
    return tf.reduce_sum(ends * ends)
