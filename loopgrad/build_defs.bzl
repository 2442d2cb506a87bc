"""C++ rules with the project's language standard and warnings."""

_COPTS = [
    "-std=c++20",
    "-fno-math-errno",
    "-fno-semantic-interposition",
    "-Wall",
    "-Wextra",
    "-Werror",
    # Designated initializers leave fields out on purpose.
    "-Wno-missing-field-initializers",
    # g++ 12 reports these falsely in inlined code of the standard library.
    "-Wno-array-bounds",
    "-Wno-free-nonheap-object",
    "-Wno-maybe-uninitialized",
    "-Wno-restrict",
    "-Wno-stringop-overflow",
    "-Wno-stringop-overread",
    # Clang lacks some of those.
    "-Wno-unknown-warning-option",
]

# A test's own code takes longer to optimise than to run. Fortification needs the optimiser.
_TEST_COPTS = ["-O0", "-U_FORTIFY_SOURCE"]

def _copts():
    # Another compiler's new warning must not break the build of a workspace that depends on this one.
    return _COPTS if native.repository_name() == "@" else [flag for flag in _COPTS if flag != "-Werror"]

def lg_library(name, copts = [], **kwargs):
    """A static cc_library."""
    native.cc_library(name = name, copts = _copts() + copts, linkstatic = True, **kwargs)

def lg_room(name, copts = [], **kwargs):
    """A part of the library. Its headers are included as they are installed, under loopgrad/."""
    is_front_door = native.package_name() == "loopgrad"
    lg_library(
        name = name,
        # By this prefix, errors tell the library's lines from the user's.
        copts = ["-fmacro-prefix-map==<loopgrad>/"] + copts,
        include_prefix = None if is_front_door else "loopgrad",
        strip_include_prefix = None if is_front_door else "/",
        **kwargs
    )

def lg_binary(name, copts = [], **kwargs):
    """A cc_binary."""
    native.cc_binary(name = name, copts = _copts() + copts, **kwargs)

def lg_test(name, copts = [], deps = [], **kwargs):
    """A cc_test with GoogleTest, GoogleMock and their main()."""
    native.cc_test(
        name = name,
        copts = _copts() + _TEST_COPTS + copts,
        linkstatic = True,
        deps = deps + ["@system//:gtest_main"],
        **kwargs
    )

def rooms(names):
    """Declares a package group from_<name> for each room: itself, the rooms after it, and the library's users."""
    users = ["benchmarks", "loopgrad", "python", "replicas", "tests", "tools"]
    for i, name in enumerate(names + ["loopgrad"]):
        native.package_group(name = "from_" + name, packages = ["//%s/..." % each for each in names[i:] + users])
