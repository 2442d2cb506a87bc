import tensorflow as tf
from tensorflow import Tensor


def value(style: set[str], a: Tensor, h: Tensor, q: Tensor, r: Tensor, scales: Tensor, ys: Tensor,
          lengths: Tensor) -> Tensor:
    states = a.shape[0]

    def update(mean, cov, y, noise):
        mean = tf.linalg.matvec(a, mean)
        cov = tf.matmul(a @ cov, a, transpose_b=True) + tf.linalg.diag(q)
        cross = h @ cov
        root = tf.linalg.cholesky(tf.matmul(cross, h, transpose_b=True) + noise)
        innovation = y - tf.linalg.matvec(h, mean)
        weights = tf.linalg.cholesky_solve(root, innovation[..., None])[..., 0]
        term = -tf.reduce_sum(0.5 * innovation * weights + tf.math.log(tf.linalg.diag_part(root)), axis=-1)
        mean += tf.linalg.matvec(cross, weights, transpose_a=True)
        cov -= tf.matmul(cross, tf.linalg.cholesky_solve(root, cross), transpose_a=True)
        return mean, cov, term

    def likelihood(problem):
        series, length, scale = problem
        mean, cov, total = tf.zeros([states], a.dtype), tf.eye(states, dtype=a.dtype), tf.zeros([], a.dtype)
        noise = tf.linalg.diag(scale * r)
        for t in tf.range(length):
            mean, cov, term = update(mean, cov, series[t], noise)
            total += term
        return total

    def likelihood_batched():
        count, longest, _ = ys.shape
        mean, cov = tf.zeros([count, states], a.dtype), tf.eye(states, batch_shape=[count], dtype=a.dtype)
        noise, total = tf.linalg.diag(scales[:, None] * r), tf.zeros_like(scales)
        for t in tf.range(longest):
            mean, cov, term = update(mean, cov, tf.gather(ys, t, axis=1), noise)
            total += tf.where(t < lengths, term, 0)
        return total

    if "batched" in style:
        totals = likelihood_batched()
    else:
        totals = tf.map_fn(likelihood, (ys, lengths, scales), fn_output_signature=a.dtype)
    return tf.reduce_sum(totals)
