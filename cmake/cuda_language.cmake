# Only the examples and the GPU tests have .cu files; unstick itself needs just the toolkit's headers.

if(NOT DEFINED CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for Hopper, and PTX that the driver compiles for any other GPU of CUDA 13.
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/has-gpu RESULT_VARIABLE no_gpu)
  if(no_gpu)
    # nvcc parses a file again for each architecture, and here no older GPU will run the tests.
    set(gpu_test_architectures 90)
  endif()
endif()
enable_language(CUDA)

# A failed assert in a kernel is one of the faults that these programs cause.
foreach(type RELEASE RELWITHDEBINFO MINSIZEREL)
  string(REPLACE "-DNDEBUG" "" CMAKE_CUDA_FLAGS_${type} "${CMAKE_CUDA_FLAGS_${type}}")
endforeach()

if(CMAKE_VERSION VERSION_LESS 3.25.2)  # Debian 12's doesn't know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xcompiler=-Wall,-Wextra,-Werror>")
