# libbacktrace comes with g++, among the compiler's own files. Its header is copied out, since other tools
# must not be shown the rest of that directory.
foreach(file include/backtrace.h libbacktrace.a)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${file}
    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT IS_ABSOLUTE "${path}")
    message(FATAL_ERROR "${CMAKE_CXX_COMPILER} has no ${file}; Debian's and Ubuntu's g++ do")
  endif()
  file(COPY ${path} DESTINATION ${PROJECT_BINARY_DIR}/backtrace)
endforeach()

add_library(backtrace INTERFACE)
target_include_directories(backtrace SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/backtrace)
target_link_libraries(backtrace INTERFACE ${PROJECT_BINARY_DIR}/backtrace/libbacktrace.a)
