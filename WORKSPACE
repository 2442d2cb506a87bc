workspace(name = "loopgrad")

load("//third_party:stand_ins.bzl", "bazel_stand_ins")
load("//third_party:system.bzl", "system_libraries")

bazel_stand_ins()

system_libraries(name = "system")
