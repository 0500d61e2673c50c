find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

# A sanitized shim can't be preloaded into the shell, so those builds run only what starts no command.
set(suites usage)
if(NOT UNSTICK_SANITIZE)
  list(APPEND suites command doctor install limits missing_driver)
  add_library(cli_script MODULE script.cpp)
  target_link_libraries(cli_script PRIVATE cuda_headers unstick_sim_board)
endif()

foreach(suite ${suites})
  add_test(NAME cli.${suite} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND Python3::Interpreter -B -m unittest -v test_${suite})
  set_tests_properties(cli.${suite} PROPERTIES LABELS sim SKIP_REGULAR_EXPRESSION "OK \\(skipped="
    ENVIRONMENT "BUILD_DIRECTORY=${PROJECT_BINARY_DIR};CMAKE=${CMAKE_COMMAND};VERSION=${PROJECT_VERSION}")
endforeach()
