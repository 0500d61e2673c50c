# Each module of cases runs on the simulator, with PyTorch's CPU kernels, and on a GPU.

add_library(pytorch_operations MODULE operations.cpp)
target_link_libraries(pytorch_operations PRIVATE CUDA::cuda_driver unstick_sim_board)
target_compile_options(pytorch_operations PRIVATE -O0)
set_target_properties(pytorch_operations PROPERTIES PREFIX "" OUTPUT_NAME libc10_cuda SKIP_BUILD_RPATH ON)
target_link_options(pytorch_operations PRIVATE LINKER:-rpath,$<TARGET_FILE_DIR:unstick_sim_board>)

add_library(pytorch_extension MODULE extension.cpp)

foreach(class Tensors Training Attempts Server SelfTest Constructors Loading NativeLocks Ranks)
  string(TOLOWER ${class} name)
  installation_test(pytorch.${name} "sim;pytorch" test_pytorch.${class}OnSimulator)
endforeach()
foreach(class Nccl Gloo FourRanks Ending Tensors Training Attempts Tuning Judge Server Suite Notebook)
  string(TOLOWER ${class} name)
  installation_test(gpu.real.pytorch.${name} "gpu;real" test_pytorch.${class}OnGpu)
endforeach()
set_tests_properties(gpu.real.pytorch.nccl gpu.real.pytorch.gloo gpu.real.pytorch.ending PROPERTIES PROCESSORS 2)
set_tests_properties(gpu.real.pytorch.fourranks PROPERTIES PROCESSORS 4)
