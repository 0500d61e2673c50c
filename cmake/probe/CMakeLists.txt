# For scripts/setup: looks for the libraries in the way the build does, wherever they came from, and
# prints "missing: PACKAGE" with the Debian name of each one that isn't there.
cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES CXX)

function(need found package)
  if(NOT ${found})
    message(STATUS "missing: ${package}")
  endif()
endfunction()

foreach(name CLI11 fmt nlohmann_json GTest)
  find_package(${name} CONFIG QUIET)
endforeach()
need(CLI11_FOUND libcli11-dev)
need(fmt_FOUND libfmt-dev)
need(nlohmann_json_FOUND nlohmann-json3-dev)
need(GTest_FOUND libgtest-dev)

# These are linked statically, so that the shim can't clash with the program's own copies.
find_package(PkgConfig REQUIRED)
foreach(name zstd lz4 capstone)
  pkg_search_module(${name} QUIET lib${name} ${name})
  if(${name}_FOUND)
    find_library(${name}_archive lib${name}.a HINTS ${${name}_LIBDIR})
  endif()
  need(${name}_archive lib${name}-dev)
endforeach()

# Only its headers: a replay loads the library if it is there.
pkg_check_modules(dw QUIET libdw>=0.186)
need(dw_FOUND libdw-dev)

foreach(name lapacke openblas)
  pkg_check_modules(${name} QUIET ${name})
  need(${name}_FOUND lib${name}-dev)
endforeach()

find_package(CUDAToolkit 13 QUIET)
need(CUDAToolkit_FOUND cuda-toolkit)
