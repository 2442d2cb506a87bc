"""Models and graphs in files, and what the command makes of a function."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from typing import Any, Callable, Iterator, Mapping, Sequence, Union

from . import _core, _dtypes as dtypes, tree
from ._convert import ArrayLike, asarray
from ._core import Array
from ._jit import Compiled, jit
from ._variables import Variable

Path = Union[str, os.PathLike[str]]


class Model:
    """A model or a graph as a compiled function, which composes with `grad`, `vmap` and the others."""

    def __init__(self, model: _core.Model) -> None:
        self._dtypes = {name: dtypes.BY_CODE[code] for name, code in model.inputs}
        self.inputs: list[str] = list(self._dtypes)
        self.outputs: list[str] = model.outputs
        self.variables = {name: Variable(value, name=name) for name, value in dict(model.variables).items()}
        self._unwritten = {name: each for name, each in self.variables.items() if name not in model.written}
        handles = [(name, self.variables[name]._handle) for name, _ in model.variables]

        def apply(inputs: list[Array], values: dict[str, Array]) -> list[Array]:
            return model.apply(inputs + [values.get(name, handle) for name, handle in handles], bool(values))

        self._apply = jit(apply)

    def __repr__(self) -> str:
        return f"Model(inputs={self.inputs}, outputs={self.outputs}, variables={list(self.variables)})"

    @property
    def weights(self) -> dict[str, Array]:
        """The values of its variables of floats, by name, but for any that it writes."""
        return {name: each.read_value() for name, each in self._unwritten.items() if each.dtype.is_inexact}

    def __call__(self, /, *args: ArrayLike, weights: Mapping[str, ArrayLike] | None = None, **kwargs: ArrayLike) -> Any:
        """Its one output, or a dict of several, for its inputs in order or by name.

        `weights` stand in for the variables of those names, and so can be differentiated by.
        """
        given = {**dict(zip(self.inputs, args)), **kwargs}
        if set(given) != set(self.inputs) or len(args) + len(kwargs) != len(given):
            raise TypeError(f"the model takes the inputs {self.inputs}, once each")
        if unknown := set(weights or ()) - set(self._unwritten):
            raise KeyError(f"the model has no weight {min(unknown)!r}; it has {list(self._unwritten)}")
        values = {name: asarray(weights.get(name, each), each.dtype)
                  for name, each in self._unwritten.items()} if weights else {}
        results = self._apply([self._input(name, given[name]) for name in self.inputs], values)
        return results[0] if len(results) == 1 else dict(zip(self.outputs, results))

    def _input(self, name: str, value: ArrayLike) -> Array:
        array, dtype = asarray(value), self._dtypes[name]
        if dtypes.promote_with_number(dtype, array.dtype) != dtype:
            raise TypeError(f"the input {name!r} is {dtype}, but is given {array.dtype}")
        return asarray(array, dtype)


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def load(path: Path, signature: str = "", *, inputs: str | Sequence[str] | None = None,
         outputs: str | Sequence[str] | None = None, init: str | Sequence[str] = ()) -> Model:
    """Opens a SavedModel, a checkpoint or a GraphDef.

    By default the `outputs` are the signature's, or the tensors that nothing uses, and the `inputs` are the
    placeholders that those need. Either may name any tensors. `init` names nodes that give the variables their values.
    """
    return Model(_core.Model(os.fspath(path), signature, None if inputs is None else _names(inputs),
                             None if outputs is None else _names(outputs), _names(init)))


def save(fun: Callable[..., Any], path: Path, /, *args: Any, **kwargs: Any) -> None:
    """Writes `fun`, for arguments like those given, as a GraphDef that TensorFlow and the command run too.

    The leaves of the arguments are "input_0", "input_1" and so on, and those of the results "output_0" and so on.
    """
    compiled: Any = fun if isinstance(fun, Compiled) else jit(fun)
    compiled._save(os.fspath(path), *args, **kwargs)


@contextlib.contextmanager
def _saved(fun: Callable[..., Any], args: Sequence[Any]) -> Iterator[tuple[str, list[str], list[str]]]:
    """A temporary file of the function, and the names of its inputs and outputs."""
    outputs: list[str] = []

    def counted(*given: Any) -> Any:
        results = fun(*given)
        outputs[:] = [f"output_{i}" for i in range(len(tree.leaves(results)))]
        return results

    with tempfile.TemporaryDirectory() as folder:
        save(counted, graph := os.path.join(folder, "graph.pb"), *args)
        yield graph, [f"input_{i}" for i in range(len(tree.leaves(args)))], outputs


def compile(fun: Callable[..., Any], path: Path, /, *args: Any, name: str | None = None, cpu: str = "generic",
            threads: int = 1) -> None:
    """Writes PATH.o and PATH.h: `fun`, for arguments like those given, as a C function that needs no Python or LLVM."""
    with _saved(fun, args) as (graph, inputs, outputs):
        _core.command(["compile", graph, f"-o={os.fspath(path)}", f"--cpu={cpu}", f"--threads={threads}",
                       *([f"--name={name}"] if name else []), *(f"--input={each}" for each in inputs),
                       *(f"--fetch={each}" for each in outputs)])


def explain(fun: Callable[..., Any], /, *args: Any) -> dict[str, Any]:
    """What each loop stores for the gradient of `fun` by its first argument, and why, as `loopgrad explain --json`."""
    with _saved(fun, args) as (graph, inputs, outputs):
        sources = [f"--wrt={each}" for each in inputs[:len(tree.leaves(args[0]))]]
        return json.loads(_core.command(["explain", graph, f"--of={outputs[0]}", *sources, "--json"]))
