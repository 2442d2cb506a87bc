"""Errors, threads, Ctrl-C, memory, files, and the wheel."""

import contextlib
import gc
import inspect
import io
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
import weakref
from pathlib import Path

import loopgrad as lg
import wheel_backend


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Errors(unittest.TestCase):
    def test_of_a_run_name_the_python_line(self):
        def pick(x, i):
            return lg.fori_loop(0, 3, lambda k, total: total + x[i + k], 0.0)

        with self.assertRaisesRegex(lg.Error, f"process_test.py:{pick.__code__.co_firstlineno + 1}"):
            lg.jit(pick)(lg.ones(4), 2)

    def test_of_a_backward_rule_are_its_own(self):
        product = lg.custom_vjp(lambda x, y: x * y)
        product.defvjp(lambda x, y: (x * y, None), lambda residuals, cotangent: 1 / 0)
        self.assertRaises(ZeroDivisionError, lg.grad(product), 2.0, 3.0)

    def test_say_what_to_write_instead(self):
        for function, advice in ((lambda x: x if x > 0 else -x, "lg.cond"), (lambda x: range(x), "lg.fori_loop"),
                                 (float, "lg.debug_print"), (lambda x: x.__setitem__(0, 1), r"x.at\[index\]")):
            self.assertRaisesRegex(TypeError, advice, lg.jit(function), 1)
        self.assertRaisesRegex(TypeError, "static_argnums", lg.jit(len), "text")
        self.assertRaisesRegex(TypeError, "scalar", lg.grad(lg.sin), lg.ones(2))
        self.assertRaisesRegex(TypeError, "structure", lg.fori_loop, 0, 1, lambda i, x: [x], 0.0)

    def test_name_what_is_wrong_with_an_argument(self):
        names = {"lg": lg, "v": lg.ones(4), "m": lg.ones((4, 3)), "key": lg.random.key(0)}
        for call, cause in {
            "finfo(lg.int8)": "iinfo is for", "iinfo(v)": "finfo is for", "isdtype(lg.int8, 'int')": "no kind",
            "ones(2, device='gpu')": "no device", "fft.fft(v, 0)": "1 or more", "fft.hfft(v, norm='x')": "no norm",
            "fft.rfft(v * 1j)": "real signal", "fft.fftn(m, axes=(0, -2))": "only once",
            "fft.fftn(m, (2,), (0, 1))": "length for each", "linalg.pinv(v)": "needs a matrix",
            "linalg.matrix_power(m, 2)": "square", "linalg.matrix_norm(m, ord=3)": "no norm 3",
            "linalg.qr(m, 'raw')": "no mode", "linalg.lstsq(m.T, v)": "as many rows", "cross(m, v[:1])": "3 elements",
            "arange(3).at[0].multiply(0.5)": "astype", "lax.dynamic_slice(m, (0,), (1, 1))": "each of 2 axes",
            "lax.dynamic_slice(v, (0.5,), (1,))": "one integer", "lax.map(lg.sin, None)": "map needs",
            "lax.dynamic_slice(v, (3,), (2,))": "cannot take 2", "lax.dynamic_update_slice(v, v, (1,))": "out of range",
            "random.permutation(key, 2.5)": "needs an integer", "random.bernoulli(key, v, (3,))": "broadcast",
            "random.permutation(key, -1)": "zero or more", "vecdot(m, v[:1])": "one length",
            "sort(v * 1j)": "no order", "argsort(v * 1j)": "no order", "searchsorted(v, 1j)": "no order",
            "linalg.solve(v, v)": "needs matrices", "linalg.solve(lg.ones((2, 1, 1)), m[..., None])": "not broadcast",
        }.items():
            with self.subTest(call), self.assertRaisesRegex((ValueError, TypeError, IndexError), cause):
                eval(f"lg.{call}", names)

    def test_of_the_users_own_pass_through(self):
        def fail(*_):
            raise KeyError("mine")

        for call in (lambda x: lg.while_loop(lambda x: x < 2, fail, x), lambda x: lg.cond(x > 0, fail, fail),
                     lambda x: lg.scan(fail, x, length=1), lambda x: lg.vmap(fail)(x[None]), lg.grad(fail),
                     lambda x: lg.pure_callback(fail, x, x), lambda x: lg.solvers.ode_solve(fail, x, [0, 1])):
            self.assertRaisesRegex(KeyError, "mine", call, lg.asarray(1.0))
            self.assertRaisesRegex(KeyError, "mine", lg.jit(call), 1.0)

    def test_reach_a_function_without_results(self):
        self.assertRaisesRegex(lg.Error, "too small", lg.jit(lambda x: lg.check(x > 1, "too small")), 0.0)


class Process(unittest.TestCase):
    def test_another_thread_runs_meanwhile_and_ctrl_c_stops_the_run(self):
        started = threading.Event()

        @lg.jit
        def spin(x):
            lg.io_callback(started.set, None)
            return lg.while_loop(lambda x: x < 2, lg.cos, x)

        for _ in range(2):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
            self.assertRaises(KeyboardInterrupt, spin, 0.0)
            started.clear()
        self.assertEqual(spin(3.0), 3)

    def test_a_traced_function_leaves_no_garbage(self):
        gc.collect()
        gc.disable()
        self.addCleanup(gc.enable)
        compiled = lg.jit(lg.vmap(lg.grad(
            lambda x: lg.scan(lambda y, _: (lg.cond(y > 0, lg.sin, lg.cos, y), y), x, length=3)[0])))
        compiled(lg.ones(2))
        alive = weakref.ref(compiled)
        del compiled
        self.assertEqual((alive(), gc.collect()), (None, 0))

    def test_eager_ops_leave_memory_flat(self):
        x = lg.ones(3)
        for count in 1000, 100_000:
            before = resident_bytes()
            for _ in range(count):
                x = lg.cos(x)
        self.assertLess(resident_bytes() - before, 1 << 20)


class Files(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR")))

    def test_a_model_has_derivatives_by_its_inputs_and_weights(self):
        model, series = lg.load("tests/models/keras"), [[[1], [-2], [3]]]
        self.assertAlmostEqual(model(series=series).item(), 0.03750959, 6)
        by_weights = lg.grad(lambda weights: model(series, weights=weights).sum())(model.weights)
        with lg.GradientTape() as tape:
            y = model(series)
        for gradient in by_weights["head/kernel"], tape.gradient(y, model.variables["head/kernel"]):
            self.assertTrue(lg.allclose(gradient, [[0.07001086], [-0.02972437]]))
        training = lg.load("tests/models/training/model.ckpt", outputs="loss")
        self.assertEqual(lg.jit(lg.grad(training))(2.0), 27)
        self.assertRaisesRegex(lg.Error, "'series' is f32", model, [1.0])

    def test_a_function_is_saved_compiled_and_explained(self):
        w = lg.Variable(3.0)

        def power(x):
            return lg.while_loop(lambda y: y < 100, lambda y: y * x, w.read_value())

        lg.save(lg.value_and_grad(power), self.folder / "power.pb", 1.0)
        self.assertEqual(lg.load(self.folder / "power.pb")(10.0), {"output_0": 300, "output_1": 60})
        self.assertEqual(lg.explain(power, 1.0)["loops"][0]["bytes_per_iteration"], 8)
        lg.compile(lg.grad(power), self.folder / "slope", 1.0)
        self.assertIn("int slope(", (self.folder / "slope.h").read_text())

    def test_the_wheel_installs_and_runs_under_mpirun(self):
        wheel = self.folder / wheel_backend.write_wheel(Path("python/loopgrad").absolute(), self.folder)
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TMPDIR": "/tmp"}
        subprocess.check_call([sys.executable, "-m", "venv", self.folder / "fresh"], env=environment)
        python = self.folder / "fresh/bin/python"
        subprocess.check_call([python, "-m", "pip", "install", "--quiet", "--no-index", wheel], env=environment)
        program = "import loopgrad as lg; print(*lg.replicas.Replicas(1).run(lambda _: lg.replicas.all_reduce(1)))"
        ranks = ("mpirun --allow-run-as-root --oversubscribe --mca plm isolated --mca pml ob1 --mca btl self,vader "
                 "--mca oob_tcp_if_include lo -n 2").split()
        for launcher, printed in ([], "1"), (ranks, "22"):
            output = subprocess.check_output([*launcher, python, "-c", program], cwd="/", env=environment, text=True)
            self.assertEqual("".join(output.split()), printed)


class Manual(unittest.TestCase):
    def test_prints_what_it_says(self):
        model, folder = Path("tests/models/keras").absolute(), tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR"))
        pages = [Path(page).read_text() for page in ("README.md", "docs/python.md")]
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder)
        os.symlink(model, "saved_model")
        for page in pages:
            names = {}
            blocks = re.findall(r"^```python loopgrad\n(.*?)^```\n(?:\n```text printed\n(.*?)^```)?", page, re.M | re.S)
            self.assertTrue(blocks)
            for code, shown in blocks:
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    exec(code, names)
                self.assertEqual(printed.getvalue(), shown)

    def test_every_function_has_a_docstring(self):
        for module in lg, lg.fft, lg.lax, lg.linalg, lg.nn, lg.random, lg.replicas, lg.solvers, lg.tree:
            for name in getattr(module, "__all__", dir(module)):
                if not name.startswith("_") and inspect.isroutine(getattr(module, name)):
                    self.assertTrue(getattr(module, name).__doc__, name)


if __name__ == "__main__":
    unittest.main()
