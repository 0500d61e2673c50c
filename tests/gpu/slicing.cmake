# The tests of --slice and --fit. CMakeLists.txt includes this after its functions.

gpu_program(slicing)
gpu_program(slicing_debug CASES_OF slicing)
target_compile_options(gpu_slicing_debug PRIVATE -G)
gpu_program(specific_target)
set_target_properties(gpu_specific_target PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(gpu_specific_target PRIVATE -arch=sm_90a)
gpu_program(long_library_calls LIBRARIES CUDA::cublas)

get_property(earlier_tests DIRECTORY PROPERTY TESTS)

function(gpu_example_test name program)
  gpu_script_test(slicing.${name} examples.py $<TARGET_FILE:unstick_cli> ${name} $<TARGET_FILE:${program}>)
endfunction()
gpu_example_test(renderer_times_out volume_renderer)
gpu_example_test(renderer_in_slices volume_renderer)
gpu_example_test(renderer_fitted volume_renderer)
gpu_example_test(solver_paced solver)

set(sliced --slice 20 --same-output --time-limit 20)
foreach(case coordinates variables clusters shared_memory rounding stream_order two_threads warm_up)
  gpu_case(slicing ${case} ${sliced})
endforeach()
foreach(case waits_for_host waits_for_stream captured)
  gpu_case(slicing ${case} ${sliced} --may-stay-whole)
endforeach()
gpu_test(slicing.rounding_debug ${sliced} -- $<TARGET_FILE:gpu_slicing_debug> rounding)
gpu_test(slicing.specific_target ${sliced} -- $<TARGET_FILE:gpu_specific_target> sliced)
gpu_test(slicing.drill ${sliced} --drill 1 -- $<TARGET_FILE:gpu_slicing> variables)
gpu_test(slicing.fault ${sliced} --recovered 1 ${illegal_address} --suspect "store_halfway("
  -- $<TARGET_FILE:gpu_slicing> fault_halfway --fault)
gpu_case(slicing assert_in_a_slice --slice 20 --time-limit 20 --recovered 1 --kernel assert_in_block --announces)
gpu_case(slicing left_whole ${sliced} --whole one_wave:in_one_wave --whole cooperative:in_cooperation
  --whole graph --whole indirect_call:call_through_pointer)

set(library_calls $<TARGET_FILE:gpu_long_library_calls>)
gpu_test(slicing.cub_scan --slice 100 --deadline 300 --same-output --time-limit 20 -- ${library_calls} cub_scan)
gpu_test(slicing.cublas_gemm ${sliced} --whole library,no_ptx -- ${library_calls} cublas_gemm)

set(long_kernel --slice 50 --deadline 400 -- ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/long_kernel.py)
gpu_test(slicing.triton --needs torch --needs triton --prints "each block ran once" ${long_kernel} triton)
gpu_test(slicing.cupy --needs cupy --prints "each block ran once" ${long_kernel} cupy)
set_tests_properties(gpu.slicing.cupy PROPERTIES ENVIRONMENT CUPY_COMPILE_WITH_PTX=1)
gpu_test(slicing.cupy_without_ptx --needs cupy --ended 1 --not-sliced CUPY_COMPILE_WITH_PTX=1 --may-stay-whole
  --prints "timed out" ${long_kernel} cupy)

set(fitted --fit --time-limit 20 --kernel "demanding<")
gpu_case(slicing fit_registers ${fitted} --fitted registers)
gpu_case(slicing fit_shared_memory ${fitted} --fitted shared_memory)
gpu_case(slicing fit_grid ${fitted} --fitted grid_size)
gpu_case(slicing fit_all ${fitted} --fitted registers,shared_memory,grid_size)
gpu_test(slicing.fit_launch_bounds --fit --refused launch_bounds --kernel bounded
  -- $<TARGET_FILE:gpu_bad_launches> launch_bounds)

gpu_test(slicing.training --needs torchvision --slice 100 --fit --may-stay-whole --same-output -- ${train_both})

# Another process's turns on the GPU would count as these programs' own running time.
get_property(slicing_tests DIRECTORY PROPERTY TESTS)
list(REMOVE_ITEM slicing_tests ${earlier_tests})
set_tests_properties(${slicing_tests} PROPERTIES RUN_SERIAL ON)
