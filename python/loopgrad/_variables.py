"""Variables and tapes, in TensorFlow's manner."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from . import _core, _dtypes as dtypes, tree
from ._convert import ArrayLike, asarray, is_number
from ._core import Array
from ._shapes import ones_like

# So that a tape lists the very objects that the user holds.
_BY_ID: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()

if TYPE_CHECKING:
    from ._core import Operators
else:
    Operators = object


class Variable(Operators):
    """An array that can be assigned, also inside `jit`. Where an array is wanted, it is read.

    Make it outside traced code. A compiled function that is to write it must reach it by its closure.
    """

    def __init__(self, initial_value: ArrayLike, trainable: bool = True, name: str = "variable") -> None:
        self._adopt(_core.variable(name, asarray(initial_value), trainable))

    def _adopt(self, handle: Array) -> None:
        self._handle = handle
        code, sizes = _core.variable_type(handle)
        self.dtype, self.shape, self.ndim = dtypes.BY_CODE[code], tuple(sizes), len(sizes)
        _BY_ID[_core.variable_id(handle)] = self

    @staticmethod
    def _of(handle: Array) -> Variable:
        if (known := _BY_ID.get(_core.variable_id(handle))) is not None:
            return known
        made = Variable.__new__(Variable)
        made._adopt(handle)
        return made

    def __repr__(self) -> str:
        return f"Variable({self.read_value()!r})"

    def __hash__(self) -> int:
        return id(self)

    def __iadd__(self, other: Any) -> Any:
        raise TypeError("`+=` and `-=` would not change a variable; call assign_add or assign_sub")

    __isub__ = __iadd__

    def _read(self) -> Array:
        return _core.read(self._handle)

    def read_value(self) -> Array:
        """What it holds now."""
        return self._read()

    def assign(self, value: ArrayLike) -> None:
        """Gives it another value of its shape."""
        _core.assign(self._handle, asarray(value, self.dtype))

    def assign_add(self, value: ArrayLike) -> None:
        """Adds to it."""
        _core.assign_add(self._handle, asarray(value, self.dtype))

    def assign_sub(self, value: ArrayLike) -> None:
        """Takes away from it."""
        _core.assign_sub(self._handle, asarray(value, self.dtype))


def _source(x: Any) -> Array:
    if isinstance(x, Variable):
        return x._handle
    if not isinstance(x, Array):
        raise TypeError(f"a tape follows loopgrad's arrays and variables, but not {type(x).__name__}; use lg.asarray")
    return x


class GradientTape:
    """Records the ops of a `with` block that use trainable variables or watched arrays.

    It answers once, unless it is `persistent`.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._tape = _core.Tape(persistent, watch_accessed_variables)

    def __enter__(self) -> GradientTape:
        self._tape.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.stop()

    def watch(self, nest: Any) -> None:
        """Records the uses of these arrays and variables from now on."""
        for leaf in tree.leaves(nest):
            self._tape.watch(_source(leaf))

    def watched_variables(self) -> list[Variable]:
        """In the order of their first reads."""
        return [Variable._of(handle) for handle in self._tape.watched_variables()]

    def gradient(self, target: Any, sources: Any, output_gradients: Any = None) -> Any:
        """The gradient of the sum of `target` by each of `sources`, in their nest. None where no path was recorded."""
        ys, form = tree.flatten(target)
        ys = [asarray(y) for y in ys]
        given = tree.spread(output_gradients, form, "output_gradients")
        seeds = [ones_like(y) if seed is None else asarray(seed, y.dtype if is_number(seed) else None)
                 for seed, y in zip(given, ys)]
        xs, source_form = tree.flatten(sources)
        return source_form.unflatten(self._tape.gradients(ys, [_source(x) for x in xs], seeds))
