workspace(name = "loopgrad")

load("//third_party:stand_ins.bzl", "bazel_stand_ins")
load("//third_party:system.bzl", "system_libraries")
load("//third_party:torch.bzl", "optional_torch")

bazel_stand_ins()

system_libraries(name = "system")

optional_torch(name = "torch")
