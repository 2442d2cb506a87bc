"""Runs clang-tidy on every core, and skips the files that have passed before and not changed since.

usage: tidy.py FILE...
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG_TIDY = "clang-tidy-19"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loopgrad" / "tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
WARNING_COUNT = re.compile(r"^\d+ warnings? generated\.\n", re.MULTILINE)


@functools.cache
def direct_includes(path: Path) -> list[Path]:
    """The project's own headers, written or generated, that a file includes."""
    names = (os.fsdecode(name) for name in INCLUDE.findall(path.read_bytes()))
    candidates = (root / name for name in names for root in (Path(), Path("bazel-bin"), path.parent))
    return [Path(os.path.normpath(candidate)) for candidate in candidates if candidate.is_file()]


def inputs_of(source: Path) -> list[Path]:
    """Every file of the project that clang-tidy's verdict on a source depends on."""
    found, pending = {source}, [source]
    while pending:
        new = set(direct_includes(pending.pop())) - found
        found |= new
        pending += new
    configurations = (folder / ".clang-tidy" for folder in source.parents)
    return sorted(found) + [path for path in configurations if path.is_file()]


def stamp_of(source: Path, version: bytes, arguments: list[str]) -> Path:
    """The file whose existence says that the source has passed as it is now."""
    # Absolute paths lead into one checkout's output base, and would keep checkouts from sharing results.
    digest = hashlib.sha256(version + repr([word for word in arguments if not os.path.isabs(word)]).encode())
    for path in inputs_of(source):
        digest.update(os.fsencode(path) + hashlib.sha256(path.read_bytes()).digest())
    return CACHE / digest.hexdigest()


def passes(source: Path, stamp: Path) -> bool:
    result = subprocess.run([CLANG_TIDY, "--quiet", "-p", ".", str(source)], stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, encoding="utf-8", errors="replace", check=False)
    if result.returncode != 0:
        print(f"{source}:\n{WARNING_COUNT.sub('', result.stdout)}", end="", flush=True)
        return False
    stamp.touch()
    return True


def main(sources: list[Path]) -> int:
    version = subprocess.check_output([CLANG_TIDY, "--version"])
    commands = {entry["file"]: entry["arguments"] for entry in json.loads(Path("compile_commands.json").read_bytes())}
    stamps = {source: stamp_of(source, version, commands.get(str(source), [])) for source in sources}
    changed = {source: stamp for source, stamp in stamps.items() if not stamp.exists()}
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, changed.keys(), changed.values())).count(False)
    print(f"clang-tidy: {len(changed)} checked, {len(stamps) - len(changed)} unchanged, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
