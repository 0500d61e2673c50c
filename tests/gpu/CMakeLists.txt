# The `python3` on the path is the one most likely to have PyTorch.
set(Python3_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# CMake takes it that the loader searches the toolkit, since nvcc does.
list(APPEND CMAKE_BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})

foreach(program declines features harmless_variables lost_work memory modules ten_faults)
  add_executable(gpu_${program} ${program}.cu)
  target_link_libraries(gpu_${program} PRIVATE Threads::Threads)
endforeach()
target_link_libraries(gpu_features PRIVATE CUDA::cublas CUDA::cufft)
target_link_libraries(gpu_ten_faults PRIVATE CUDA::cublas)

add_library(gpu_shipped OBJECT shipped.cu)
add_executable(gpu_static_runtime $<TARGET_OBJECTS:gpu_shipped>)
add_library(gpu_plugin MODULE $<TARGET_OBJECTS:gpu_shipped>)
add_executable(gpu_shared_runtime $<TARGET_OBJECTS:gpu_shipped>)
set_target_properties(gpu_shared_runtime PROPERTIES CUDA_RUNTIME_LIBRARY None)
target_link_libraries(gpu_shared_runtime PRIVATE CUDA::cudart)
add_executable(gpu_per_thread_stream shipped.cu)
target_compile_options(gpu_per_thread_stream PRIVATE --default-stream=per-thread)

# The arguments after the name are those of run.py.
function(gpu_test name)
  add_test(NAME gpu.${name} COMMAND
    ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/run.py --unstick $<TARGET_FILE:unstick_cli> ${ARGN})
  set_tests_properties(gpu.${name} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 360)
endfunction()

# Runs one case of a program that is built on harness.cuh.
function(gpu_case program case)
  gpu_test(${program}.${case} ${ARGN} -- $<TARGET_FILE:gpu_${program}> ${case})
endfunction()

set(illegal_address --error CUDA_ERROR_ILLEGAL_ADDRESS)
set(one_fault --recovered 1 ${illegal_address} --suspect "store_at(int*)")

set(server $<TARGET_FILE:threaded_server>)
set(served --recovered 1 ${illegal_address} --suspect "look_up(" --prints "served 99 of 99")
gpu_test(server.carries_on ${served} -- ${server})
gpu_test(server.resets ${served} -- ${server} --reset)
gpu_test(server.fails_alone --fails-alone --prints "illegal memory access" -- ${server})
gpu_test(server.reset_fails_alone --fails-alone --prints "illegal memory access" -- ${server} --reset)

gpu_case(ten_faults mixed --recovered 10)
gpu_case(lost_work unchecked_launches ${one_fault})
gpu_case(lost_work second_thread ${one_fault})

gpu_test(python.training --needs torch --recovered 3 --error CUDA_ERROR_ASSERT --same-output
  -- ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/training.py --fault)
gpu_test(python.triton_search --needs torch --needs triton --recovered 1 ${illegal_address} --suspect gather
  -- ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/triton_search.py)

foreach(form static_runtime shared_runtime per_thread_stream)
  gpu_test(shipped.${form} ${one_fault} -- $<TARGET_FILE:gpu_${form}>)
endforeach()
set(host ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/host.py)
gpu_test(shipped.loaded_late ${one_fault} -- ${host} load $<TARGET_FILE:gpu_plugin>)
gpu_test(shipped.child_process ${one_fault} -- ${host} spawn $<TARGET_FILE:gpu_static_runtime>)

# Neither drills nor a fault may change what each of these cases prints.
function(gpu_carried_cases program)
  foreach(case ${ARGN})
    set(command $<TARGET_FILE:gpu_${program}> ${case})
    gpu_test(${program}.${case}.drill --same-output --drill -- ${command})
    gpu_test(${program}.${case}.fault --same-output ${one_fault} -- ${command} --fault)
  endforeach()
endfunction()
gpu_carried_cases(memory pitched host_memory small_allocations pointer_attributes)
gpu_carried_cases(modules settings symbols symbol_address)
gpu_carried_cases(harmless_variables thrust_and_strings)

gpu_case(declines variable --declined launch_tally)
gpu_case(declines heap --declined "device heap")
gpu_case(declines graph --declined graph)
gpu_case(declines texture --declined texture)
gpu_case(declines stream_ordered --declined "stream-ordered allocation")
gpu_case(declines variable_allowed ${one_fault} --resets launch_tally)
gpu_case(declines heap_allowed ${one_fault} --resets "device heap")

foreach(case captured_graph built_graph textures stream_ordered host_function cublas cufft)
  gpu_case(features ${case} --same-output)
endforeach()
foreach(case first_used_late destroyed_in_time)
  gpu_test(features.${case} --same-output ${one_fault} -- $<TARGET_FILE:gpu_features> ${case} --fault)
endforeach()
