"""The hand-written peers of a folder of workloads."""

load("//loopgrad:build_defs.bzl", "lg_binary")

def hand_peers(deps = []):
    """Declares a binary for each workload's hand.cc, which gives clang-tidy and editors its flags.

    `compare` builds its own binaries, for the host's CPU, so `//...` need not.
    """
    for source in native.glob(["*/hand.cc"]):
        lg_binary(
            name = source.replace("/hand.cc", "_hand"),
            srcs = [source],
            copts = ["-Wno-psabi"],
            linkopts = ["-pthread"],
            tags = ["manual"],
            deps = ["//benchmarks/harness"] + deps,
        )
