foreach(source kernels conditional_kernels greedy_kernels wide_kernels)
  add_custom_command(OUTPUT ${source}.ptx DEPENDS ${source}.cu VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ptx -arch=compute_75 -std=c++20 -Werror=all-warnings
      ${CMAKE_CURRENT_SOURCE_DIR}/${source}.cu -o ${source}.ptx)
endforeach()

add_library(while_loading MODULE while_loading.cpp)
add_library(nccl_stand_in MODULE nccl_stand_in.cpp)

# Each has a frame of its own, and takes the driver's functions from the program.
function(add_stand_in name file)
  add_library(${name}_stand_in SHARED ${name}_stand_in.cpp)
  target_link_libraries(${name}_stand_in PRIVATE cuda_headers)
  target_compile_options(${name}_stand_in PRIVATE -O0)
  set_target_properties(${name}_stand_in PROPERTIES PREFIX "" OUTPUT_NAME ${file})
endfunction()
add_stand_in(allocator libc10_cuda)
add_stand_in(cublas libcublas_stand_in)
add_stand_in(cufft libcufft_stand_in)
add_stand_in(xla xla_cuda_plugin)

add_executable(scenarios kernels.ptx greedy_kernels.ptx wide_kernels.ptx harness.cpp sharing.cpp
  attempts_test.cpp library_test.cpp guest_test.cpp newer_calls_test.cpp
  conditional_kernels.ptx conditional_nodes_test.cpp graph_memory_test.cpp user_objects_test.cpp
  audiences_test.cpp shapes_test.cpp variables_test.cpp
  blame_test.cpp damage_test.cpp carried_test.cpp deadlines_test.cpp declines_test.cpp destroys_test.cpp faults_test.cpp
  graph_events_test.cpp graph_order_test.cpp graphs_test.cpp interruptions_test.cpp memory_limit_test.cpp
  copies_test.cpp memory_test.cpp plain_test.cpp pool_growth_test.cpp process_test.cpp
  promises_test.cpp random_program_test.cpp records_test.cpp refusals_test.cpp slicing_test.cpp
  captures_test.cpp collectives_test.cpp ipc_test.cpp stream_order_test.cpp interpreter_test.cpp spare_test.cpp
  many_libraries_test.cpp questions_test.cpp loader_test.cpp)
target_link_libraries(scenarios PRIVATE
  CUDA::cuda_driver unstick_sim_board nlohmann_json::nlohmann_json GTest::gtest_main Threads::Threads
  allocator_stand_in cublas_stand_in cufft_stand_in xla_stand_in ${CMAKE_DL_LIBS})
target_include_directories(scenarios PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(scenarios PRIVATE
  PTX_DIRECTORY="${CMAKE_CURRENT_BINARY_DIR}" WHILE_LOADING="$<TARGET_FILE:while_loading>"
  NCCL_STAND_IN="$<TARGET_FILE:nccl_stand_in>")
# With line tables, for the reports that say where a kernel was launched.
target_compile_options(scenarios PRIVATE -O0 -g1)
compile_as_one(scenarios)
# CMake's own run path would include the toolkit's stub of the driver.
set_target_properties(scenarios PROPERTIES SKIP_BUILD_RPATH ON)
target_link_options(scenarios PRIVATE LINKER:-rpath,$<TARGET_FILE_DIR:unstick_sim_board>:${CMAKE_CURRENT_BINARY_DIR})
target_link_options(scenarios PRIVATE LINKER:--export-dynamic-symbol=scenario_while_loading)
# The simulator lacks some calls that only the shim ever gets, and Ubuntu's g++ would have them bound at once.
target_link_options(scenarios PRIVATE LINKER:-z,lazy)
add_dependencies(scenarios unstick_sim unstick_shim unstick_alias while_loading nccl_stand_in)
if(UNSTICK_SANITIZE STREQUAL thread)
  # No test runs the command then, and it has one thread.
  set_target_properties(unstick_cli PROPERTIES EXCLUDE_FROM_ALL ON)
elseif(NOT UNSTICK_SANITIZE)
  add_dependencies(scenarios unstick_cli)
endif()

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/reports)
file(GENERATE OUTPUT scenarios.cmake CONTENT "
set(program [[$<TARGET_FILE:scenarios>]])
set(unstick [[$<TARGET_FILE:unstick_cli>]])
set(preloads [[$<TARGET_FILE:unstick_shim>:$<TARGET_FILE:unstick_alias>]])
set(simulator [[$<TARGET_FILE_DIR:unstick_sim>]])
set(reports [[${CMAKE_CURRENT_BINARY_DIR}/reports]])
set(sanitizers [[${UNSTICK_SANITIZE}]])
set(has_gpu [[${PROJECT_SOURCE_DIR}/scripts/has-gpu]])
include([[${CMAKE_CURRENT_SOURCE_DIR}/register.cmake]])
")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/scenarios.cmake)
