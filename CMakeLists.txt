cmake_minimum_required(VERSION 3.25)
project(unstick VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

set(UNSTICK_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

find_package(CUDAToolkit 13 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(compression REQUIRED IMPORTED_TARGET libzstd liblz4)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror>")
if(UNSTICK_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${UNSTICK_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${UNSTICK_SANITIZE})
endif()

# The toolkit's headers without its libraries.
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

add_subdirectory(src)
