"""Ops and indexing against NumPy's, and arrays on their way in and out. It is skipped without NumPy and SciPy."""

import gc
import pickle
import runpy
import sys
import unittest
import weakref
from contextlib import redirect_stdout
from io import StringIO

import loopgrad as lg

try:
    import numpy as np
    import scipy.linalg
    import scipy.special
except ImportError:
    print("This Python lacks NumPy or SciPy.")
    sys.exit()

RANDOM = np.random.default_rng(1)
ARRAYS = {"x": RANDOM.uniform(0.1, 0.9, (2, 3, 4)), "v": RANDOM.normal(size=4), "m": RANDOM.normal(size=(4, 4)),
          "i": np.array([2, -1, 0, 2])}

UNARY = """
    abs arccos arcsin arctan ceil cos cosh cumsum cumprod exp expm1 floor isnan log log10 log1p log2 max mean min
    negative ones_like prod ravel reciprocal round sign sin sinh sort sqrt square std sum tan tanh transpose trunc
    var zeros_like argmax argmin argsort all any flip diff count_nonzero signbit""".split()
BINARY = """
    add arctan2 copysign divide dot equal floor_divide greater hypot less_equal logaddexp matmul maximum minimum
    multiply nextafter power remainder subtract isclose logical_and logical_xor""".split()
WITH_AN_AXIS = "sum max argmax cumsum sort argsort flip var diff expand_dims stack".split()

# Each means the same with either module as xp.
EXPRESSIONS = [
    *(f"xp.{name}(x)" for name in UNARY),
    *(f"xp.{name}(x, v)" for name in BINARY),
    *(f"xp.{name}(x, axis=-2)" for name in WITH_AN_AXIS),
    "xp.array(1.0) // 0.1", "xp.floor(xp.log10(1000.0))", "xp.round(x, 2)", "xp.trace(x)", "xp.roll(m, (1, 1))",
    "xp.hstack([m, m])", "xp.vstack([v, m])",
    "x.mean((0, 2), keepdims=True)", "x.std(1, ddof=1)", "x.T", "x.reshape(4, -1)", "x.transpose(1, 0, 2)", "i / 2",
    "i // 2", "i % 3", "i * 0.5", "2 ** abs(i)", "i & 1 | i << 1 ^ ~i", "(i > 0).sum()", "(v > 0) * v", "1 - x",
    "v ** 2", "v ** 3", "i + v", "(v * 1j + 1).conj().imag", "abs(v + 1j)", "v.astype(xp.float32) * 2",
    "xp.where(v > 0, x, 0)", "xp.clip(v, 0, None)", "xp.arange(2, 9, 3)", "xp.arange(3, 1)", "xp.eye(2, 3, 1)",
    "xp.linspace(0, 1, 4, endpoint=False)", "xp.full((2, 1), 7)", "xp.array([[1, 2.5], [True, v[0]]])",
    "xp.tril(m, -1)", "xp.diag(v, 1)", "xp.diag(m)", "xp.trace(m)", "xp.stack(xp.meshgrid(v, v[:2]))",
    "xp.concatenate([m, v[None]])", "xp.moveaxis(x, 0, -1)", "xp.swapaxes(x, 0, 2)", "xp.squeeze(x[:1, :, :1])",
    "xp.roll(x, 1, 1)", "xp.roll(x, -2)", "xp.tile(v, (2, 2))", "xp.repeat(m, 2, 1)", "xp.repeat(v, abs(i))",
    "xp.pad(m, 1)", "xp.pad(m, ((0, 1), (2, 0)))", "xp.split(x, 2, -1)[1]", "xp.split(v, [1])[1]",
    *(f"xp.pad(x, ((1, 0), (2, 1), (0, 3)), {mode!r})" for mode in ("edge", "wrap", "reflect", "symmetric")),
    *(f"xp.pad(m[:1], (9, 5), {mode!r})" for mode in ("edge", "wrap", "reflect", "symmetric")),
    "xp.pad(m[m > 0], 5, mode='reflect')",
    "xp.pad(v, 2, constant_values=7)", "xp.repeat(x, 3, -3)", "xp.repeat(m, 0)",
    "xp.broadcast_to(v, (2, 4))", "xp.interp(v, xp.arange(4) - 2, m[0])", "xp.outer(v, i)",
    "xp.tensordot(x, x, ([0, 1], [0, 1]))", "xp.dot(m, x.transpose(0, 2, 1))", "xp.cross(m[:, :3], v[:3])",
    "xp.einsum('ij,jk,k', m, m, v)", "xp.einsum('...i,i->...', x, v)", "xp.searchsorted(xp.sort(v), v, side='right')",
    "xp.take(x, i, 2)", "xp.take_along_axis(m, xp.argsort(m, 0), 0)", "xp.nonzero(m > 0)[1]", "xp.linalg.solve(m, v)",
    "xp.linalg.inv(m)", "xp.linalg.det(m)", "xp.stack(xp.linalg.slogdet(m))", "xp.linalg.cholesky(m @ m.T)",
    "xp.linalg.eigvalsh(m + m.T)", "abs(xp.linalg.svd(m)[2])", "abs(xp.linalg.qr(m)[1])", "xp.linalg.norm(x)",
    "xp.linalg.norm(m, 1, axis=0)", "xp.linalg.norm(v, xp.inf)", "xp.fft.ifft(xp.fft.fft(x, axis=1))",
    "xp.fft.irfft(xp.fft.rfft(x), 4)",
    *(f"xp.fft.{name}(x, {options})" for name in "fft ifft rfft irfft hfft ihfft".split()
      for options in ("", "3, norm='ortho'", "7, 1, 'forward'", "1, 0")),
    *(f"xp.fft.{name}(x, {options})" for name in "fftn ifftn rfftn irfftn".split()
      for options in ("", "(2, 5), norm='ortho'", "(3, 5), (2, 0), 'forward'")),
    "xp.fft.hfft(m + 1j * v)", "xp.fft.irfftn(m + 1j * v, (3, 5))", "xp.fft.fft(m[m > 0], 12)", "xp.fft.rfft(i)",
    "xp.fft.fftfreq(5, 0.1)", "xp.fft.fftfreq(4)", "xp.fft.rfftfreq(5, v[0])", "xp.fft.fftshift(x)",
    "xp.fft.ifftshift(x, 1)", "xp.fft.ifftshift(x, (0, -2))",
    *(f"xp.linalg.norm(x, {ord}, (2, 1), True)" for ord in ("'fro'", "'nuc'", 1, -1, 2, -2, "xp.inf", "-xp.inf")),
    *(f"xp.linalg.matrix_power(x[..., 1:], {n})" for n in (0, 1, 6, -3)), "xp.linalg.matrix_power(xp.diag(i), 3)",
    *(f"xp.linalg.{name}({matrix})" for name in ("pinv", "matrix_rank")
      for matrix in ("x", "m[:, :2] + 1j", "xp.outer(i, i)", "0 * m")),
    "xp.linalg.pinv(x, 0.3)", "xp.linalg.pinv(x, xp.array([0.3, 0]))", "xp.linalg.norm(m + 1j * v, 2)",
    *(f"xp.linalg.lstsq(m[:, :2] + 1j, {b}, None)[{part}]" for b in ("v", "m * m") for part in range(4)),
    "xp.linalg.lstsq(m[:2], v[:2], -1)[0]", "xp.linalg.lstsq(m, v, 0.5)[0]", "xp.linalg.lstsq(m[:, i], v, None)[0]",
    "xp.linalg.qr(m[:, :2], 'complete')[1]", "xp.linalg.qr(m[:2], 'complete')[0]", "xp.linalg.qr(m[:, :2], 'r')",
    "xp.cross(x, x[::-1] ** 2, axis=1)", "xp.searchsorted(v, m, sorter=xp.argsort(v))", "abs(v > 0)",
    "abs(i.astype(xp.uint8))", "xp.round(m + 1j * v, 1)", "xp.log2(v + 1j)", "xp.linalg.pinv(m[v > 0])",
    "xp.sort(m > 0, 0)", "xp.searchsorted(xp.sort(v > 0), m > 0)", "xp.searchsorted(xp.sort(m[m > 0]), v, 'right')",
    *(f"xp.{name}(x > 0.5, m > 0)" for name in ("matmul", "dot")), "xp.tensordot(x > 0.5, m > 0, 1)",
    "xp.einsum('ij,jk,k', m > 0, m < 0, v > 0)", "xp.linalg.matrix_power(m > 0, 3)", "xp.max(x > 0.8, 1)",
    "xp.min(x > 0.2, 1)",
]

INDICES = ["1", "-1, 2", "..., 1", "None, :, ::-1", ":, 1:-1, ::2", "0, ..., None", "()", ":, i", "..., i[0]", "[1, 0]",
           ":, i, i", "0, :, i", "[0, 1], :, [3, -1]", ":, i[:, None], i", "None, 1, i", "x > 0.5", "..., v > 0",
           "x[..., 0] > 0.5, 1:", ":, i[2]:i[0]", ":, 0, ..., [1, 2]"]


class Ops(unittest.TestCase):
    def check(self, ours, expected):
        def function(arrays):
            return eval(ours, {"xp": lg, **arrays})

        for run in function, lg.jit(function):
            actual = np.asarray(run(lg.tree.map(lg.asarray, ARRAYS)))
            self.assertEqual((actual.shape, actual.dtype.kind), (np.shape(expected), np.asarray(expected).dtype.kind))
            np.testing.assert_allclose(actual, expected, 1e-10, 1e-12)

    def test_are_numpys(self):
        for expression in EXPRESSIONS:
            with self.subTest(expression):
                self.check(expression, eval(expression, {"xp": np, **ARRAYS}))
        self.check("xp.linalg.expm(m)", scipy.linalg.expm(ARRAYS["m"]))
        self.check("xp.vecdot(m, v + 1j, axis=0)", (ARRAYS["v"] + 1j) @ ARRAYS["m"])
        self.check("xp.vecdot(x > 0.5, i > 0)", (ARRAYS["x"] > 0.5) @ (ARRAYS["i"] > 0))
        self.check("xp.vecdot(xp.uint8(i), xp.uint8(99 * i))", np.uint8(ARRAYS["i"]) @ np.uint8(99 * ARRAYS["i"]))
        self.check("xp.linalg.matrix_norm(m[:0], ord=2)", 0.0)

    def test_factor_hermitian_matrices_as_numpy_does(self):
        a = np.sin(np.arange(9.0) ** 2).reshape(3, 3) + 1j * np.cos(np.arange(9.0) ** 3).reshape(3, 3)
        h = a @ a.conj().T
        np.testing.assert_allclose(lg.linalg.cholesky(h), np.linalg.cholesky(h))
        np.testing.assert_allclose(lg.linalg.cholesky(h, upper=True), np.linalg.cholesky(h).conj().T)
        np.testing.assert_allclose(lg.linalg.eigvalsh(h), np.linalg.eigvalsh(h))
        u, values, adjoint = lg.linalg.svd(a)
        np.testing.assert_allclose(u * values @ adjoint, a)
        odd = np.array([1j, complex(0, np.inf), complex(np.nan, 1)])
        for test in ("isfinite", "isinf", "isnan"):
            np.testing.assert_array_equal(getattr(lg, test)(odd), getattr(np, test)(odd))

    def test_index_as_numpy_does(self):
        for text in INDICES:
            with self.subTest(text):
                index = eval(f"np.s_[{text}]", {"np": np, **ARRAYS})
                self.check(f"x[{text}]", ARRAYS["x"][index])
                changed = ARRAYS["x"].copy()
                np.add.at(changed, index, 2)
                self.check(f"x.at[{text}].add(2)", changed)
                changed[index] = -ARRAYS["x"][index]
                self.check(f"x.at[{text}].set(-x[{text}])", changed)

    def test_combine_at_places_as_numpy_does(self):
        for method, ufunc in ("multiply", np.multiply), ("min", np.minimum), ("max", np.maximum):
            for text in *INDICES, "[1, 0, 1, 1, -1, 0, 1]", "i[:0]":
                with self.subTest(text, method=method):
                    index, changed = eval(f"np.s_[{text}]", {"np": np, **ARRAYS}), ARRAYS["x"].copy()
                    ufunc.at(changed, index, np.sin(np.cumsum(changed[index])).reshape(changed[index].shape))
                    values = f"xp.sin(xp.cumsum(x[{text}])).reshape(xp._core.Dimensions(x[{text}]))"
                    self.check(f"x.at[{text}].{method}({values})", changed)
        self.check("xp.zeros(2).at[[0, 0, 0]].max([1, xp.nan, 2])", [np.nan, 0])
        self.check("i.at[i].multiply(3)", [6, -1, 0, 6])

    def test_take_and_replace_blocks(self):
        changed = ARRAYS["x"].copy()
        self.check("xp.lax.dynamic_slice(x, (i[1], 0, i[0]), (1, 2, 2))", changed[-1:, :2, 2:])
        changed[:1, 2:, 1:3] = 7
        self.check("xp.lax.dynamic_update_slice(x, xp.full((1, 1, 2), 7), xp.array([0, -1, 1]))", changed)
        self.check("xp.lax.map(lambda row: {'y': row[0] * row[1]}, (m, v))['y']", ARRAYS["m"] * ARRAYS["v"][:, None])

    def test_activate_by_their_formulas(self):
        m = ARRAYS["m"]
        self.check("xp.nn.gelu(m, approximate=False)", m * scipy.special.ndtr(m))
        self.check("xp.nn.gelu(m)", m / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (m + 0.044715 * m ** 3))))
        self.check("xp.nn.silu(m)", m * scipy.special.expit(m))
        self.check("xp.nn.leaky_relu(m)", np.maximum(m, m / 100))

    def test_find_distinct_elements_as_numpy_does(self):
        for text in "i", "xp.round(x, 1)", "m > 0", "xp.round(m) + 1j * i", "i[:0]", "i[i < 2]":
            with self.subTest(text):
                given = eval(text, {"xp": np, **ARRAYS})
                values, indices, inverse, counts = np.unique(given, True, True, True)
                self.check(f"xp.unique_values({text})", values)
                self.check(f"xp.unique_all({text}).indices", indices)
                self.check(f"xp.unique_inverse({text}).inverse_indices", inverse.reshape(given.shape))
                self.check(f"xp.unique_counts({text}).counts", counts)
        self.check("xp.unique_counts(xp.array([xp.nan, 0.0, xp.nan, -0.0])).counts", [2, 1, 1])

    def test_search_with_nan_as_the_largest(self):
        values = np.array([-np.inf, 0, 1, 3, np.inf, np.nan])
        for elements in [], [1, 2], [np.nan], [1, 2, np.nan, np.nan], [-np.inf, 1, np.inf], [1, np.inf, np.nan]:
            # Compiled code searches short and long vectors in different ways.
            for ascending in np.repeat(elements, 1), np.repeat(elements, 20):
                for side in "left", "right":
                    for search in lg.searchsorted, lg.jit(lg.searchsorted, static_argnums=2):
                        np.testing.assert_array_equal(search(ascending, values, side),
                                                      np.searchsorted(ascending, values, side))

    def test_keep_equal_bools_in_order(self):
        self.check("xp.argsort(m > 0)", np.argsort(ARRAYS["m"] > 0, kind="stable"))
        self.check("xp.argsort(m > 0, descending=True)", np.argsort(ARRAYS["m"] <= 0, kind="stable"))

    def test_broadcast_stacks_as_numpy_does(self):
        for a, b in (("x[..., 1:]", "v[1:]"), ("x[..., 1:]", "m[1:]"), ("m[1:, 1:]", "x"), ("m[1:, 1:]", "x[..., :0]"),
                     ("x[:, None, :, 1:]", "x + 1j"), ("x[..., 1:][i[:2] > 0]", "x"), ("x[:0, :, 1:]", "v[1:]"),
                     ("xp.stack([m, m.T, m @ m, -m])", "m")):
            with self.subTest(a=a, b=b):
                left, right = (eval(text, {"xp": np, **ARRAYS}) for text in (a, b))
                # Before NumPy 2, `solve` may take a matrix for a stack of vectors.
                self.check(f"xp.linalg.solve({a}, {b})", np.linalg.inv(left) @ right)
                self.check(f"xp.linalg.solve_triangular({a}, {b})", np.linalg.inv(np.triu(left)) @ right)

    def test_complete_a_basis(self):
        for a in ARRAYS["x"].transpose(0, 2, 1), ARRAYS["m"][:2] + 1j, np.eye(4, 2), np.zeros((3, 1)):
            (q, r), (u, values, vh) = lg.linalg.qr(a, mode="complete"), lg.linalg.svd(a)
            count = min(a.shape[-2:])
            np.testing.assert_allclose(q @ r, a, atol=1e-12)
            np.testing.assert_allclose(u[..., :count] * values[..., None, :] @ vh[..., :count, :], a, atol=1e-12)
            for basis, size in (q, a.shape[-2]), (u, a.shape[-2]), (vh, a.shape[-1]):
                self.assertTrue(lg.allclose(basis @ basis.mT.conj(), np.eye(size), 0, 1e-12))

    def test_fit_closely_where_the_matrix_is_ill_conditioned(self):
        a = np.vander(np.linspace(0, 1, 40), 16)
        np.testing.assert_allclose(a @ lg.linalg.lstsq(a, a.sum(1))[0], a.sum(1), 1e-12)


class Standard(unittest.TestCase):
    def test_describes_dtypes_as_numpy_does(self):
        every = lg.__array_namespace_info__().dtypes()
        for name, dtype in every.items():
            self.assertEqual([lg.can_cast(lg.ones(1, dtype), to) for to in every],
                             [np.can_cast(name, to) for to in every], name)
            if lg.isdtype(dtype, "integral"):
                self.assertEqual(*((info.bits, info.min, info.max) for info in (lg.iinfo(dtype), np.iinfo(name))))
            elif lg.isdtype(dtype, ("real floating", "complex floating")):
                for field, value in vars(lg.finfo(dtype)).items():
                    self.assertEqual(value, getattr(np.finfo(name), field))
            else:
                self.assertTrue(lg.isdtype(dtype, lg.bool))

    def test_keeps_single_precision(self):
        m = lg.float32(ARRAYS["m"])
        for result in (lg.linalg.pinv(m, 0.1), lg.linalg.lstsq(m, m, 0.1)[0], lg.linalg.svd(m[:2]).Vh, lg.nn.gelu(m),
                       lg.fft.hfft(lg.fft.ihfft(m, norm="ortho")), lg.linalg.matrix_power(m, 0)):
            self.assertEqual(result.dtype, lg.float32)

    def test_has_one_device(self):
        x = lg.ones(2)
        self.assertEqual(lg.zeros_like(x, device=x.device).to_device("cpu").tolist(), [0, 0])


class Exchange(unittest.TestCase):
    def test_shares_memory_both_ways(self):
        for dtype in "? b h i l B H I L f d F D".split():
            given = np.ones((2, 3), dtype)
            self.assertTrue(np.shares_memory(np.asarray(lg.asarray(given)), given), dtype)
            self.assertEqual(lg.asarray(given).dtype, given.dtype)
        given = np.arange(6.0)
        self.assertTrue(np.shares_memory(np.from_dlpack(lg.from_dlpack(given)), given))
        self.assertFalse(np.shares_memory(np.asarray(lg.array(given)), given))

    def test_takes_any_layout(self):
        for given in ARRAYS["x"].T, ARRAYS["x"][:, ::-1, 1:], np.zeros((0, 2)), np.array(3.0):
            np.testing.assert_array_equal(lg.jit(lambda x: x)(given), given)
            np.testing.assert_array_equal(lg.from_dlpack(given), given)
            np.testing.assert_array_equal(pickle.loads(pickle.dumps(lg.asarray(given))), given)
        self.assertIsInstance(np.ones(2) * lg.ones(2), lg.Array)
        self.assertRaisesRegex(TypeError, "byte order", lg.asarray, np.ones(2, ">f8"))

    def test_keeps_the_owner_just_as_long_as_needed(self):
        given = np.arange(3.0)
        owner, ours = weakref.ref(given), lg.asarray(given)
        del given
        self.assertEqual(ours.tolist(), [0, 1, 2])
        del ours
        gc.collect()
        self.assertIsNone(owner())

    def test_a_derivative_sees_a_reused_buffer_as_it_was(self):
        def loss(w):
            buffer, total = np.empty(1), 0
            for buffer[0] in 1, 2:
                total += lg.sum(w * buffer)
            return total

        self.assertEqual([lg.grad(loss)(1.0), lg.jit(lg.grad(loss))(1.0)], [3, 3])

    def test_a_pullback_sees_its_arguments_as_they_were(self):
        given = np.ones(1)
        pull_back = lg.vjp(lg.square, given)[1]
        given[0] = 5
        self.assertEqual(pull_back(lg.ones(1))[0].item(), 2)

    def test_numpy_reduces_an_array(self):
        self.assertEqual([reduce(lg.asarray([1.0, 3.0])) for reduce in (np.sum, np.max, np.all, np.std)], [4, 3, 1, 1])

    def test_numpy_finds_the_dtype_as_jax_asks_it_to(self):
        for x in lg.ones(2, lg.float32), lg.Variable(lg.ones(2, lg.float32)):
            self.assertEqual([np.result_type(x), x.__numpy_dtype__], [np.float32, np.float32])

    def test_scipy_fits_a_model(self):
        with redirect_stdout(StringIO()) as printed:
            runpy.run_path("examples/scipy_fit.py")
        self.assertEqual(printed.getvalue(), "rates: 1.5 1.0 3.0 1.0\n")


if __name__ == "__main__":
    unittest.main()
