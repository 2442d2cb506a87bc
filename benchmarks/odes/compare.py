#!/usr/bin/env python3
"""Times the value and the gradient of ODE solves at equal error: loopgrad against CVODES and Diffrax.

usage: compare.py  LOOPGRAD_SWEEP

CVODES needs SUNDIALS' headers and libraries. Diffrax joins if DIFFRAX_PYTHON names a Python that has it.
"""

import math
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ERRORS = (1e-4, 1e-6, 1e-8)


@dataclass
class Run:
    problem: str
    variant: str
    tolerance: float
    seconds: float
    results: list[float]

    def error(self, reference: "Run") -> float:
        """The largest relative one, in the loss or in a component of its gradient."""
        if len(self.results) != len(reference.results) or not all(map(math.isfinite, self.results)):
            return math.inf
        return max(abs(ours / right - 1) for ours, right in zip(self.results, reference.results))


def runs_of(*command: str | Path) -> list[Run]:
    printed = subprocess.check_output(command, text=True)
    rows = [line.split() for line in printed.splitlines()]
    return [Run(row[0], row[1], float(row[2]), float(row[3]), [float(word) for word in row[4:]]) for row in rows]


def cvodes_runs() -> list[Run]:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "cvodes")
        subprocess.check_call([os.environ.get("CXX", "c++"), "-std=c++20", "-O3", "-march=native", "-I",
                               HERE.parent.parent, HERE / "cvodes_sweep.cc", "-lsundials_cvodes", "-o", program])
        return runs_of(program)


def fastest_within(error: float, reference: Run, runs: list[Run]) -> Run | None:
    close = [run for run in runs if run.problem == reference.problem and run.error(reference) <= error]
    return min(close, key=lambda run: run.seconds) if close else None


def main(loopgrad_sweep: str) -> None:
    os.environ["EQX_ON_ERROR"] = "nan"  # Or Diffrax raises at a tolerance that is too loose.
    runs = {"loopgrad": runs_of(loopgrad_sweep), "CVODES": cvodes_runs()}
    if "DIFFRAX_PYTHON" in os.environ:
        runs["Diffrax"] = runs_of(os.environ["DIFFRAX_PYTHON"], HERE / "diffrax_sweep.py")
    for problem in dict.fromkeys(run.problem for run in runs["loopgrad"]):
        controlled = [run for run in runs["CVODES"] if run.problem == problem and "controlled" in run.variant]
        reference = min(controlled, key=lambda run: run.tolerance)
        for error in ERRORS:
            best = {name: fastest_within(error, reference, its) for name, its in runs.items()}
            print(f"{problem}, within {error:g}")
            ours = best["loopgrad"]
            for name, run in best.items():
                if run is None:
                    print(f"  {name:9} never that close")
                    continue
                ratio = run.seconds / ours.seconds if ours else math.nan
                print(f"  {name:9} {1e6 * run.seconds:9.1f} us {ratio:7.1f}x  {run.variant} at {run.tolerance:.1g}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
