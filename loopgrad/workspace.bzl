"""What a WORKSPACE that depends on loopgrad calls."""

load("//third_party:stand_ins.bzl", "bazel_stand_ins")
load("//third_party:system.bzl", "system_libraries")

def loopgrad_dependencies(offline = False):
    """Finds the system's Abseil, Protocol Buffers, Eigen and LLVM, and declares them as the repository @system.

    Args:
      offline: Also declares local stand-ins for the rules that Bazel itself would download. They suffice for C++.
    """
    if offline:
        bazel_stand_ins()
    system_libraries(name = "system")
