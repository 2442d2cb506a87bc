"""Runs a contestant's process, and measures it from outside."""
import os
import pathlib
import resource
import signal
import subprocess
import tempfile
import threading
import time
from typing import NamedTuple

BENCHMARKS = pathlib.Path(__file__).resolve().parent.parent


class Failed(Exception):
    """A contestant gave no result."""


class Finished(NamedTuple):
    stdout: str
    seconds: float
    peak_rss_bytes: int  # 0 where it cannot be told.


def execute(command: list[object], timeout: float) -> Finished:
    """Runs one process to its end, and raises Failed unless it succeeds in time."""
    # A child starts with its parent's peak RSS on the books; the shell in between keeps ours off the contestant's.
    shell = ["sh", "-c", '"$@"; exit $?', "sh", *map(str, command)]
    env = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": "1", **os.environ}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BENCHMARKS), env.get("PYTHONPATH")]))
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        start = time.perf_counter()
        child = subprocess.Popen(shell, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env,
                                 preexec_fn=os.setpgrp)
        timer = threading.Timer(timeout, os.killpg, [child.pid, signal.SIGKILL])
        timer.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        except KeyboardInterrupt:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        finally:
            timer.cancel()
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if child.returncode and wall >= timeout:
            raise Failed(f"no result in {timeout:g} s")
        if child.returncode:
            lines = err.read().decode(errors="replace").strip().splitlines() or [""]
            raise Failed(f"status {child.returncode}: {lines[-1][:300]}")
        ours = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = 1024 * usage.ru_maxrss if usage.ru_maxrss > ours else 0
        return Finished(out.read().decode(errors="replace"), wall, peak)
