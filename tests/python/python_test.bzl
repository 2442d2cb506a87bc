"""Tests of the Python package."""

def python_test(name, script, data = []):
    """Runs `script` with the Python that the package was built for."""
    native.sh_test(
        name = name,
        srcs = ["//tests/python:run.sh"],
        args = ["$(rootpath @python//:run)", "$(rootpath %s)" % script],
        data = data + [script, "//python:package", "@python//:run"],
        # A sanitizer's library must be in the program itself.
        tags = ["unsanitized"],
    )
