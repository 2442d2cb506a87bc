"""One program on several threads, or on the ranks of mpirun.

A derivative through collectives is that of the sum of all replicas' results, by this replica's own arrays.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, TypeVar

from . import _core, _dtypes as dtypes, tree
from ._convert import ArrayLike, asarray, flat_arrays
from ._core import Array
from ._variables import Variable

__all__ = ["Replica", "Replicas", "all_gather", "all_reduce", "broadcast"]

Result = TypeVar("Result")
# In the order of the library's Reduction.
_REDUCTIONS = ("sum", "mean", "max")


@dataclass(frozen=True)
class Replica:
    """What a function knows of the replica that runs it."""

    id: int
    count: int

    def shard(self, nest: Any) -> Any:
        """This replica's rows of each array, which all have whole."""
        return tree.map(lambda x: _core.shard(asarray(x), self.id, self.count), nest)


class Replicas:
    """A group of replicas: the ranks under mpirun, and else so many threads, by default one for each core."""

    def __init__(self, threads: int = 0) -> None:
        self._replicas = _core.Replicas(threads)
        self.count: int = self._replicas.count()

    def run(self, function: Callable[[Replica], Result]) -> list[Result]:
        """What `function` returns on each replica of this process. If one fails or disagrees, this raises on all."""
        results: dict[int, Result] = {}
        self._replicas.run(lambda id, count: results.__setitem__(id, function(Replica(id, count))))
        return [results[id] for id in sorted(results)]

    def mirror(self, initial_value: ArrayLike, trainable: bool = True, name: str = "mirrored") -> Variable:
        """A variable with an equal copy on each replica. All must write it together, with one value, inside `run`."""
        return Variable._of(self._replicas.mirror(name, asarray(initial_value), trainable))


def all_reduce(nest: Any, reduction: str = "sum") -> Any:
    """The "sum", "mean" or "max" of each array over the replicas, in one message for each dtype."""
    if reduction not in _REDUCTIONS:
        raise ValueError(f"the reduction must be one of {_REDUCTIONS}, but is {reduction!r}")
    leaves, form = flat_arrays(nest)
    counted = [asarray(x, dtypes.int32) if x.dtype is dtypes.bool_ else x for x in leaves]
    return form.unflatten(_core.AllReduce(counted, _REDUCTIONS.index(reduction)))


def broadcast(nest: Any, root: int = 0) -> Any:
    """The arrays of the replica `root`."""
    return tree.map(lambda x: _core.Broadcast(asarray(x), root), nest)


def all_gather(x: ArrayLike, total: int | None = None) -> Array:
    """The rows of all replicas. Give their `total` in compiled code, so that the shape is known."""
    return _core.AllGather(asarray(x), -1 if total is None else total)
