add_executable(ptx_tests passes_test.cpp prologue_test.cpp provenance_test.cpp mutations_test.cpp fuzz_target.cpp)
target_link_libraries(ptx_tests PRIVATE unstick_common GTest::gtest_main)
target_include_directories(ptx_tests PRIVATE ${compression_INCLUDE_DIRS})
target_compile_definitions(ptx_tests PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(ptx_tests PRIVATE -O0)
set_target_properties(ptx_tests PROPERTIES UNITY_BUILD ON)
gtest_discover_tests(ptx_tests TEST_PREFIX ptx. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS sim)

# nvcc and ptxas would say the same in every build.
if(UNSTICK_SANITIZE)
  return()
endif()

function(add_ptx name source)
  add_custom_command(OUTPUT ${name}.ptx DEPENDS ${source} VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ptx -arch=compute_90 -Werror=all-warnings ${ARGN}
      ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${name}.ptx)
  target_sources(ptx_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.ptx)
endfunction()

add_ptx(plain kernels.cu)
add_ptx(debug kernels.cu -G)
add_ptx(lineinfo kernels.cu -lineinfo)
add_ptx(rdc kernels.cu -rdc=true)
add_ptx(scan scan.cu)
target_sources(ptx_tests PRIVATE ptxas_test.cpp)
target_compile_definitions(ptx_tests PRIVATE
  COMPILED="${CMAKE_CURRENT_BINARY_DIR}" PTXAS="${CUDAToolkit_BIN_DIR}/ptxas")
