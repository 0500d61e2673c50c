find_package(OpenMP REQUIRED COMPONENTS CXX)

# The planning, the tiling and the CPU's routines, which need no CUDA.
add_library(unstick_tiling STATIC
  calls.cpp cpu.cpp gemm.cpp gemm_tiles.cpp host.cpp policy.cpp svd.cpp svd_check.cpp svd_layout.cpp)
target_include_directories(unstick_tiling PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(unstick_tiling PUBLIC PkgConfig::lapack PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(unstick_tiling PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
compile_as_one(unstick_tiling)
set_target_properties(unstick_tiling PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# The sanitizers' builds have no GPU tests.
if(UNSTICK_SANITIZE)
  return()
endif()

add_library(linalg SHARED gpu/entries.cpp gpu/gpu.cpp gpu/link.cpp gpu/solver.cpp)
add_library(unstick::linalg ALIAS linalg)
target_link_libraries(linalg PUBLIC unstick PRIVATE unstick_tiling CUDA::cudart_static CUDA::cublas CUDA::cusolver)
target_link_options(linalg PRIVATE LINKER:-z,defs LINKER:--exclude-libs,libcudart_static.a)
compile_as_one(linalg)
set_target_properties(linalg PROPERTIES OUTPUT_NAME unstick-linalg SOVERSION 1
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  INSTALL_RPATH "$ORIGIN;${CUDAToolkit_LIBRARY_DIR}" BUILD_WITH_INSTALL_RPATH ON)
# An export set of its own, since CMake refuses a set whose files are not all there.
install(TARGETS linalg EXPORT unstick-linalg-targets LIBRARY DESTINATION lib COMPONENT linalg)
