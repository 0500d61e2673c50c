find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(unit)
add_subdirectory(cli)
add_subdirectory(scenarios)
if(UNSTICK_CUDA_PROGRAMS)
  add_subdirectory(gpu)
endif()
