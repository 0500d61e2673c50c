# The `python3` on the path is the one most likely to have PyTorch.
set(Python3_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python3 3.11 REQUIRED GLOBAL COMPONENTS Interpreter)

# Runs one class of tests that are built on installation.py. The rest of the arguments are add_test's.
function(installation_test name label class)
  add_test(NAME ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN}
    COMMAND Python3::Interpreter -B -m unittest -v ${class})
  set(variables BUILD_DIRECTORY=${PROJECT_BINARY_DIR} VERSION=${PROJECT_VERSION} LINALG=$<TARGET_EXISTS:linalg>
    PYTHONPATH=${CMAKE_CURRENT_FUNCTION_LIST_DIR}:${PROJECT_SOURCE_DIR}/tests/python)
  set_tests_properties(${name} PROPERTIES LABELS "${label}" TIMEOUT 600 SKIP_REGULAR_EXPRESSION "OK \\(skipped=[0-9]+\\)\n$"
    ENVIRONMENT "${variables}" ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${CUDAToolkit_BIN_DIR})
endfunction()

# For c/host.c to load.
add_library(demo_plugin MODULE ${PROJECT_SOURCE_DIR}/examples/demo.cpp)
target_link_libraries(demo_plugin PRIVATE CUDA::cuda_driver)
set_target_properties(demo_plugin PROPERTIES SKIP_BUILD_RPATH ON)

installation_test(packages.prefix sim test_prefix.Prefix)
installation_test(packages.deb sim test_deb.Unpacked)
installation_test(packages.wheel_contents sim test_wheel.Contents)
installation_test(packages.cuda_consumer sim test_cuda_consumer.Builds)
installation_test(gpu.packages.cuda_consumer gpu test_cuda_consumer.Runs)
if(TARGET linalg)
  installation_test(packages.linalg sim test_linalg.Prefix)
  installation_test(packages.without_linalg sim test_linalg.SwitchedOff)
endif()

# These run only with `ctest -C system`: one changes the system, and the other needs a package index.
installation_test(packages.dpkg system test_deb.Installed CONFIGURATIONS system)
installation_test(packages.pip system test_wheel.FromGit CONFIGURATIONS system)
