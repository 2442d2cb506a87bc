"""Fails if two files define a type of one name. The linker would mix up their members, in unoptimised builds alone.

usage: duplicate_types.py FILE...
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# In formatted code, namespaces and the types directly in them start in the first column.
OPENS_NAMESPACE = re.compile(r"namespace ?([\w:]*) ?\{")
DEFINES_TYPE = re.compile(r"(?:class|struct|enum class) (?:alignas\(\w+\) )?(\w+)(?: final)?(?: :[^;]*)? \{")


def types_in(path: Path) -> Iterator[str]:
    """The full names of those that a file defines in a namespace that has a name."""
    namespaces: list[str] = []
    for line in path.read_text().splitlines():
        if opened := OPENS_NAMESPACE.match(line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            del namespaces[-1:]
        elif (defined := DEFINES_TYPE.match(line)) and namespaces and all(namespaces):
            yield "::".join([*namespaces, defined[1]])


def main() -> int:
    files = defaultdict(set)
    for path in sys.argv[1:]:
        for name in types_in(Path(path)):
            files[name].add(path)
    duplicates = {name: paths for name, paths in files.items() if len(paths) > 1}
    for name, paths in duplicates.items():
        print(f"{name} is defined in {' and '.join(sorted(paths))}", file=sys.stderr)
    return 1 if duplicates else 0


if __name__ == "__main__":
    sys.exit(main())
