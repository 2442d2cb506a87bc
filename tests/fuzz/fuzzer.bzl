"""A libFuzzer target that is also an ordinary test."""

load("//loopgrad:build_defs.bzl", "lg_binary", "lg_library", "lg_test")

def fuzzer(name, deps, seeds = [], mutator = []):
    """Declares <name>, for `./dev fuzz`, and <name>_test, which gives it each seed once.

    Args:
      name: Of the target, of its source file without ".cc", and of the folder of its own seeds under seeds/.
      deps: Of the source file.
      seeds: Further files to start from.
      mutator: A library to use in place of libFuzzer's changes to bytes.
    """
    native.filegroup(name = name + "_seeds", srcs = native.glob(["seeds/%s/*" % name], allow_empty = True) + seeds)
    lg_library(name = name + "_target", srcs = [name + ".cc"], deps = deps + [":target"], alwayslink = True)
    lg_binary(
        name = name,
        data = [name + "_seeds"],
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name + "_target"] + mutator,
    )
    lg_test(
        name = name + "_test",
        data = [name + "_seeds"],
        deps = [name + "_target", ":replay"],
    )
