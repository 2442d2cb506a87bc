"""Random draws against their distributions. It needs no other package."""

import collections
import itertools
import math
import unittest

import loopgrad as lg

KEY, COUNT = lg.random.key(3), 6000


class Draws(unittest.TestCase):
    def assertShares(self, draws, expected):
        """Each count is within four standard deviations."""
        counts = collections.Counter(draws)
        self.assertEqual(set(counts), set(expected))
        for value, share in expected.items():
            self.assertAlmostEqual(counts[value], COUNT * share, delta=4 * math.sqrt(COUNT * share * (1 - share)))

    def test_bernoulli_has_its_probability(self):
        never, some, always = lg.random.bernoulli(KEY, lg.asarray([0, 0.2, 1]), (COUNT, 3)).T.tolist()
        self.assertEqual((set(never), set(always)), ({False}, {True}))
        self.assertShares(some, {True: 0.2, False: 0.8})
        self.assertEqual(lg.random.bernoulli(KEY).shape, ())

    def test_categorical_follows_its_logits(self):
        logits = lg.log(lg.asarray([[1.0, 0], [3, 1], [6, 1]]))
        first, second = lg.random.categorical(KEY, logits, 0, (COUNT, 2)).T.tolist()
        self.assertShares(first, {0: 0.1, 1: 0.3, 2: 0.6})
        self.assertShares(second, {1: 0.5, 2: 0.5})
        self.assertEqual([lg.random.categorical(KEY, logits[0], shape=shape).shape for shape in (None, (), 5)],
                         [(), (), (5,)])

    def test_every_permutation_is_as_likely(self):
        shares = dict.fromkeys(itertools.permutations(range(3)), 1 / 6)
        by_keys = lg.jit(lg.vmap(lambda key: lg.random.permutation(key, 3)))(lg.random.split(KEY, COUNT))
        self.assertShares(map(tuple, by_keys.tolist()), shares)
        rows = lg.broadcast_to(lg.arange(3), (COUNT, 3))
        self.assertShares(map(tuple, lg.random.permutation(KEY, rows, 1, independent=True).tolist()), shares)
        self.assertEqual(len(set(map(tuple, lg.random.permutation(KEY, rows, -1).tolist()))), 1)

    def test_are_the_same_compiled_and_mapped(self):
        keys = lg.random.split(KEY, 5)
        for draw in lg.random.bernoulli, lg.random.categorical, lg.random.permutation:
            mapped = lg.jit(lg.vmap(draw, (0, None)))(keys, lg.linspace(0, 1, 9))
            self.assertEqual(mapped.tolist(), [draw(key, lg.linspace(0, 1, 9)).tolist() for key in keys])


if __name__ == "__main__":
    unittest.main()
