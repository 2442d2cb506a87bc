"""Runs clang-tidy on every core, and skips the files that have passed before and not changed since.

Nearly all of its time goes into the libraries' headers, so files are checked several at a time, joined into one.

usage: tidy.py FILE...
"""

import bisect
import functools
import hashlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

CLANG_TIDY = "clang-tidy-19"
CONFIGURATION = Path(".clang-tidy")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loopgrad" / "tidy"
LARGEST_BATCH = 24
INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
# In formatted code, a declaration outside any class or function starts in the first column.
DECLARED_NAME = re.compile(rb"^(?!namespace|template|[A-Z_]+\()[\w:][^(=;{\n]*?(\w+)(?:\(|;| =| \{| : )", re.MULTILINE)
FINDING = re.compile(r"^(\S+):(\d+):\d+: (?:error|warning):", re.MULTILINE)
WARNING_COUNT = re.compile(r"^\d+ warnings? generated\.\n", re.MULTILINE)


@dataclass
class Batch:
    """Sources of one room or folder of tests, which declare no name twice, and differ only in their include folders."""

    room: str
    flags: list[str]
    includes: dict[str, None] = field(default_factory=dict)
    sources: list[Path] = field(default_factory=list)
    names: set[bytes] = field(default_factory=set)

    @property
    def command(self) -> list[str]:
        return [*self.flags, *self.includes]


@functools.cache
def direct_includes(path: Path) -> list[Path]:
    """The project's own headers, written or generated, that a file includes."""
    names = [os.fsdecode(name) for name in INCLUDE.findall(path.read_bytes())]
    # The rooms' headers are included under a prefix that their paths lack.
    names += [name.removeprefix("loopgrad/") for name in names]
    candidates = (root / name for name in names for root in (Path(), Path("bazel-bin"), path.parent))
    return [Path(os.path.normpath(candidate)) for candidate in candidates if candidate.is_file()]


def inputs_of(source: Path) -> list[Path]:
    """Every file of the project that clang-tidy's verdict on a source depends on."""
    found, pending = {source}, [source]
    while pending:
        new = set(direct_includes(pending.pop())) - found
        found |= new
        pending += new
    return sorted(found) + [CONFIGURATION]


def stamp_of(source: Path, version: bytes, command: list[str]) -> Path:
    """The file whose existence says that the source has passed as it is now."""
    # Absolute paths lead into one checkout's output base, and would keep checkouts from sharing results.
    digest = hashlib.sha256(version + repr([word for word in command if not os.path.isabs(word)]).encode())
    for path in inputs_of(source):
        digest.update(os.fsencode(path) + hashlib.sha256(path.read_bytes()).digest())
    return CACHE / digest.hexdigest()


def flags_and_includes(command: list[str]) -> tuple[list[str], list[str]]:
    flags, includes = [], []
    words = iter(command)
    for word in words:
        if word in ("-iquote", "-isystem"):
            includes.append(word + next(words))
        elif word.startswith("-I"):
            includes.append(word)
        else:
            flags.append(word)
    return flags, includes


def batches_of(sources: list[Path], commands: dict[Path, list[str]]) -> list[Batch]:
    batches: list[Batch] = []
    for source in sources:
        flags, includes = flags_and_includes(commands.get(source, []))
        room = str(source.parent) if source.parts[0] == "tests" else source.parts[0]
        names = set(DECLARED_NAME.findall(source.read_bytes()))
        alike = (each for each in batches if flags and (each.room, each.flags) == (room, flags))
        batch = next((each for each in alike if len(each.sources) < LARGEST_BATCH and not each.names & names), None)
        if batch is None:
            batches.append(batch := Batch(room, flags))
        batch.includes |= dict.fromkeys(includes)
        batch.sources.append(source)
        batch.names |= names
    return batches


def run_clang_tidy(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run([CLANG_TIDY, "--quiet", f"--config-file={CONFIGURATION}", *arguments], stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, encoding="utf-8", errors="replace", check=False)


def passes_alone(source: Path) -> bool:
    result = run_clang_tidy(["-p", ".", str(source)])
    if result.returncode != 0:
        print(f"{source}:\n{WARNING_COUNT.sub('', result.stdout)}", end="", flush=True)
    return result.returncode == 0


def suspects_among(sources: list[Path], command: list[str]) -> list[Path] | None:
    """Those that have findings when all are joined. None if the findings do not tell."""
    texts = [source.read_bytes() for source in sources]
    with tempfile.NamedTemporaryFile(suffix=sources[0].suffix) as joined:
        joined.write(b"".join(texts))
        joined.flush()
        result = run_clang_tidy(["--checks=-readability-duplicate-include", joined.name, "--", *command[1:]])
    if result.returncode == 0:
        return []
    places = FINDING.findall(result.stdout)
    if "clang-diagnostic-error" in result.stdout or {path for path, _ in places} != {joined.name}:
        return None
    last_lines = list(itertools.accumulate(text.count(b"\n") for text in texts))
    return sorted({sources[bisect.bisect_left(last_lines, int(line))] for _, line in places})


def failing(sources: list[Path], command: list[str]) -> list[Path]:
    """The sources with findings. Joining may be what caused one, so only a file that is checked alone can fail."""
    suspects = sources if len(sources) == 1 else suspects_among(sources, command)
    if suspects is not None:
        return [source for source in suspects if not passes_alone(source)]
    half = len(sources) // 2
    return failing(sources[:half], command) + failing(sources[half:], command)


def main(sources: list[Path]) -> int:
    version = subprocess.check_output([CLANG_TIDY, "--version"])
    commands = {Path(entry["file"]): [word for word in entry["arguments"] if word != entry["file"]]
                for entry in json.loads(Path("compile_commands.json").read_bytes())}
    stamps = {source: stamp_of(source, version, commands.get(source, [])) for source in sources}
    changed = [source for source in sources if not stamps[source].exists()]
    CACHE.mkdir(parents=True, exist_ok=True)

    def count_failures(batch: Batch) -> int:
        failed = failing(batch.sources, batch.command)
        for source in set(batch.sources).difference(failed):
            stamps[source].touch()
        return len(failed)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = sum(pool.map(count_failures, batches_of(changed, commands)))
    print(f"clang-tidy: {len(changed)} checked, {len(sources) - len(changed)} unchanged, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
