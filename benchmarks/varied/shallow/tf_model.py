import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], h: Tensor, q: Tensor, target: Tensor, gravity: Tensor, dx: Tensor, cfl: Tensor,
          end: Tensor) -> Tensor:
    def rusanov(state: Tensor, flux: Tensor, speed: Tensor) -> Tensor:
        return 0.5 * (flux[:-1] + flux[1:]) - 0.5 * speed * (state[1:] - state[:-1])

    t = tf.zeros_like(end)
    while t < end:
        # A wall mirrors the cell next to it.
        depth = tf.concat([h[:1], h, h[-1:]], axis=0)
        flow = tf.concat([-q[:1], q, -q[-1:]], axis=0)
        u = flow / depth
        speed = tf.abs(u) + tf.sqrt(gravity * depth)
        dt = tf.minimum(cfl * dx / tf.reduce_max(speed), end - t)
        at_faces = tf.maximum(speed[:-1], speed[1:])
        mass = rusanov(depth, flow, at_faces)
        momentum = rusanov(flow, flow * u + 0.5 * gravity * depth**2, at_faces)
        h -= dt / dx * (mass[1:] - mass[:-1])
        q -= dt / dx * (momentum[1:] - momentum[:-1])
        t += dt
    return tf.reduce_mean(tf.square(h - target))
