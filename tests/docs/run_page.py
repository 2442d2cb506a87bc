#!/usr/bin/env python3
"""Runs the commands of Markdown pages, and compares what they print with the page.

usage: run_page.py PAGE...

Each page starts in a new folder, with the graphs and the model that the pages speak of. Its blocks run in order:

  console  Each line that starts with "$ " is a command. The lines below it are all that it prints.
  python   Statements, which need TensorFlow. They run only if TF_PYTHON names a Python that has it.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"^```(console|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
GRAPHS = ["tests/docs/root.pb", "tests/docs/power.pb", "tests/fuzz/seeds/loader/cube.pbtxt", "examples/nile.pb"]
MODEL = "tests/models/keras"


def rounded(text):
    """The last digits of a result depend on the processor."""
    digits = 4 if "f32[" in text else 9
    return re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.{digits}g}", text)


def run_page(page, folder):
    environment = {**os.environ, "PATH": f"{Path('tools').absolute()}:{os.environ['PATH']}"}
    python, statements, commands, faults = os.environ.get("TF_PYTHON"), "", 0, []
    for kind, text in BLOCK.findall(page.read_text()):
        if kind == "python" and python:
            # AutoGraph reads a function's source, so that must be in a file.
            statements += text
            (folder / "page.py").write_text(statements)
            subprocess.run([python, "page.py"], cwd=folder, check=True)
        for command, shown in COMMAND.findall(text) if kind == "console" else []:
            printed = subprocess.check_output(["bash", "-o", "pipefail", "-c", command], cwd=folder, env=environment,
                                              encoding="utf-8")
            if rounded(printed) != rounded(shown):
                faults.append(f"{page} should show:\n$ {command}\n{printed}")
            commands += 1
    return faults if commands else [f"{page} has no command to run"]


if __name__ == "__main__":
    all_faults = []
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            for graph in GRAPHS:
                shutil.copyfile(graph, Path(scratch, Path(graph).name))
            shutil.copytree(MODEL, Path(scratch, "model"))
            all_faults += run_page(Path(argument), Path(scratch))
    sys.exit("\n".join(all_faults) or None)
