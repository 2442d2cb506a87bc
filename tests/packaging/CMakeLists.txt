# What the test adds to the project of docs/installing.md.
add_library(engine OBJECT engine.cc)
target_link_libraries(engine PRIVATE loopgrad::interpreter)
add_executable(with_llvm)
target_link_libraries(with_llvm PRIVATE engine loopgrad::loopgrad)
add_executable(without_llvm)
target_link_libraries(without_llvm PRIVATE engine loopgrad::interpreter)
add_executable(with_mpi)
target_link_libraries(with_mpi PRIVATE engine loopgrad::interpreter loopgrad::mpi)
