# The tests of unstick::linalg. CMakeLists.txt includes this after its functions.

# Its checks go over gigabytes.
gpu_program(linalg KERNELS common LIBRARIES unstick::linalg PkgConfig::lapack HOST_OPTIONS -O2)

foreach(case gemm svd_float svd_double past_32_bits within_deadline)
  gpu_case(linalg ${case} --linked)
endforeach()
gpu_test(linalg.gemm_sliced --slice 20 -- $<TARGET_FILE:gpu_linalg> gemm)
gpu_case(linalg faults --linked --recovered 5 ${illegal_address})
gpu_case(linalg too_large --linked --memory-limit 1GiB --prints "needs at least")
gpu_case(linalg timeout --linked --deadline 300 --ended 2 --overdue "spin(" --prints "timed out on the GPU, using")
gpu_case(linalg bad_input --linked --prints "A is in device memory")
# Another process's turns on the GPU would count towards their deadlines.
set_tests_properties(gpu.linalg.within_deadline gpu.linalg.timeout PROPERTIES RUN_SERIAL ON)

foreach(columns 1000 1217 6000 6915 9000)
  gpu_test(linalg.example_${columns} --memory-limit 1.5GiB --prints "the GPU is still usable"
    -- $<TARGET_FILE:big_svd> 20000 ${columns})
endforeach()
gpu_test(linalg.example_refused --memory-limit 256MiB --prints "caught: the SVD of 8000 x 6000 needs at least"
  -- $<TARGET_FILE:big_svd> 8000 6000)
