"""Ops that the package composes, under `grad`, `jvp` and `vmap`, against finite differences and plain loops."""

import unittest

import loopgrad as lg

X = lg.random.normal(lg.random.key(1), (4, 3))
NAMES = {**vars(lg), **{name: getattr(module, name) for module in (lg.fft, lg.lax, lg.linalg, lg.nn)
                        for name in module.__all__},
         "c": X, "i": lg.asarray([2, 0, 2, -2]), "key": lg.random.key(2)}

# Functions of a matrix x that has the shape of c.
EXPRESSIONS = [
    *(f"matrix_norm(x, ord={ord})" for ord in ("'fro'", "'nuc'", 1, -1, 2, -2, "inf", "-inf")),
    "matrix_power(x[1:], 5)", "matrix_power(x[1:], -2)", "cross(x.T, c.T ** 2, axis=0)", "qr(x, 'complete').Q",
    "qr(x, 'complete').R", "qr(x, 'r')", "svd(x).U ** 2", "svd(x.T).Vh ** 2",
    "solve(stack([x[1:], x[:3]]), x[0])", "solve(x[1:], stack([x.T, c.T]))",
    "pinv(x)", "pinv(x.T)", "pinv(x + 1j * x[::-1] ** 2)", "pinv(stack([x, x * x]))", "pinv(x, 1e-9)",
    # With repeated singular values, with one of zero, and with a large one that is dropped.
    "pinv(eye(4, 3) + (x - c))", "pinv(x[:, :2] @ x[:2], 1e-9)", "pinv(x[:, :2] @ x[:2])",
    "pinv(x / 20 + eye(4, 3) * asarray([3, 2, 1]), 0.5)",
    "lstsq(x[:, :2], x[:, 2])[0]", "lstsq(x[:, :2], x[:, 1:] ** 2)[1]", "lstsq(x.T, x[0])[0]", "lstsq(x, x[:, 0])[3]",
    "lstsq(eye(4, 3) + (x - c), x)[0]", "lstsq(x + 1j * c ** 2, c[:, 0] ** 3)[1]",
    "fft(x, 5, 0, 'ortho')", "ifft(x, 2)", "rfft(x, 6, norm='forward')", "irfft(x + 1j * x * x, 7)", "hfft(x + 1j * c)",
    "ihfft(x)", "fftn(x)", "ifftn(x, (3, 4))", "rfftn(x)", "irfftn(x * (1 + 2j))", "fftshift(x)", "fftfreq(4, x[0, 0])",
    *(f"x.at[{index}].{method}(x[{index}] ** 3 + c[0, 0] * x[1, 1])" for method in ("multiply", "min", "max")
      for index in ("i", "i, i", "1:, i", "i[0]", "::2")),
    "x.at[i].multiply(x - c)", "x.at[i, 0].max(2 * x[:, 1])", "x.at[i].min(x[::-1] - 0.5)",
    "dynamic_slice(x, (i[0], 1), (2, 2))", "dynamic_update_slice(x, x[:2, :2] ** 2, (i[3], 1))",
    "map(lambda row: row * row[0], x)", "gelu(x)", "gelu(x, False)", "silu(x)", "leaky_relu(x, x[0, 0])",
    "random.permutation(key, x)", "random.permutation(key, x, 1, True)",
    "sum(unique_counts(x[i]).values ** 3)", "sum(pinv(x[i > 0]) ** 2)",
]


def weighted(expression):
    """A scalar that depends on every element of the expression, and on each in another way."""
    def loss(x):
        y = lg.ravel(eval(expression, {**NAMES, "x": x}))
        places = lg.arange(1.0, y.size + 1)
        return lg.sum(y.real * lg.sin(places) + y.imag * lg.cos(places))

    return loss


def difference(function, direction, step=1e-6):
    return (function(X + step * direction) - function(X - step * direction)) / (2 * step)


class Transformations(unittest.TestCase):
    def assertClose(self, actual, expected):
        self.assertTrue(actual.shape == expected.shape and lg.allclose(actual, expected, 1e-5, 1e-6),
                        f"{actual} is not {expected}")

    def test_derivatives_are_finite_differences(self):
        for expression in EXPRESSIONS:
            with self.subTest(expression):
                loss = weighted(expression)
                expected = lg.stack([difference(loss, each) for each in lg.eye(12).reshape(12, 4, 3)]).reshape(4, 3)
                self.assertClose(lg.grad(loss)(X), expected)
                gradient, (_, tangent) = lg.jit(lambda x: (lg.grad(loss)(x), lg.jvp(loss, [x], [lg.cos(x)])))(X)
                self.assertClose(gradient, expected)
                self.assertClose(tangent, lg.sum(expected * lg.cos(X)))

    def test_second_derivatives_are_too(self):
        for expression in "pinv(eye(4, 3) + (x - c))", "lstsq(x[:, :2], x[:, 2])[0]", "x.at[i].multiply(x)":
            with self.subTest(expression):
                slope = lg.grad(weighted(expression))
                curvature = lg.jit(lg.hessian(weighted(expression)))(X)
                self.assertClose(lg.tensordot(curvature, lg.cos(X)), difference(slope, lg.cos(X)))

    def test_vmap_is_a_loop(self):
        problems = lg.stack([X, X + 0.1 * lg.cos(X), X * 1.1])
        for expression in EXPRESSIONS:
            with self.subTest(expression):
                loss = weighted(expression)
                self.assertClose(lg.jit(lg.vmap(loss))(problems), lg.stack([loss(x) for x in problems]))


if __name__ == "__main__":
    unittest.main()
