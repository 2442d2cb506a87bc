# Defines loopgrad::loopgrad, loopgrad::interpreter (the same without LLVM) and loopgrad::runtime (for code that was
# compiled ahead of time), from the pkg-config files beside this one.

include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)

function(_loopgrad_define target module)
  if(TARGET loopgrad::${target})
    return()
  endif()
  set(outer_path "$ENV{PKG_CONFIG_PATH}")
  set(ENV{PKG_CONFIG_PATH} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../pkgconfig:${outer_path}")
  pkg_check_modules(_loopgrad_${target} QUIET IMPORTED_TARGET ${module})
  set(ENV{PKG_CONFIG_PATH} "${outer_path}")
  if(_loopgrad_${target}_FOUND)
    add_library(loopgrad::${target} INTERFACE IMPORTED)
    target_link_libraries(loopgrad::${target} INTERFACE PkgConfig::_loopgrad_${target})
    target_compile_features(loopgrad::${target} INTERFACE ${ARGN})
  endif()
endfunction()

_loopgrad_define(loopgrad loopgrad cxx_std_20)
_loopgrad_define(interpreter loopgrad-interpreter cxx_std_20)
_loopgrad_define(runtime loopgrad-runtime)

if(NOT TARGET loopgrad::loopgrad)
  set(loopgrad_FOUND FALSE)
  set(loopgrad_NOT_FOUND_MESSAGE "pkg-config cannot find Abseil or Protocol Buffers (Debian: libabsl-dev libprotobuf-dev)")
endif()
