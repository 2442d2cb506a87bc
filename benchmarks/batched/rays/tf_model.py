import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], directions: Tensor, eye: Tensor, centres: Tensor, radii: Tensor, blend: Tensor,
          far: Tensor, tolerance: Tensor) -> Tensor:
    def smooth_minimum(gaps, height):
        return -blend * tf.math.log(tf.reduce_sum(tf.exp(-gaps / blend), axis=0) + tf.exp(-height / blend))

    def shade(t, occlusion):
        return tf.square(tf.maximum(1 - t / far, 0)) * tf.exp(-0.3 * occlusion)

    def trace(direction):
        steps, t, d, occlusion = tf.constant(0), tf.zeros_like(far), far, tf.zeros_like(far)
        while steps < 100 and d > tolerance and t < far:
            point = eye + t * direction
            d = smooth_minimum(tf.norm(point - centres, axis=1) - radii, point[1])
            steps, t, occlusion = steps + 1, t + d, occlusion + d * d / (d * d + 1e-6)
        return shade(t, occlusion)

    def trace_batched(directions):
        t = occlusion = tf.zeros_like(directions[0])
        live = t < far
        while tf.reduce_any(live):
            tf.autograph.experimental.set_loop_options(maximum_iterations=100)
            points = eye[:, None] + t * directions
            gaps = tf.norm(points - centres[..., None], axis=1) - radii[:, None]
            d = tf.where(live, smooth_minimum(gaps, points[1]), 0)
            t, occlusion = t + d, occlusion + d * d / (d * d + 1e-6)
            live = (d > tolerance) & (t < far)
        return shade(t, occlusion)

    shades = trace_batched(tf.transpose(directions)) if "batched" in style else tf.map_fn(trace, directions)
    return tf.reduce_sum(shades)
