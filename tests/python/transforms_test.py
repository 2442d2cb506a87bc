"""Compiling, derivatives and loops, against closed forms. It needs no other package."""

import collections
import functools
import math
import unittest

import loopgrad as lg

Pair = collections.namedtuple("Pair", "first second")


def root(a):
    return lg.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: 0.5 * (x + a / x), a)


class Case(unittest.TestCase):
    def assertClose(self, actual, expected):
        got, wanted = (lg.concat([lg.ravel(x) for x in lg.tree.leaves(nest)]) for nest in (actual, expected))
        self.assertTrue(got.shape == wanted.shape and lg.allclose(got, wanted, 1e-7), f"{actual} is not {expected}")

    def assertGives(self, function, args, expected):
        """Both at once and compiled."""
        self.assertClose(function(*args), expected)
        self.assertClose(lg.jit(function)(*args), expected)


class Derivatives(Case):
    def test_at_a_tie_need_values_and_vectors_sorted_together(self):
        def slope(reorder):
            def corner(t):
                values, vectors = lg.linalg.eigh(lg.eye(2) + t * lg.asarray([[1.0, 0.0], [0.0, 0.0]]))
                values, vectors = reorder(values, vectors, lg.argsort(-values))
                return ((vectors * lg.exp(values)) @ vectors.T)[0, 0]
            return lg.jit(lg.grad(corner))(0.0)

        self.assertClose(slope(lambda w, v, order: (w[order], v[:, order])), math.e)
        for apart in lambda w, v, order: (w[::-1], v[:, order]), lambda w, v, order: (w[::-1], v @ lg.eye(2)[:, order]):
            with self.assertRaisesRegex(lg.Error, "same indices"):
                slope(apart)

    def test_follow_the_phase_of_a_determinant(self):
        def height(t):
            return lg.imag(lg.linalg.slogdet(lg.eye(2) * (1 + 1j * t))[0])

        self.assertGives(lg.grad(height), [0.0], 2)

    def test_go_through_a_while_loop_in_every_mode(self):
        self.assertGives(lg.value_and_grad(root), [4.0], (2, 0.25))
        self.assertGives(lg.vmap(lg.grad(root)), [lg.asarray([4.0, 9.0])], [1 / 4, 1 / 6])
        self.assertGives(lambda a: lg.jvp(root, (a,), (2.0,)), [4.0], (2, 0.5))
        self.assertGives(lambda a: lg.vjp(root, a)[1](2.0), [4.0], 0.5)
        self.assertGives(lg.hessian(root), [4.0], -1 / 32)
        self.assertGives(lg.grad(lg.jit(root)), [4.0], 0.25)

    def test_keep_nests(self):
        def loss(scale, p):
            return scale * p["w"].sum() * p["rest"].first, {"seen": p["w"] + 1}

        p = {"w": lg.asarray([1.0, 2.0]), "rest": Pair(5.0, None)}
        for wrap in lg.jit, lambda f: f:
            (value, aux), (by_scale, by_p) = wrap(lg.value_and_grad(loss, argnums=(0, 1), has_aux=True))(2.0, p)
            self.assertEqual(lg.tree.structure(by_p), lg.tree.structure(p))
            self.assertClose([value, aux["seen"], by_scale, by_p["w"], by_p["rest"].first], [30, 2, 3, 15, 10, 10, 6])

    def test_of_nests_by_nests(self):
        def f(x, y):
            return {"a": x * y, "b": x.sum() ** 2}

        for jacobian in lg.jacobian, lg.jacfwd, lg.jacrev:
            self.assertGives(jacobian(f, (0, 1)), [lg.asarray([1.0, 2.0]), 3.0], [3, 0, 0, 3, 1, 2, 6, 6, 0])
        self.assertGives(lg.hessian(lambda p: p[0] ** 2 * p[1]), [(3.0, 5.0)], [10, 6, 6, 0])

    def test_tell_an_argument_from_the_same_array_outside(self):
        self.assertGives(lambda x: lg.grad(lambda y: x * y * y)(x), [3.0], 18)
        self.assertGives(lambda x: lg.vjp(lambda y, z: x * y * z * z, x, x)[1](1.0), [3.0], (27, 54))

    def test_can_be_ones_own(self):
        @functools.partial(lg.custom_vjp, nondiff_argnums=(0,))
        def scaled(factor, x, y):
            return x * y

        scaled.defvjp(lambda factor, x, y: (x * y, {"y": y}), lambda factor, kept, g: (factor * kept["y"] * g, None))
        self.assertGives(lg.grad(lambda x, y: scaled(10, x, y), (0, 1)), [2.0, 3.0], (30, 0))
        self.assertGives(lg.grad(lg.grad(lambda x: scaled(10, x, x))), [2.0], 10)
        self.assertGives(lg.grad(lambda x: x * lg.stop_gradient(x)), [2.0], 2)

    def test_of_ones_own_may_call_their_function(self):
        exp = lg.custom_vjp(lambda x: lg.pure_callback(math.exp, x, x))
        exp.defvjp(lambda x: (exp(x), exp(x)), lambda y, g: (y * g,))
        self.assertGives(lg.grad(lg.grad(exp)), [1.0], math.e)


class Loops(Case):
    def test_carry_nests(self):
        def step(state, row):
            return {"sum": state["sum"] + row[0] * row[1]}, state["sum"]

        xs = lg.arange(3.0), lg.asarray([5.0, 6.0, 7.0])
        self.assertGives(lambda xs: lg.scan(step, {"sum": 0.0}, xs), [xs], [20, 0, 0, 6])
        self.assertGives(lambda xs: lg.scan(step, {"sum": 0.0}, xs, reverse=True), [xs], [20, 20, 14, 0])
        self.assertGives(lambda x: lg.scan(lambda y, _: (y * x, None), 1.0, length=3)[0], [2.0], 8)
        slope = lg.grad(lambda x, n: lg.fori_loop(0, n, lambda i, y: y * x + i, x, checkpoints=2))
        self.assertGives(slope, [2.0, 3], 33)

    def test_let_a_python_number_take_the_bodys_dtype(self):
        self.assertGives(lambda x: lg.fori_loop(0, 3, lambda i, total: total + x[i], 0), [lg.full(3, 0.5)], 1.5)
        self.assertGives(lambda xs: lg.scan(lambda last, x: (x, last), 0.5, xs), [lg.arange(2)], [1, 0.5, 0])
        self.assertGives(lambda x: lg.cond(x > 0, lambda: 0.0, lambda: x) + lg.cond(x > 0, lambda: x, lambda: 0),
                         [lg.float32(2)], 2)
        trips = lg.Variable(0)
        self.assertGives(lambda x: lg.fori_loop(0, 3, lambda i, y: trips.assign_add(1) or y + x, 0), [0.5], 1.5)
        self.assertClose(trips, 6)

    def test_branch(self):
        slopes = lg.vmap(lg.grad(lambda x: lg.cond(x > 0, lg.sqrt, lg.square, x)))
        self.assertGives(slopes, [lg.array([4.0, -3])], [0.25, -6])
        pick = lg.vmap(lambda i, x: lg.switch(i, [lg.sin, lg.negative, lg.exp], x), (0, None))
        self.assertGives(pick, [lg.asarray([-5, 1, 9]), 1.0], [math.sin(1), -1, math.e])

    def test_map_any_axes(self):
        x = lg.arange(6.0).reshape(2, 3)
        self.assertGives(lg.vmap(lambda p: p["x"] * p["k"], ({"x": 1, "k": None},), 1), [{"x": x, "k": 2}], 2 * x)


class Compiling(Case):
    def test_traces_once_for_each_static_value(self):
        traced = []

        @lg.jit(static_argnames="count")
        def repeated(x, count, *, shift=0):
            """Its doc."""
            traced.append(count)
            return [x + shift] * count

        self.assertEqual([len(repeated(1.0, count)) for count in (2, 3, 2)], [2, 3, 2])
        self.assertEqual((traced, repeated.__doc__), ([2, 3], "Its doc."))
        self.assertClose(repeated(1.0, count=1, shift=4), [5])

    def test_serves_sizes_that_vary(self):
        mean = lg.jit(lambda x: x.sum() / len(x))
        self.assertClose([mean(lg.arange(float(n))) for n in (3, 5, 9)], [1, 2, 4])

    def test_makes_methods(self):
        class Scaler:
            factor = 3

            @functools.partial(lg.jit, static_argnums=0)
            def scale(self, x):
                return self.factor * x

        self.assertClose(Scaler().scale(2.0), 6)


class State(Case):
    def test_a_tape_trains_a_variable(self):
        w, scale, unused = lg.Variable([1.0, 2.0]), lg.Variable(1.0), lg.Variable(0.0)

        def step():
            with lg.GradientTape() as tape:
                loss = lg.sum(w * w) * scale
            self.assertEqual(list(map(id, tape.watched_variables())), [id(w), id(scale)])
            gradients = tape.gradient(loss, {"w": w, "unused": unused})
            self.assertIsNone(gradients["unused"])
            w.assign_sub(0.25 * gradients["w"])

        step()
        lg.jit(step)()
        self.assertClose(w, [0.25, 0.5])

    def test_callbacks_run_in_compiled_loops(self):
        seen = []

        def step(i, x):
            lg.io_callback(lambda i: seen.append(int(i)), None, i)
            return lg.pure_callback(lambda x: math.gamma(x), x, x)

        self.assertClose(lg.jit(lambda x: lg.fori_loop(0, 2, step, x))(4.0), 120)
        self.assertEqual(seen, [0, 1])

    def test_replicas_share_a_gradient(self):
        replicas = lg.replicas.Replicas(3)
        w = replicas.mirror(1.0)

        def train(replica):
            own = replica.shard(lg.asarray([1.0, 2.0, 6.0, 7.0]))
            w.assign_sub(lg.replicas.all_reduce(lg.jit(lg.grad(lambda w: lg.sum((w - own) ** 2)))(w)) / 8)
            return lg.replicas.all_gather(own), lg.replicas.broadcast(replica.id, 2)

        self.assertClose([replicas.run(train)[1], w], [1, 2, 6, 7, 2, 4])
        with self.assertRaisesRegex(lg.Error, "replica 1 failed: ZeroDivisionError"):
            replicas.run(lambda replica: lg.replicas.all_reduce(1 / (replica.id - 1)))


class Solvers(Case):
    def test_have_derivatives(self):
        def decayed(k):
            return lg.solvers.ode_solve(lambda t, y: -k * y, 1, [0, 2], stiff=True, rtol=1e-10, jump_times=[1],
                                        jump=lambda i, y: 2 * y).end_state

        self.assertGives(lg.grad(decayed), [0.5], -4 / math.e)
        for solve in (lambda a: lg.solvers.find_root(lambda x: x * x - a, 1),
                      lambda a: lg.solvers.find_root(lambda x: x * x - a, bracket=(0, 9)),
                      lambda a: lg.solvers.solve_linear(lambda x: lg.sqrt(a) * x, a),
                      lambda a: lg.solvers.minimize(lambda x: (x * x - a) ** 2, 1),
                      lambda a: lg.solvers.least_squares(lambda x: x * x - a, 1)):
            self.assertGives(lg.value_and_grad(lambda a: solve(a).x), [4.0], (2, 0.25))

    def test_adam_moves_a_nest(self):
        weights = {"w": lg.asarray([1.0, -1.0])}
        moved, state = lg.solvers.adam_step(weights, weights, lg.solvers.adam_start(weights), 0.25)
        self.assertClose([moved["w"], state.steps], [0.75, -0.75, 1])


if __name__ == "__main__":
    unittest.main()
