# How a test program is built: its cases by the host compiler, and its kernels by nvcc. Programs stay apart,
# since a module's variables, the device heap or a linked library would affect every case in the process.

add_library(gpu_harness OBJECT harness.cpp main.cpp)
target_link_libraries(gpu_harness PUBLIC GTest::gtest cuda_headers Threads::Threads)
target_compile_options(gpu_harness PRIVATE -O0)
target_precompile_headers(gpu_harness PRIVATE
  <gtest/gtest.h> <cuda_runtime.h> <algorithm> <atomic> <chrono> <cmath> <future> <thread>)

add_library(gpu_common_kernels OBJECT kernels/common.cu)

# Makes gpu_NAME from NAME_test.cpp and kernels/NAME.cu. Options set on that target reach only the kernels.
#   KERNELS common    it has no kernels of its own
#   CASES_OF OTHER    it has that program's cases, already compiled, and its kernels, compiled again
#   SOURCE FILE       its cases are in this file
#   HOST_OPTIONS ...  for the cases, in place of -O0 and the precompiled headers
function(gpu_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "KERNELS;CASES_OF;SOURCE" "LIBRARIES;HOST_OPTIONS")
  if(NOT arg_CASES_OF)
    set(arg_CASES_OF ${name})
    if(NOT arg_SOURCE)
      set(arg_SOURCE ${name}_test.cpp)
    endif()
    add_library(gpu_${name}_cases OBJECT ${arg_SOURCE})
    target_link_libraries(gpu_${name}_cases PRIVATE gpu_harness ${arg_LIBRARIES})
    if(arg_HOST_OPTIONS)
      target_compile_options(gpu_${name}_cases PRIVATE ${arg_HOST_OPTIONS})
    else()
      target_compile_options(gpu_${name}_cases PRIVATE -O0)
      target_precompile_headers(gpu_${name}_cases REUSE_FROM gpu_harness)
    endif()
  endif()

  set(kernels kernels/${arg_CASES_OF}.cu)
  if(arg_KERNELS)
    set(kernels $<TARGET_OBJECTS:gpu_${arg_KERNELS}_kernels>)
  endif()
  add_executable(gpu_${name} $<TARGET_OBJECTS:gpu_${arg_CASES_OF}_cases> ${kernels})
  target_link_libraries(gpu_${name} PRIVATE gpu_harness ${arg_LIBRARIES})
endfunction()
