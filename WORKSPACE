workspace(name = "loopgrad")

load("//loopgrad:workspace.bzl", "loopgrad_dependencies")
load("//third_party:python.bzl", "python")
load("//third_party:torch.bzl", "optional_torch")

loopgrad_dependencies(offline = True)

optional_torch(name = "torch")

python(name = "python")
