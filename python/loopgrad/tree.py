"""Nests of tuples, named tuples, lists, dicts and None, as in `jax.tree`. Anything else is a leaf."""

from __future__ import annotations

from collections import OrderedDict
from types import NoneType
from typing import Any, Callable, Iterable, Iterator, NamedTuple

__all__ = ["Structure", "flatten", "leaves", "map", "structure", "unflatten"]


class Structure(NamedTuple):
    """A nest without its leaves."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        return repr(_build(self, iter(lambda: ..., None))).replace("Ellipsis", "*")

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The nest of this structure that has `leaves`."""
        return _build(self, iter(leaves))

    @property
    def num_leaves(self) -> int:
        return 1 if self.kind is None else sum(child.num_leaves for child in self.children)


LEAF = Structure()


def _take_apart(nest: Any, found: list[Any]) -> Structure:
    if nest is None:
        return Structure(NoneType)
    if isinstance(nest, (tuple, list)):
        return Structure(type(nest), (), tuple([_take_apart(child, found) for child in nest]))
    if isinstance(nest, dict):
        kind, keys = (OrderedDict, tuple(nest)) if isinstance(nest, OrderedDict) else (dict, tuple(sorted(nest)))
        return Structure(kind, keys, tuple([_take_apart(nest[key], found) for key in keys]))
    found.append(nest)
    return LEAF


def _build(form: Structure, rest: Iterator[Any]) -> Any:
    kind: Any = form.kind
    if kind is None:
        return next(rest)
    children = [_build(child, rest) for child in form.children]
    if kind in (dict, OrderedDict):
        return kind(zip(form.keys, children))
    return None if kind is NoneType else getattr(kind, "_make", kind)(children)


def flatten(nest: Any) -> tuple[list[Any], Structure]:
    """Its leaves, with those of a dict in the order of their keys, and its structure."""
    found: list[Any] = []
    return found, _take_apart(nest, found)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`."""
    return structure.unflatten(leaves)


def leaves(nest: Any) -> list[Any]:
    """The first result of `flatten`."""
    return flatten(nest)[0]


def structure(nest: Any) -> Structure:
    """The second result of `flatten`."""
    return flatten(nest)[1]


def leaves_as(form: Structure, nest: Any, what: str) -> list[Any]:
    """The leaves of a nest that must have the structure `form`."""
    found, own = flatten(nest)
    if own != form:
        raise TypeError(f"{what} must have the structure {form}, but has {own}")
    return found


def spread(prefix: Any, form: Structure, what: str) -> list[Any]:
    """For each leaf of `form`, the value at or above its place in `prefix`, where None is a value."""
    if not isinstance(prefix, (tuple, list, dict)):
        return [prefix] * form.num_leaves
    keys = set(prefix) if isinstance(prefix, dict) else set()
    if form.kind is None or keys != set(form.keys) or len(prefix) != len(form.children):
        raise TypeError(f"{what} is {prefix}, which does not fit {form}")
    parts = [prefix[key] for key in form.keys] if isinstance(prefix, dict) else prefix
    return [value for part, child in zip(parts, form.children) for value in spread(part, child, what)]


def map(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """The nest of what `function` makes of each leaf, and of those of `others` at the same place."""
    first, form = flatten(nest)
    columns = [leaves_as(form, other, "each nest") for other in others]
    return form.unflatten([function(*row) for row in zip(first, *columns)])
