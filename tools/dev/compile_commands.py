"""Writes compile_commands.json from the output of `bazel aquery` on stdin.

usage: compile_commands.py OUTPUT_BASE
"""

import json
import os
import sys

# Clang rejects the first, and the others concern only the build.
DROPPED_FLAGS = ("-fno-canonical-system-headers", "-frandom-seed=", "-MD", "-Werror")
DROPPED_FLAGS_WITH_VALUE = ("-MF", "-o")


def arguments_for_tools(arguments: list[str], output_base: str) -> list[str]:
    """Adapts a command that runs in Bazel's execution root to run in the workspace."""
    kept = []
    words = iter(arguments)
    for word in words:
        if word in DROPPED_FLAGS_WITH_VALUE:
            next(words)
        elif word.startswith("external/"):
            kept.append(os.path.join(output_base, word))
        elif not word.startswith(DROPPED_FLAGS):
            kept.append(word)
    return kept


def main(output_base: str) -> None:
    entries: dict[str, dict[str, object]] = {}
    for action in json.load(sys.stdin).get("actions", []):
        arguments = arguments_for_tools(action["arguments"], output_base)
        source = arguments[arguments.index("-c") + 1]
        entries.setdefault(source, {"directory": os.getcwd(), "file": source, "arguments": arguments})
    with open("compile_commands.json", "w", encoding="utf-8") as out:
        json.dump([entries[source] for source in sorted(entries)], out, indent=1)


if __name__ == "__main__":
    main(sys.argv[1])
