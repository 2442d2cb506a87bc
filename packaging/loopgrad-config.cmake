# Defines loopgrad::runtime (for code that was compiled ahead of time), which needs no other package. Where pkg-config
# finds what they need, it also defines loopgrad::loopgrad and loopgrad::interpreter (the same without LLVM),
# and loopgrad::mpi, which goes beside either.
# Each is a component of that name too.

if(NOT TARGET loopgrad::runtime)
  get_filename_component(_loopgrad_runtime "${CMAKE_CURRENT_LIST_DIR}/../../libloopgrad_runtime.a" ABSOLUTE)
  add_library(loopgrad::runtime STATIC IMPORTED)
  set_target_properties(loopgrad::runtime PROPERTIES
    IMPORTED_LOCATION "${_loopgrad_runtime}"
    INTERFACE_LINK_LIBRARIES "stdc++;m;-pthread")
  unset(_loopgrad_runtime)
endif()

find_package(PkgConfig QUIET)

function(_loopgrad_define target module)
  if(TARGET loopgrad::${target} OR NOT PKG_CONFIG_FOUND)
    return()
  endif()
  set(outer_path "$ENV{PKG_CONFIG_PATH}")
  set(ENV{PKG_CONFIG_PATH} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../pkgconfig:${outer_path}")
  pkg_check_modules(_loopgrad_${target} QUIET IMPORTED_TARGET ${module})
  set(ENV{PKG_CONFIG_PATH} "${outer_path}")
  if(_loopgrad_${target}_FOUND)
    add_library(loopgrad::${target} INTERFACE IMPORTED)
    target_link_libraries(loopgrad::${target} INTERFACE PkgConfig::_loopgrad_${target})
    target_compile_features(loopgrad::${target} INTERFACE cxx_std_20)
  endif()
endfunction()

_loopgrad_define(loopgrad loopgrad)
_loopgrad_define(interpreter loopgrad-interpreter)
_loopgrad_define(mpi loopgrad-mpi)

set(_loopgrad_needs "(in Debian) pkg-config libabsl-dev libprotobuf-dev libleveldb-dev libisal-dev libzip-dev libcsv-dev")
if(NOT TARGET loopgrad::loopgrad AND NOT loopgrad_FIND_COMPONENTS AND NOT loopgrad_FIND_QUIETLY)
  message(STATUS "loopgrad: only loopgrad::runtime is defined; the other targets need ${_loopgrad_needs}")
endif()
foreach(_loopgrad_component IN LISTS loopgrad_FIND_COMPONENTS)
  if(TARGET loopgrad::${_loopgrad_component})
    set(loopgrad_${_loopgrad_component}_FOUND TRUE)
  elseif(loopgrad_FIND_REQUIRED_${_loopgrad_component})
    set(loopgrad_FOUND FALSE)
    set(loopgrad_NOT_FOUND_MESSAGE
      "'${_loopgrad_component}' is missing: the components are runtime, and with ${_loopgrad_needs} also interpreter and loopgrad, and with libopenmpi-dev also mpi")
  endif()
endforeach()
unset(_loopgrad_needs)
