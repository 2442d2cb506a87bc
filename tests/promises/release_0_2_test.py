"""What release 0.2 promises a Python program: every public name with its parameters, and the ways to use them."""

import inspect
import math
import tempfile
import types
import unittest
from pathlib import Path

import loopgrad as lg

# A line for each name. A later release may only add parameters that have defaults.
NAMES = Path(__file__).with_name("release_0_2_names.txt").read_text().splitlines()


def public_names(owner, prefix=""):
    for name in getattr(owner, "__all__", None) or sorted(vars(owner)):
        if name.startswith("_"):
            continue
        yield prefix + name
        if isinstance(member := getattr(owner, name), (types.ModuleType, type)):
            yield from public_names(member, f"{prefix}{name}.")


def parameters(function):
    spelt = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [spelt.get(each.kind, "") + each.name + "=" * (each.default is not each.empty)
            for each in inspect.signature(function).parameters.values()]


def root(a):
    return lg.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: 0.5 * (x + a / x), a)


class Release02(unittest.TestCase):
    def assertClose(self, actual, expected):
        for got, wanted in zip(lg.tree.leaves(actual), expected, strict=True):
            self.assertAlmostEqual(float(got), wanted, places=6)

    def test_has_its_names(self):
        for line in NAMES:
            path, *promised = line.split()
            member = lg
            for name in path.split("."):
                member = getattr(member, name)
            if promised:
                now = parameters(member)
                self.assertEqual(now[:len(promised)], promised, path)
                self.assertTrue(all(added.endswith("=") for added in now[len(promised):]), path)

    def test_has_no_name_that_is_not_promised(self):
        promised = {line.split()[0] for path in Path(__file__).parent.glob("release_*_names.txt")
                    for line in path.read_text().splitlines()}
        self.assertEqual(set(public_names(lg)) - promised, set())

    def test_differentiates_and_maps(self):
        self.assertClose(lg.jit(lg.value_and_grad(root))(4.0), [2, 0.25])
        self.assertClose(lg.jit(lg.vmap(lg.grad(root)))(lg.asarray([1.0, 4.0])).tolist()[1], [0.25])
        self.assertClose(lg.jvp(root, [4.0], [2.0]), [2, 0.5])
        self.assertClose(lg.vjp(root, 4.0)[1](2.0), [0.5])
        self.assertClose([lg.jacobian(root)(4.0), lg.hessian(root)(4.0)], [0.25, -1 / 32])

    def test_loops_and_branches_on_nests(self):
        def program(x):
            state = lg.fori_loop(0, 3, lambda i, state: {"x": state["x"] * x}, {"x": x}, checkpoints=2)
            total, _ = lg.scan(lambda total, row: (total + row * x, None), 0.0, lg.asarray([1.0, 2.0]))
            return lg.cond(x > 0, lambda: state["x"], lambda: x) + lg.switch(1, [lambda: x, lambda: total])

        self.assertClose(lg.jit(lg.value_and_grad(program))(2.0), [22, 35])

    def test_takes_a_rule_and_a_callback(self):
        @lg.custom_vjp
        def gamma(x):
            return lg.pure_callback(lambda x: math.gamma(x), lg.ShapeDtypeStruct((), lg.float64), x)

        gamma.defvjp(lambda x: (gamma(x), x), lambda x, cotangent: (cotangent * gamma(x) * lg.digamma(x),))
        self.assertClose(lg.jit(lg.value_and_grad(gamma))(1.0), [1, -0.5772156649])

    def test_indexes_and_updates(self):
        table = lg.reshape(lg.arange(6.0), (2, 3))
        self.assertEqual(table.at[0, 1:].add(1.0)[..., ::-1].T[None].tolist(), [[[3, 5], [2, 4], [0, 3]]])

    def test_trains_a_variable_on_replicas(self):
        replicas = lg.replicas.Replicas(2)
        w = replicas.mirror(1.0)

        def train(replica):
            with lg.GradientTape() as tape:
                loss = lg.sum((w - replica.shard(lg.asarray([2.0, 4.0]))) ** 2)
            w.assign_sub(lg.replicas.all_reduce(tape.gradient(loss, w)) / 4)

        replicas.run(train)
        self.assertClose(w.read_value(), [3])

    def test_solves(self):
        def decayed(k):
            return lg.solvers.ode_solve(lambda t, y: -k * y, 1.0, [0, 2], rtol=1e-10).end_state

        self.assertClose(lg.grad(decayed)(0.5), [-2 / math.e])
        self.assertClose(lg.grad(lambda a: lg.solvers.find_root(lambda x: x * x - a, 1.0).x)(4.0), [0.25])

    def test_saves_loads_and_fails(self):
        with tempfile.TemporaryDirectory() as folder:
            lg.save(root, path := Path(folder) / "root.pb", 1.0)
            self.assertClose(lg.grad(lg.load(path))(4.0), [0.25])
        with self.assertRaisesRegex(lg.Error, "too small"):
            lg.jit(lambda x: lg.check(x > 1, "too small"))(0.5)


if __name__ == "__main__":
    unittest.main()
