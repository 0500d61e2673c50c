# sample.cu is compiled once, to PTX, and every other form of it is made from that.
set(samples ${CMAKE_CURRENT_BINARY_DIR}/samples)
file(MAKE_DIRECTORY ${samples})

function(add_sample name source)
  add_custom_command(OUTPUT ${samples}/${name} DEPENDS ${source} VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${ARGN} ${source} -o ${samples}/${name})
  target_sources(unit_tests PRIVATE ${samples}/${name})
endfunction()

add_executable(unit_tests capture_fuzz_target.cpp capture_test.cpp lock_order_test.cpp options_test.cpp ptx_test.cpp report_test.cpp slicing_test.cpp
  stopwatch_test.cpp free_pages_test.cpp loader_watch_test.cpp)
# The parts of the shim that call no driver.
foreach(part driver/free_pages driver/loaded_code driver/static_runtime slicing/forecast diagnose/result_use slicing/slice_plan deadline/stopwatch)
  target_sources(unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/src/${part}.cpp)
endforeach()
target_link_libraries(unit_tests PRIVATE unstick_common cuda_headers nlohmann_json::nlohmann_json GTest::gtest_main)
target_compile_definitions(unit_tests PRIVATE SAMPLES="${samples}" FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}"
  WHILE_LOADING="$<TARGET_FILE:while_loading>")
target_link_options(unit_tests PRIVATE LINKER:--export-dynamic-symbol=scenario_while_loading)
add_dependencies(unit_tests while_loading)
target_compile_options(unit_tests PRIVATE -O0)
compile_as_one(unit_tests)
gtest_discover_tests(unit_tests TEST_PREFIX unit. DISCOVERY_MODE PRE_TEST PROPERTIES LABELS sim)

# A sanitizer's code around each call is not what users run.
foreach(level 0 2)
  add_library(result_use_${level} OBJECT result_use_test.cpp)
  target_compile_options(result_use_${level} PRIVATE -O${level} -fno-sanitize=all $<$<BOOL:${level}>:-fomit-frame-pointer>)
  target_compile_definitions(result_use_${level} PRIVATE SUITE=ResultUseAtO${level})
  target_link_libraries(result_use_${level} PRIVATE unstick_common GTest::gtest)
  target_sources(unit_tests PRIVATE $<TARGET_OBJECTS:result_use_${level}>)
endforeach()
target_sources(unit_tests PRIVATE runtime_stand_in.cpp)
target_link_libraries(unit_tests PRIVATE ${capstone_LINK_LIBRARIES})

set(ptx ${samples}/sample.ptx)
set(with_ptx -fatbin -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80)
add_sample(sample.ptx ${CMAKE_CURRENT_SOURCE_DIR}/sample.cu
  -ptx -arch=compute_80 -std=c++20 -lineinfo -Werror=all-warnings)
add_sample(sm_80.cubin ${ptx} -cubin -arch=sm_80)
add_sample(sm_120.cubin ${ptx} -cubin -arch=sm_120)
add_sample(relocatable.cubin ${ptx} -cubin -arch=sm_80 -rdc=true)
add_sample(raw.fatbin ${ptx} ${with_ptx} --compress-mode=none)
add_sample(lz4.fatbin ${ptx} ${with_ptx} --compress-mode=speed -Xfatbin=-compress-all)
add_sample(zstd.fatbin ${ptx} ${with_ptx} --compress-mode=size -Xfatbin=-compress-all)
add_sample(sass_only.fatbin ${ptx} -fatbin -gencode=arch=compute_80,code=sm_80)
add_sample(sm_90_and_older_ptx.fatbin ${ptx}
  -fatbin -gencode=arch=compute_80,code=sm_90 -gencode=arch=compute_80,code=compute_80)

function(add_targets_sample name)
  list(TRANSFORM ARGN REPLACE "(.+):(.+)" "-gencode=arch=compute_\\1,code=\\2")
  add_sample(${name}.fatbin ${CMAKE_CURRENT_SOURCE_DIR}/targets.cu -fatbin ${ARGN})
endfunction()
add_targets_sample(specific -arch=sm_90a)
add_targets_sample(family -arch=sm_100f)
add_targets_sample(mixed 86:sm_86 87:sm_87 90:sm_90 90a:sm_90a 90:compute_90 100a:sm_100a 100f:sm_100f 120:sm_120)
add_targets_sample(tied 100:compute_100 100f:compute_100f)
