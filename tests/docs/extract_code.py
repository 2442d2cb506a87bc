"""Prints a GoogleTest program that runs the C++ of a Markdown page, and compares what it prints with the page.

usage: extract_code.py PAGE

The words after a block's opening fence say what it is:

  cpp               Statements. They run in order, and may use or shadow the names of earlier blocks.
  cpp declarations  Includes and functions, for file scope. An `int main()` that returns nothing runs at that place.
  text output       What has been printed since the last such block.
"""

import re
import sys

BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

PROGRAM = """\
#include <gtest/gtest.h>

#include <filesystem>

{declarations}
TEST(Page, PrintsWhatItSays) {{
  std::filesystem::current_path(testing::TempDir());
  testing::internal::CaptureStdout();
{statements}
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "") << "the page does not show this output";
}}
"""

CHECK_OUTPUT = """\
EXPECT_EQ(testing::internal::GetCapturedStdout(), R"output({text})output"); testing::internal::CaptureStdout();
"""


def program(path: str, page: str) -> str:
    declarations, statements, scopes = "", "", 0
    for block in BLOCK.finditer(page):
        kind, text = block.groups()
        line = page.count("\n", 0, block.start(2)) + 1
        position = f'#line {line} "{path}"\n'
        if kind == "cpp":
            statements += "{\n" + position + text
            scopes += 1
        elif kind == "cpp declarations":
            text, mains = re.subn(r"^int main\(\)", "void PageMain()", text, flags=re.MULTILINE)
            declarations += position + text
            statements += "PageMain();\n" * mains
        elif kind == "text output":
            statements += position + CHECK_OUTPUT.format(text=text)
        elif kind.startswith("cpp"):
            sys.exit(f"{path}:{line - 1}: unknown kind of block: {kind}")
    if not statements:
        sys.exit(f"{path} has no code to run")
    return PROGRAM.format(declarations=declarations, statements=statements + "}" * scopes)


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        print(program(sys.argv[1], file.read()), end="")
