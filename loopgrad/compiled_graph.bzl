"""A GraphDef as a C library, compiled ahead of time."""

def loopgrad_compiled_graph(name, graph, inputs, fetches, cpu = "generic", threads = 1, **kwargs):
    """A cc_library with the header <name>.h, which declares the function <name>.

    Args:
      name: Of the target, the header and the function.
      graph: The label of a GraphDef.
      inputs: Each is NAME or NAME=SIZES, as for `loopgrad compile --input`.
      fetches: The tensors to compute.
      cpu: LLVM's name of the oldest CPU that must run the code.
      threads: The most that one call uses.
      **kwargs: For the cc_library.
    """
    command = str(Label("//tools:loopgrad"))
    flags = ["--input=" + each for each in inputs] + ["--fetch=" + each for each in fetches]
    flags += ["--cpu=" + cpu, "--threads=%d" % threads, "--name=" + name]
    words = ["'%s'" % flag.replace("'", "'\\''").replace("$", "$$") for flag in flags]
    native.genrule(
        name = name + "_code",
        # As one of the tools, the command would be built a second time, for the host.
        srcs = [graph, command],
        outs = [name + ".h", name + ".pic.o"],
        cmd = "$(location {command}) compile $(location {graph}) {words} -o {out} && mv {out}.o {out}.pic.o".format(
            command = command,
            graph = graph,
            words = " ".join(words),
            out = "$(RULEDIR)/" + name,
        ),
    )
    native.cc_library(
        name = name,
        srcs = [name + ".pic.o"],
        hdrs = [name + ".h"],
        linkstatic = True,
        deps = [str(Label("//loopgrad:runtime"))],
        **kwargs
    )
