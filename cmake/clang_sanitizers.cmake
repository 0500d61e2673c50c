# The presets build the sanitizers with clang, in less than half of g++'s time. This makes its builds like g++'s.

string(REGEX MATCHALL "address|thread" kinds ${UNSTICK_SANITIZE})
foreach(kind ${kinds})
  string(TOUPPER ${kind} kind)
  add_compile_definitions(__SANITIZE_${kind}__)
endforeach()

# The shim passes on calls whose types it doesn't know.
add_compile_options(-fno-sanitize=function)

# A runtime that is linked in would give each test program a `malloc` of its own, which unstick treats differently.
# But clang 14's shared TSan crashes as it starts.
if(NOT thread IN_LIST kinds)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-runtime-dir
    OUTPUT_VARIABLE runtimes OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  add_link_options(-shared-libsan LINKER:-rpath,${runtimes})
endif()
