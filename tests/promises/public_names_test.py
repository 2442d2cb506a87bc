#!/usr/bin/env python3
"""Every name in the installed headers is used by a program in this folder, and docs/api.md lists it."""

import re
import tarfile
import unittest
from pathlib import Path

INTERNAL = re.compile(r"^namespace (internal\S*) \{$.*?^\}  // namespace \1$", re.MULTILINE | re.DOTALL)
PRIVATE = re.compile(r"^ private:$.*?^\};$", re.MULTILINE | re.DOTALL)
COMMENT = re.compile(r"//.*")
# These rely on clang-format: what is declared in the namespace starts a line, and members are indented.
TOP_LEVEL = re.compile(r"^(?:class|struct|enum class|enum|using|concept|inline constexpr \S+) (\w+)"
                       r"|^(?!inline|template)\w[^(=\n]* (\w+)\(", re.MULTILINE)
TYPE_BODY = re.compile(r"^(?:class|struct|enum) [^;\n]*\{(.*?)^\};$", re.MULTILINE | re.DOTALL)
METHOD = re.compile(r"^  (?!template|friend)\w[^(=\n]* (?!operator)(\w+)\(", re.MULTILINE)
FIELD = re.compile(r"^ +(?!return|using)\w[^(=\n]* (\w+)(?: = [^()\n]*(?:\(\))?)?;", re.MULTILINE)
ENUM = re.compile(r"^enum [^{]*\{([^}]*)\}", re.MULTILINE)


def public_declarations():
    with tarfile.open("packaging/prefix.tar") as prefix:
        files = {member.name.partition("include/")[2]: prefix.extractfile(member).read().decode()
                 for member in prefix if member.name.endswith(".h")}
    doors = files["loopgrad/loopgrad.h"] + files["loopgrad/core.h"]
    paths = re.findall(r'#include "(loopgrad/.*)"', doors) + ["loopgrad/eigen.h"]
    return COMMENT.sub("", PRIVATE.sub("};", INTERNAL.sub("", "".join(files[path] for path in paths))))


class PublicNames(unittest.TestCase):
    def setUp(self):
        text = public_declarations()
        self.names = {kind or function for kind, function in TOP_LEVEL.findall(text)}
        bodies = "".join(TYPE_BODY.findall(text))
        enumerators = re.findall(r"\bk\w+", "".join(ENUM.findall(text)))
        self.members = {*METHOD.findall(bodies), *FIELD.findall(bodies), *enumerators}

    def test_are_found(self):
        self.assertLessEqual({"Tensor", "While", "kOpen", "Feeds", "PopBack", "ToEigen"}, self.names)
        self.assertLessEqual({"Cancel", "memory_limit", "in_loop", "kNewAxis", "kSmallest"}, self.members)

    def test_are_used(self):
        programs = "".join(path.read_text() for path in Path("tests/promises").glob("release_*_test.cc"))
        self.assertEqual((self.names | self.members) - set(re.findall(r"\w+", COMMENT.sub("", programs))), set())

    def test_are_documented(self):
        self.assertEqual(self.names - set(re.findall(r"`(\w+)`", Path("docs/api.md").read_text())), set())


if __name__ == "__main__":
    unittest.main()
