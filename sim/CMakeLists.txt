# Not beside the driver: a test's run path to the board must not also select the simulator.
add_library(unstick_sim_board SHARED board/board.cpp board/kernel_driver.cpp)
target_include_directories(unstick_sim_board PUBLIC .)
target_compile_options(unstick_sim_board PRIVATE -O0)
set_target_properties(unstick_sim_board PROPERTIES
  OUTPUT_NAME sim-board LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim/board)

find_file(SIM_CUDA_HEADER cuda.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH REQUIRED)
file(STRINGS ${SIM_CUDA_HEADER} error_names REGEX "^ +CUDA_(SUCCESS|ERROR_[A-Z0-9_]+) += ")
list(TRANSFORM error_names REPLACE "^ +([A-Z0-9_]+) .*" "NAMED(\\1)")
list(JOIN error_names "\n" error_names)
file(CONFIGURE OUTPUT error_names.inc CONTENT "${error_names}\n")

add_library(unstick_sim SHARED
  arrays.cpp capture.cpp contexts.cpp copies.cpp cubin.cpp devices.cpp errors.cpp events.cpp executables.cpp
  footprint.cpp graphs.cpp image.cpp instructions.cpp interpreter.cpp kernels.cpp launch.cpp limits.cpp
  linker.cpp lookup.cpp machine.cpp
  memory.cpp modules.cpp nodes.cpp per_thread.cpp pointers.cpp pools.cpp queue.cpp streams.cpp user_objects.cpp
  memory_nodes.cpp newer_calls.cpp virtual_memory.cpp)
target_include_directories(unstick_sim PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(unstick_sim PRIVATE cuda_headers unstick_sim_board ${CMAKE_DL_LIBS})
# Several copies are loaded into one process, and each must bind to its own code and state.
target_compile_options(unstick_sim PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
# It is built three times for each run of the tests, and does too little work to repay optimising.
target_compile_options(unstick_sim PRIVATE -O0)
compile_as_one(unstick_sim)
# Except for this, which runs millions of instructions.
set_source_files_properties(interpreter.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O2)
target_link_options(unstick_sim PRIVATE
  LINKER:-Bsymbolic LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(unstick_sim PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
set_target_properties(unstick_sim unstick_sim_board PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
