find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

list(JOIN CUDAToolkit_INCLUDE_DIRS : include_path)
add_test(NAME table WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND Python3::Interpreter -B -m unittest -v)
set_property(TEST table PROPERTY LABELS sim)
set_property(TEST table PROPERTY ENVIRONMENT CXX=${CMAKE_CXX_COMPILER} CUDA_INCLUDE=${include_path}
  DRIVER_STUB=${CUDA_cuda_driver_LIBRARY} SHIM=$<TARGET_FILE:unstick_shim>)
