find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

# A sanitized shim can't be preloaded into the shell, so those builds run only what starts no command.
set(suites usage)
if(NOT UNSTICK_SANITIZE)
  list(APPEND suites command doctor install limits missing_driver odd_drivers)
  add_library(cli_script MODULE script.cpp)
  target_link_libraries(cli_script PRIVATE cuda_headers unstick_sim_board)

  add_library(cli_forwarder MODULE forwarder.cpp)
  target_link_libraries(cli_forwarder PRIVATE cuda_headers ${CMAKE_DL_LIBS})
  target_compile_definitions(cli_forwarder PRIVATE SIMULATOR="$<TARGET_FILE:unstick_sim>")
  set_target_properties(cli_forwarder PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY forwarding)

  # CMake gives each a run path to the library that it links to.
  add_executable(cli_runpath_program names_gpu.cpp)
  foreach(kind runpath rpath opening)
    add_library(cli_${kind} MODULE names_gpu.cpp)
  endforeach()
  foreach(kind runpath_program runpath rpath opening)
    target_link_libraries(cli_${kind} PRIVATE cuda_headers unstick_sim ${CMAKE_DL_LIBS})
  endforeach()
  target_link_options(cli_rpath PRIVATE LINKER:--disable-new-dtags)
  target_link_options(cli_opening PRIVATE LINKER:--as-needed)
  target_compile_definitions(cli_opening PRIVATE OPENS_DRIVER)
endif()

foreach(suite ${suites})
  add_test(NAME cli.${suite} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND Python3::Interpreter -B -m unittest -v test_${suite})
  set_tests_properties(cli.${suite} PROPERTIES LABELS sim SKIP_REGULAR_EXPRESSION "OK \\(skipped="
    ENVIRONMENT "BUILD_DIRECTORY=${PROJECT_BINARY_DIR};CMAKE=${CMAKE_COMMAND};VERSION=${PROJECT_VERSION}")
endforeach()
