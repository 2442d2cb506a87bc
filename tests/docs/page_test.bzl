"""Tests that the C++ on a Markdown page compiles, runs and prints what the page says."""

load("//loopgrad:build_defs.bzl", "lg_test")

def page_test(name, page, deps = []):
    """A test of the code blocks of `page`. extract_code.py says how they are put together."""
    native.genrule(
        name = name + "_code",
        testonly = True,
        srcs = [page],
        outs = [name + ".cc"],
        cmd = "python3 $(location //tests/docs:extract_code.py) $< > $@",
        tools = ["//tests/docs:extract_code.py"],
    )
    lg_test(name = name, size = "small", srcs = [name + ".cc"], deps = ["//loopgrad"] + deps)
