# The `python3` on the path is the one most likely to have PyTorch.
set(Python3_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# CMake takes it that the loader searches the toolkit, since nvcc does.
list(APPEND CMAKE_BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})

set(all_architectures ${CMAKE_CUDA_ARCHITECTURES})
if(gpu_test_architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${gpu_test_architectures})
endif()

include(programs.cmake)

foreach(program arrays deadlines declines memory streams thrust_and_strings variables)
  gpu_program(${program})
endforeach()
gpu_program(graphs LIBRARIES CUDA::cublas)
# Its code depends on the architecture.
set_target_properties(gpu_graphs PROPERTIES CUDA_ARCHITECTURES "${all_architectures}")
gpu_program(ten_faults LIBRARIES CUDA::cublas)
gpu_program(modules LIBRARIES CUDA::nvrtc)
gpu_program(soak KERNELS common)
gpu_program(libraries KERNELS common
  LIBRARIES CUDA::cublas CUDA::cublasLt CUDA::cufft CUDA::curand CUDA::cusolver CUDA::cusparse)
# Its reports must give the line of a launch in optimised code.
gpu_program(bad_launches LIBRARIES CUDA::cublas HOST_OPTIONS -O3 -g)
target_compile_options(gpu_bad_launches PRIVATE -g)

# cuDNN is not part of the toolkit.
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
  target_compile_definitions(gpu_libraries_cases PRIVATE HAVE_CUDNN)
  target_include_directories(gpu_libraries_cases SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  target_link_libraries(gpu_libraries PRIVATE ${CUDNN_LIBRARY})
else()
  set(without_cudnn --lacks cuDNN)
endif()

add_library(gpu_shipped OBJECT shipped.cu)
add_executable(gpu_static_runtime $<TARGET_OBJECTS:gpu_shipped>)
add_library(gpu_plugin MODULE $<TARGET_OBJECTS:gpu_shipped>)
add_executable(gpu_shared_runtime $<TARGET_OBJECTS:gpu_shipped>)
set_target_properties(gpu_shared_runtime PROPERTIES CUDA_RUNTIME_LIBRARY None)
target_link_libraries(gpu_shared_runtime PRIVATE CUDA::cudart)
add_executable(gpu_per_thread_stream shipped.cu)
target_compile_options(gpu_per_thread_stream PRIVATE --default-stream=per-thread)

gpu_program(variables_ptx CASES_OF variables)
set_target_properties(gpu_variables_ptx PROPERTIES CUDA_ARCHITECTURES 75-virtual)
gpu_program(variables_relocatable CASES_OF variables)
set_target_properties(gpu_variables_relocatable PROPERTIES CUDA_SEPARABLE_COMPILATION ON)

add_executable(gpu_no_code no_code.cu)
set_target_properties(gpu_no_code PROPERTIES CUDA_ARCHITECTURES 75-real)

# `python3` may be a script that looks for the interpreter each time, as pyenv's is.
execute_process(COMMAND ${Python3_EXECUTABLE} -c "import sys; print(sys.executable, end='')"
  OUTPUT_VARIABLE interpreter COMMAND_ERROR_IS_FATAL ANY)
set_property(GLOBAL PROPERTY gpu_test_interpreter ${interpreter})

# Asking for a GPU starts the driver, so ctest does it once, ahead of whichever tests are chosen.
add_test(NAME gpu.probe COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/probe ${PROJECT_BINARY_DIR}/no-gpu)
set_tests_properties(gpu.probe PROPERTIES FIXTURES_SETUP gpu_probe)

function(gpu_script_test name script)
  get_property(interpreter GLOBAL PROPERTY gpu_test_interpreter)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_test(NAME gpu.${name}
    COMMAND ${here}/with-gpu ${PROJECT_BINARY_DIR}/no-gpu ${interpreter} ${here}/${script} ${ARGN})
  set_tests_properties(gpu.${name} PROPERTIES
    LABELS gpu FIXTURES_REQUIRED gpu_probe SKIP_RETURN_CODE 77 TIMEOUT 360)
endfunction()

# The arguments after the name are those of run.py.
function(gpu_test name)
  gpu_script_test(${name} run.py --unstick $<TARGET_FILE:unstick_cli> ${ARGN})
endfunction()

# Runs one case of a program that is made by gpu_program.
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

set(images --time-limit 30 -- $<TARGET_FILE:image_batch>)
gpu_test(images.carries_on --deadline 500 --ended 1 --overdue "wrap_hues("
  --recovered 1 ${illegal_address} --kernel "unpack_rows(" --prints "9998 of 10000" ${images})
gpu_test(images.fails_alone --fails-alone --prints "2718 of 10000" ${images})
# Beside a test that keeps the GPU busy, each image would wait for a time slice.
set_tests_properties(gpu.images.carries_on gpu.images.fails_alone PROPERTIES RUN_SERIAL ON)

gpu_case(ten_faults mixed --recovered 10)
gpu_case(streams unchecked_launches ${one_fault})
gpu_case(streams second_thread ${one_fault})

gpu_program(lost_work KERNELS common HOST_OPTIONS -O3)
gpu_program(lost_work_stripped KERNELS common CASES_OF lost_work)
target_link_options(gpu_lost_work_stripped PRIVATE -s)
gpu_program(lost_work_unoptimised KERNELS common SOURCE lost_work_test.cpp)
foreach(program lost_work lost_work_stripped lost_work_unoptimised)
  target_link_libraries(gpu_${program} PRIVATE CUDA::cufft)
  foreach(case ignored_wait overwritten_result checked_wait last_error refused_launch)
    gpu_case(${program} ${case} ${one_fault})
  endforeach()
endforeach()
set_tests_properties(gpu.lost_work_stripped.last_error PROPERTIES ENVIRONMENT IS_STRIPPED=1)
foreach(case pageable_copy free_as_wait cufft_plan)
  gpu_case(lost_work ${case} ${one_fault})
endforeach()

# tests/real runs its scripts with no options. The tests here add some.
set(real_scripts ${PROJECT_SOURCE_DIR}/tests/real)
set(train_both ${Python3_EXECUTABLE} ${real_scripts}/training.py resnet transformer)
set(training --needs torchvision --recovered 3 --error CUDA_ERROR_ASSERT --same-output -- ${train_both} --fault)
gpu_test(python.training_with_spare --spare ${training})
gpu_test(python.training_with_deadline --deadline 30000 ${training})
gpu_test(python.memory_limit --needs torch --memory-limit 1GiB --announces
  -- ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/memory_limit.py)

# With tracing, each fault gives the line of Python in `file` that launched its kernel.
function(gpu_python_line module file faults script)
  gpu_test(python.line.${module} --needs ${module} --trace --launched-from ${file} --recovered ${faults}
    -- ${Python3_EXECUTABLE} ${real_scripts}/${script} ${ARGN} --fault)
endfunction()
gpu_python_line(torch disturbance.py 3 allocators.py)
gpu_python_line(triton triton_search.py 1 triton_search.py)
gpu_python_line(cupy cupy_work.py 3 cupy_work.py)
gpu_python_line(numba_cuda numba_work.py 3 numba_work.py)
gpu_python_line(jax jax_work.py 3 jax_work.py ${CUDAToolkit_NVCC_EXECUTABLE})

set(faults ${PROJECT_SOURCE_DIR}/tests/faults)
add_executable(gpu_faults ${faults}/faults.cu ${faults}/heap.cu)
gpu_script_test(faults.table ../faults/table.py --unstick $<TARGET_FILE:unstick_cli> --program $<TARGET_FILE:gpu_faults>)
set_tests_properties(gpu.faults.table PROPERTIES RUN_SERIAL ON)

foreach(form static_runtime shared_runtime per_thread_stream)
  gpu_test(shipped.${form} ${one_fault} -- $<TARGET_FILE:gpu_${form}>)
endforeach()
set(host ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/host.py)
gpu_test(shipped.loaded_late ${one_fault} -- ${host} load $<TARGET_FILE:gpu_plugin>)
gpu_test(shipped.child_process ${one_fault} -- ${host} spawn $<TARGET_FILE:gpu_static_runtime>)

# Neither drills nor a fault may change what each of these cases prints. Options for run.py follow WITH.
function(gpu_carried_cases program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" WITH)
  foreach(case ${arg_UNPARSED_ARGUMENTS})
    set(command $<TARGET_FILE:gpu_${program}> ${case})
    gpu_test(${program}.${case}.drill ${arg_WITH} --same-output --drill 1 -- ${command})
    gpu_test(${program}.${case}.fault ${arg_WITH} --same-output ${one_fault} -- ${command} --fault)
  endforeach()
endfunction()
gpu_carried_cases(memory
  pitched host_memory small_allocations pointer_attributes default_pool own_pool virtual_memory)
gpu_carried_cases(modules settings symbols symbol_address written_variables nvrtc_cubin nvrtc_ptx jit_linker)
gpu_carried_cases(modules large_variable)
gpu_carried_cases(thrust_and_strings thrust_and_strings)
foreach(program variables variables_ptx variables_relocatable)
  gpu_carried_cases(${program} values functions)
  gpu_case(${program} stored_constant --declined "the constant steps")
endforeach()
gpu_carried_cases(variables_relocatable device_launch)
gpu_case(variables green_context --same-output)
gpu_carried_cases(streams host_functions event_times)
gpu_carried_cases(arrays shapes one_row mipmapped linear_textures surfaces object_numbers)
gpu_carried_cases(graphs captured built updated from_destroyed cublas launch_attributes)
foreach(case built updated launch_attributes)
  gpu_test(graphs.${case}.traced --trace --same-output ${one_fault} -- $<TARGET_FILE:gpu_graphs> ${case} --fault)
endforeach()
gpu_carried_cases(graphs solver temporary cublas_own_workspace user_object)
gpu_carried_cases(libraries cublas cublas_lt cufft_power_of_two cufft_mixed_radix curand cusolver cusparse)
gpu_carried_cases(libraries cudnn WITH ${without_cudnn})

# These are about a fault, and cause it themselves.
gpu_case(streams host_functions_lost ${one_fault} --time-limit 30)
gpu_case(streams nothing_runs_on --spare --recovered 2 --error CUDA_ERROR_ASSERT)
gpu_test(streams.static_destructor --same-output --recovered 2 -- $<TARGET_FILE:gpu_streams> static_destructor --fault)
gpu_case(graphs open_capture ${one_fault})
gpu_case(graphs shown_arguments --recovered 4 --error CUDA_ERROR_ILLEGAL_ADDRESS)
gpu_case(libraries cublas_scalars_retried --recovered 5 ${illegal_address} --time-limit 30)
gpu_case(libraries first_used_late ${one_fault})
gpu_test(memory.few_descriptors ${one_fault} -- $<TARGET_FILE:gpu_memory> few_descriptors --fault)

gpu_case(declines heap --declined "device heap")
gpu_case(declines video_decoder --declined libnvcuvid)
gpu_case(declines heap_allowed ${one_fault} --resets "device heap")

set(short_deadline --deadline 300 --time-limit 30)
set(hang ${short_deadline} --overdue "hang_everywhere(")
foreach(case full_gpu in_first_launch in_free)
  gpu_case(deadlines ${case} ${hang} --ended 1)
endforeach()
gpu_case(deadlines in_pageable_copy ${hang} --ended 2)
gpu_case(deadlines in_reset ${hang} --ended 1 --leaves)
gpu_case(deadlines at_exit --deadline 5000 --time-limit 30)
gpu_case(deadlines no_leak ${hang} --ended 6)
set(barrier ${short_deadline} --ended 1 --overdue "hang_at_barrier(" -- $<TARGET_FILE:gpu_deadlines> barrier)
gpu_test(deadlines.barrier ${barrier})
gpu_test(deadlines.blocking_launch ${barrier})
set_tests_properties(gpu.deadlines.blocking_launch PROPERTIES ENVIRONMENT CUDA_LAUNCH_BLOCKING=1)
# It reads the free memory of the whole GPU.
# A spare might be half made when the free memory is read.
set_tests_properties(gpu.deadlines.no_leak PROPERTIES RUN_SERIAL ON ENVIRONMENT UNSTICK_SPARE=0)

# These are not hangs.
gpu_case(deadlines crowded_streams --deadline 1000 --time-limit 30)
gpu_case(deadlines slow_compile ${short_deadline})
set_tests_properties(gpu.deadlines.slow_compile PROPERTIES ENVIRONMENT CUDA_CACHE_DISABLE=1)

set(blamed --recovered 1 ${illegal_address} --announces)
gpu_case(bad_launches one_of_fifty ${blamed} --trace --kernel "stage<31>")
gpu_case(bad_launches in_cublas ${blamed} --trace)
gpu_case(bad_launches freed_pointer ${blamed} --kernel "copy_ramp(")
gpu_case(bad_launches host_pointer ${blamed} --kernel "copy_ramp(")

function(gpu_refusal case cause kernel)
  gpu_test(refusals.${case} --same-output --refused ${cause} --kernel ${kernel} ${ARGN}
    -- $<TARGET_FILE:gpu_bad_launches> ${case})
endfunction()
gpu_refusal(registers registers hold_registers --fits)
gpu_refusal(block_size block_size do_nothing --fits)
gpu_refusal(block_depth block_size do_nothing --fits)
gpu_refusal(grid_height grid_size do_nothing --fits)
gpu_refusal(launch_bounds launch_bounds bounded --fits)
gpu_refusal(shared_memory shared_memory use_shared --fits)
gpu_refusal(shared_memory_opted_in shared_memory use_shared --fits)
gpu_refusal(cooperative_grid cooperative_grid do_nothing --fits)
gpu_refusal(local_memory local_memory use_local)
gpu_test(refusals.no_code --same-output --refused no_code --kernel for_turing -- $<TARGET_FILE:gpu_no_code>)

foreach(command doctor limits)
  gpu_script_test(commands.${command} commands.py $<TARGET_FILE:unstick_cli> ${command})
endforeach()

# For a script that is built on disturbance.py, whose constants these numbers are.
function(gpu_drilled_script name script module)
  gpu_test(python.${name}.drill --needs ${module} --same-output --drill 1000 --min-drills 3
    -- ${Python3_EXECUTABLE} ${real_scripts}/${script})
  set_tests_properties(gpu.python.${name}.drill PROPERTIES ENVIRONMENT "${ARGN}")
endfunction()
gpu_drilled_script(cupy cupy_work.py cupy)
# One kernel compiles sooner than a pool of workers starts.
gpu_drilled_script(compiled_model compiled_model.py torch TORCHINDUCTOR_COMPILE_THREADS=1)
gpu_drilled_script(expandable_segments allocators.py torch PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True)
gpu_drilled_script(malloc_async allocators.py torch PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync)

set(UNSTICK_SOAK_DRILLS 1000 CACHE STRING "The number of drills in the long soak")
math(EXPR soak_seconds "60 + 2 * ${UNSTICK_SOAK_DRILLS}")
gpu_test(soak.short --drill 1 --min-drills 30 -- $<TARGET_FILE:gpu_soak> steady)
gpu_test(soak.long --drill 1 --min-drills ${UNSTICK_SOAK_DRILLS} --time-limit ${soak_seconds}
  -- $<TARGET_FILE:gpu_soak> steady)
set_tests_properties(gpu.soak.short PROPERTIES ENVIRONMENT SOAK_DRILLS=30)
set_tests_properties(gpu.soak.long PROPERTIES ENVIRONMENT SOAK_DRILLS=${UNSTICK_SOAK_DRILLS})
math(EXPR soak_seconds "${soak_seconds} + 60")
set_tests_properties(gpu.soak.long PROPERTIES LABELS soak TIMEOUT ${soak_seconds})
# They read the free memory of the whole GPU.
set_tests_properties(gpu.soak.short gpu.soak.long PROPERTIES RUN_SERIAL ON)

include(slicing.cmake)
include(library.cmake)
add_subdirectory(../docs ${PROJECT_BINARY_DIR}/tests/docs)
if(TARGET linalg)
  include(linalg.cmake)
endif()
