"""Times each contestant on a workload, and checks its results."""
import argparse
import json
import os
import re
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

from harness import data
from harness.process import BENCHMARKS, Failed, Finished, execute

FRAMEWORKS = {"tf": "TF_PYTHON", "tf_xla": "TF_PYTHON", "jax": "JAX_PYTHON", "torch": "TORCH_PYTHON"}
HAND_FLAGS = "-std=c++20 -O3 -march=native -fno-math-errno -DNDEBUG -pthread -w".split()

Row = dict[str, Any]  # One variant of one contestant on one workload, as --json writes it.


class Skipped(Exception):
    """A contestant is not installed, or has no model."""


class Workload:
    def __init__(self, folder: Path, scratch: Path, options: argparse.Namespace) -> None:
        self.folder, self.scratch, self.options = folder, scratch, options
        self.spec = data.load_module(folder / "workload.py")
        self.checkpoints = getattr(self.spec, "CHECKPOINTS", None)  # Set where memory is the figure.
        self.references = json.loads((folder / "reference.json").read_text())
        self.build_seconds = 0.0

    def variants(self, contestant: str) -> list[str]:
        if contestant in FRAMEWORKS:
            return self.spec.VARIANTS.get(contestant, ["plain"])
        return ["plain", "checkpointed"] if self.checkpoints else ["plain"]

    def execute(self, *command: object) -> Finished:
        return execute(list(command), self.options.timeout)

    def run_framework(self, peer: str, variant: str, inputs: Path, out: Path) -> Row:
        python = shutil.which(os.environ.get(FRAMEWORKS[peer], ""))
        if not python:
            raise Skipped(f"{FRAMEWORKS[peer]} names no interpreter")
        if not (self.folder / f"{peer.split('_')[0]}_model.py").exists():
            raise Skipped("not written for this workload")
        finished = self.execute(python, "-m", "harness.peer", peer, self.folder, variant, inputs, out,
                                self.options.seconds)
        return json.loads(finished.stdout.splitlines()[-1])

    def run_hand(self, variant: str, inputs: Path, out: Path) -> Row:
        compiler = shutil.which(os.environ.get("CXX", "g++"))
        eigen = Path(os.environ.get("EIGEN_INCLUDE", "/usr/include/eigen3"))
        source, binary = self.folder / "hand.cc", self.scratch / "hand"
        if not source.exists():
            raise Skipped("not written for this workload")
        if not compiler:
            raise Skipped("CXX names no compiler")
        if re.search(r"<Eigen/|harness/batch\.h", source.read_text()) and not (eigen / "Eigen").is_dir():
            raise Skipped("EIGEN_INCLUDE names no copy of Eigen")
        if not self.build_seconds:
            includes = ["-I", BENCHMARKS.parent, "-I", eigen]
            self.build_seconds = self.execute(compiler, *HAND_FLAGS, *includes, source, "-o", binary).seconds
        report = json.loads(self.execute(binary, variant, inputs, out, self.options.seconds).stdout)
        return {**report, "first_seconds": report["first_seconds"] + self.build_seconds}

    def run_loopgrad(self, variant: str, inputs: Path, out: Path) -> Row:
        binary, graph = self.options.loopgrad, self.scratch / f"{variant}.pb"
        flags = [word for name in self.spec.WRT for word in ("--wrt", name)]
        flags += ["--checkpoints", self.checkpoints] if variant == "checkpointed" else []
        grad = self.execute(binary, "grad", self.folder / "graph.pb", "--of", "value", *flags, "-o", graph)
        flags = [word for path in sorted(inputs.iterdir()) for word in ("--feed", f"{path.stem}={path}")]
        flags += [word for name in self.references["1"] for word in ("--fetch", name)]

        def bench(repeat: int, *more: object) -> tuple[Row, float]:
            text, wall, rss = self.execute(binary, "bench", graph, *flags, *more, "--repeat", repeat, "--json")
            report = json.loads(text)
            runs = report["run_seconds"]
            if len(runs) != repeat or min(runs) <= 0 or report["compile_seconds"] + sum(runs) > wall:
                raise Failed(f"bench --repeat {repeat} took {wall:.3f} s and cannot have measured {text.strip()[:200]}")
            return {**report, "peak_rss_bytes": max(report["peak_rss_bytes"], rss)}, wall

        # The first process gives the cold compile time, and how many calls fill the time that peers get.
        cold, cold_wall = bench(1)
        warm, wall = bench(max(3, min(1000, int(self.options.seconds / cold["run_seconds"][0]))), "--out", out)
        unreported = wall - cold_wall - sum(warm["run_seconds"])
        return {"first_seconds": grad.seconds + cold["compile_seconds"] + cold["run_seconds"][0],
                "grad_seconds": grad.seconds, "compile_seconds": cold["compile_seconds"],
                "run_seconds": warm["run_seconds"], "peak_rss_bytes": warm["peak_rss_bytes"],
                "note": f"{unreported:.1f} s of wall time not in run_seconds" * (unreported > max(0.5, wall / 2))}

    def measure(self, contestant: str, variant: str) -> Row:
        shorten = getattr(self.spec, "SHORTEN", {}).get(contestant, 1)
        inputs, out = self.scratch / f"inputs{shorten}", Path(tempfile.mkdtemp(dir=self.scratch))
        if not inputs.exists():
            data.write_inputs(self.spec, inputs, shorten)
        row: Row = {"contestant": contestant, "variant": variant, "shortened_by": shorten}
        try:
            if contestant in FRAMEWORKS:
                row.update(self.run_framework(contestant, variant, inputs, out))
            else:
                row.update((self.run_hand if contestant == "hand" else self.run_loopgrad)(variant, inputs, out))
            errors = data.errors(out, self.references[str(shorten)], self.spec.DTYPE)
        except Skipped as why:
            return {**row, "status": "skipped", "note": str(why)}
        except Failed as why:
            return {**row, "status": "FAILED", "note": str(why)}
        except (OSError, LookupError, SyntaxError, TypeError, ValueError) as why:
            return {**row, "status": "FAILED", "note": f"unreadable result: {type(why).__name__}: {why}"}
        error, worst = max((error, name) for name, error in errors.items())
        if error > self.spec.TOLERANCE:
            return {**row, "status": "WRONG", "note": f"{worst} is off by {error:.1e}, over {self.spec.TOLERANCE:g}"}
        median = statistics.median(row["run_seconds"])
        row["first_seconds"] += median * (shorten - 1)
        if shorten > 1:
            row["note"] = f"ran 1/{shorten} of the steps; times scaled up, RSS not"
        return {**row, "status": "ok", "error": error, "median_seconds": median * shorten}
