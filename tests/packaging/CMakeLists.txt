# A project that knows loopgrad only as an installed package.
cmake_minimum_required(VERSION 3.18)
project(outside CXX)
find_package(loopgrad 0.1 REQUIRED)

add_executable(readme readme.cc)
target_link_libraries(readme PRIVATE loopgrad::loopgrad)

add_library(engine OBJECT engine.cc)
target_link_libraries(engine PRIVATE loopgrad::interpreter)
add_executable(with_llvm)
target_link_libraries(with_llvm PRIVATE engine loopgrad::loopgrad)
add_executable(without_llvm)
target_link_libraries(without_llvm PRIVATE engine loopgrad::interpreter)
