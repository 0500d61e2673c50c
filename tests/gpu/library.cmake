# The tests of programs that link the library. CMakeLists.txt includes this after its functions.

gpu_program(library LIBRARIES unstick::unstick CUDA::cublas)
add_executable(gpu_linked_only $<TARGET_OBJECTS:gpu_shipped>)
target_link_libraries(gpu_linked_only PRIVATE unstick::unstick)

function(gpu_library_case case)
  gpu_case(library ${case} --linked --time-limit 30 ${ARGN})
endfunction()

foreach(case bad_arguments chunks device_limits)
  gpu_library_case(${case})
endforeach()
foreach(case retry chunks_interrupted subscription health largest_block)
  gpu_library_case(${case} ${one_fault})
endforeach()
foreach(case own_check second_stream earlier_work)
  gpu_library_case(${case} --recovered 2 ${illegal_address})
endforeach()
gpu_library_case(rollback --recovered 1 ${illegal_address} --suspect "scribble(")
gpu_library_case(variable --recovered 1 ${illegal_address})
gpu_library_case(stuck --declined "JIT link")
foreach(case cublas cublas_split_sum cublas_scalar)
  gpu_library_case(${case} --recovered 1 ${illegal_address})
endforeach()
gpu_library_case(timeout --ended 1 --overdue "add_and_hang(")
gpu_library_case(refused_launch --refused block_size --kernel "store_at(")
gpu_library_case(out_of_memory --memory-limit 256MiB)
gpu_library_case(four_threads --recovered 4 ${illegal_address})

set(launched --time-limit 30 -- $<TARGET_FILE:gpu_library>)
gpu_test(library.retry_under_launcher ${one_fault} ${launched} retry)
gpu_test(library.rollback_under_launcher --spare --recovered 1 ${illegal_address} ${launched} rollback)
gpu_test(library.linked_only --linked ${one_fault} -- $<TARGET_FILE:gpu_linked_only>)

foreach(case renderer_in_chunks thumbnail_in_chunks)
  gpu_script_test(library.${case} examples.py $<TARGET_FILE:unstick_cli> ${case}
    $<TARGET_FILE:volume_renderer> $<TARGET_FILE:chunked_renderer>)
endforeach()

# Another process's turns on the GPU would count towards their deadlines.
set_tests_properties(gpu.library.timeout gpu.library.renderer_in_chunks gpu.library.thumbnail_in_chunks
  PROPERTIES RUN_SERIAL ON)
