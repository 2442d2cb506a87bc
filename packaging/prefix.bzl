"""The command, the headers and the libraries, laid out as they are installed."""

def _objects(targets):
    info = cc_common.merge_cc_infos(cc_infos = [target[CcInfo] for target in targets])
    inputs = info.linking_context.linker_inputs.to_list()
    return [file for each in inputs for library in each.libraries for file in library.pic_objects or library.objects or []]

def _prefix_tarball_impl(ctx):
    core = _objects(ctx.attr.core)
    libraries = {
        "loopgrad": core,
        "loopgrad_mpi": [file for file in _objects(ctx.attr.mpi) if file not in core],
        "loopgrad_native": [file for file in _objects(ctx.attr.native_engine) if file not in core],
        "loopgrad_runtime": _objects(ctx.attr.runtime),
    }
    headers = depset(transitive = [target[CcInfo].compilation_context.headers for target in ctx.attr.core + ctx.attr.mpi])
    tarball = ctx.actions.declare_file(ctx.label.name + ".tar")
    arguments = ctx.actions.args().add_all([tarball, ctx.executable.command, ctx.file.license])
    arguments.add_joined(ctx.files.descriptions, join_with = " ")
    for name, objects in libraries.items():
        if objects:
            arguments.add(name).add_joined(objects, join_with = " ")
    files = [file for objects in libraries.values() for file in objects]
    ctx.actions.run(
        executable = ctx.executable._assemble,
        arguments = [arguments],
        inputs = depset(files + ctx.files.descriptions + [ctx.executable.command, ctx.file.license], transitive = [headers]),
        outputs = [tarball],
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([tarball]), runfiles = ctx.runfiles([tarball]))]

prefix_tarball = rule(
    implementation = _prefix_tarball_impl,
    attrs = {
        "command": attr.label(executable = True, cfg = "target"),
        "core": attr.label_list(providers = [CcInfo]),
        "descriptions": attr.label_list(allow_files = True),
        "license": attr.label(allow_single_file = True),
        "mpi": attr.label_list(providers = [CcInfo]),
        "native_engine": attr.label_list(providers = [CcInfo]),
        "runtime": attr.label_list(providers = [CcInfo]),
        "_assemble": attr.label(default = ":assemble.sh", allow_single_file = True, executable = True, cfg = "target"),
    },
)
