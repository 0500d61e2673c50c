add_executable(unstick_cli command_line.cpp main.cpp preload.cpp run.cpp)
target_link_libraries(unstick_cli PRIVATE unstick_common CLI11::CLI11)
target_compile_definitions(unstick_cli PRIVATE UNSTICK_VERSION="${PROJECT_VERSION}")
set_target_properties(unstick_cli PROPERTIES
  OUTPUT_NAME unstick RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Optimising CLI11 takes longer than compiling it, and it runs once.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
add_dependencies(unstick_cli unstick_shim unstick_alias)

# Not CMAKE_INSTALL_BINDIR: the command looks for its libraries in ../lib/unstick.
install(TARGETS unstick_cli RUNTIME DESTINATION bin)
