"""An SIR epidemic among 750 towns, each exposed to itself and to 5 others, day by day until it has died out.

The loss is on the share of each town that was never infected.
"""
from harness.data import Maker, Tensor

DTYPE = "float64"
WRT = ["rate", "recovery", "infected"]
TOLERANCE = 1e-9
VARIANTS = {"tf": ["plain"]}


def inputs(make: Maker) -> dict[str, Tensor]:
    n, contacts = 750, 6
    sources = make.counts(n * contacts, -40, 40).values
    for k in range(n * contacts):
        sources[k] = (k // contacts + (sources[k] if k % contacts else 0)) % n
    return {"sources": Tensor((n, contacts), sources), "recovery": make.uniform((n,), 0.1, 0.2),
            "rate": make.matrix(n, contacts, lambda i, j: (0.02 if j else 0.15) * (0.5 + make.random())),
            "infected": make.of([0.01 * make.random() ** 20 for _ in range(n)]),
            "spared": make.uniform((n,), 0.1, 0.5), "threshold": make.scalar(1e-6)}
