add_executable(bench_workloads workloads.cu)
target_link_libraries(bench_workloads PRIVATE Threads::Threads)
set_target_properties(bench_workloads PROPERTIES OUTPUT_NAME workloads)

# A program of its own, so that CUB's kernels don't slow the others' start. It is built whenever they are.
add_executable(bench_sort sort.cu)
set_target_properties(bench_sort PROPERTIES OUTPUT_NAME sort)
add_dependencies(bench_workloads bench_sort)

add_executable(bench_library library.cu)
target_link_libraries(bench_library PRIVATE unstick::unstick)
set_target_properties(bench_library PROPERTIES OUTPUT_NAME library)

if(TARGET linalg)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  add_executable(bench_linalg linalg.cpp)
  target_link_libraries(bench_linalg PRIVATE
    unstick::linalg CUDA::cudart_static CUDA::cublas CUDA::cusolver OpenMP::OpenMP_CXX)
  set_target_properties(bench_linalg PROPERTIES OUTPUT_NAME linalg)
endif()
