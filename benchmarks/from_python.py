"""Times the Python package: a compiled scalar function against JAX's, and JAX's models against their files.

usage: from_python.py LOOPGRAD_COMMAND

Run it with a Python that has the package, and JAX if that is to be timed too.
"""

import importlib.util
import json
import math
import re
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

import loopgrad as lg
from harness import data

HERE = Path(__file__).parent
TURNS = 15

# JAX needs help to differentiate a while loop. Here the plain forms do.
PLAIN_LOOPS = SimpleNamespace(
    while_loop=lambda style, go, body, state, bound: lg.while_loop(go, body, state),
    total=lambda style, solve, shared, problems, block: lg.sum(lg.vmap(solve, (None, 0))(shared, problems)))


def least_seconds(call: Callable[[], Any], number: int) -> float:
    return min(timeit.repeat(call, number=number, repeat=TURNS)) / number


def time_scalar_call(package: Any) -> None:
    compiled = package.jit(lambda x: x * x + 1)
    for kind, x in ("a float", 2.0), ("an array", compiled(2.0)):
        print(f"{package.__name__}: a call on {kind} takes {1e6 * least_seconds(lambda: compiled(x), 10_000):.2f} us")


def model_of(folder: Path) -> Callable[..., Any]:
    """The workload's JAX model, with nothing changed but what it imports."""
    names: dict[str, Any] = {"jax": lg, "jnp": lg, "Array": lg.Array, "jax_loops": PLAIN_LOOPS}
    exec(re.sub(r"^(import jax|from (jax|harness) ).*", "", (folder / "jax_model.py").read_text(), flags=re.M), names)
    return names["value"]


def time_workload(folder: Path, command: str, scratch: Path) -> None:
    workload, value = data.load_module(folder / "workload.py"), model_of(folder)
    inputs = {name: lg.reshape(tensor.values, tensor.shape)
              for name, tensor in workload.inputs(data.Maker(workload.DTYPE)).items()}
    varied = {name: inputs.pop(name) for name in workload.WRT}
    compiled = lg.jit(lg.value_and_grad(lambda varied, others: value(set(), **varied, **others)))

    graph = scratch / "gradient.pb"
    subprocess.check_call([command, "grad", folder / "graph.pb", "--of=value", *(f"--wrt={name}" for name in varied),
                           "-o", graph])
    flags = [f"--feed={name}={scratch / name}.npy" for name in data.write_inputs(workload, scratch)]
    flags += ["--fetch=value", *(f"--fetch=grad_{name}" for name in varied)]
    from_file = float(subprocess.check_output([command, "run", graph, *flags], text=True).split()[3])
    if not math.isclose(compiled(varied, inputs)[0], from_file, rel_tol=workload.TOLERANCE):
        sys.exit(f"{folder.name} gives another value from Python")
    ours, theirs = math.inf, math.inf
    for _ in range(5):
        ours = min(ours, least_seconds(lambda: compiled(varied, inputs), 1))
        report = subprocess.check_output([command, "bench", graph, *flags, f"--repeat={TURNS}", "--json"])
        theirs = min(theirs, *json.loads(report)["run_seconds"])
    print(f"{folder.name}: {1e3 * ours:.3f} ms from Python, {1e3 * theirs:.3f} ms from its file: {ours / theirs:.2f}")


def main(command: str) -> None:
    time_scalar_call(lg)
    if importlib.util.find_spec("jax"):
        time_scalar_call(importlib.import_module("jax"))
    for folder in HERE / "workloads" / "ode", HERE / "batched" / "ensemble":
        with tempfile.TemporaryDirectory() as scratch:
            time_workload(folder, command, Path(scratch))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
