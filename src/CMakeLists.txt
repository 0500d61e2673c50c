set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The parts that know nothing of CUDA.
file(GLOB common_sources CONFIGURE_DEPENDS options/*.cpp ptx/*.cpp report/*.cpp)
add_library(unstick_common STATIC ${common_sources})
target_include_directories(unstick_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} PRIVATE ${compression_INCLUDE_DIRS})
target_link_libraries(unstick_common PUBLIC fmt_static PRIVATE nlohmann_json::nlohmann_json -l:libzstd.a -l:liblz4.a)
target_link_directories(unstick_common PUBLIC ${compression_LIBRARY_DIRS})

# The loader takes a preloaded library for any other that has its SONAME, so these two stand in for the
# driver. Their file names differ from it, so that no search of a directory finds them by accident.
file(GLOB shim_sources CONFIGURE_DEPENDS support/*.cpp driver/*.cpp state/*.cpp launch/*.cpp recovery/*.cpp shim/*.cpp)
list(FILTER shim_sources EXCLUDE REGEX "/alias\\.cpp$")
add_library(unstick_shim MODULE ${shim_sources})
target_link_libraries(unstick_shim PRIVATE unstick_common cuda_headers backtrace Threads::Threads ${CMAKE_DL_LIBS})
if(UNSTICK_SANITIZE)
  compile_as_one(unstick_common unstick_shim)
else()
  # Most of a file's time goes to the headers, and the path of a launch gains from being compiled together.
  set_target_properties(unstick_shim PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 18)
  set_source_files_properties(shim/entries.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_precompile_headers(unstick_shim PRIVATE <algorithm> <functional> <map> <memory> <mutex> <set>
    <shared_mutex> <string> <unordered_map> <vector> driver/api.hpp)
endif()
# Its thread-locals are few, and it is loaded with the program, so they need no call to be found.
target_compile_options(unstick_shim PRIVATE -ftls-model=initial-exec -fno-plt)
target_link_options(unstick_shim PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-z,nodelete LINKER:--gc-sections
  LINKER:--wrap=dl_iterate_phdr LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/shim/exports.map)
if(NOT UNSTICK_SANITIZE)
  # The program may bring an older C++ library of its own, or none.
  target_link_options(unstick_shim PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,defs)
endif()

add_library(unstick_alias MODULE shim/alias.cpp)
add_dependencies(unstick_alias unstick_shim)
target_link_options(unstick_alias PRIVATE LINKER:-soname,libcuda.so
  "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:unstick_shim>,--pop-state,--as-needed")

foreach(part shim alias)
  set_target_properties(unstick_${part} PROPERTIES OUTPUT_NAME unstick-${part}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/unstick)
endforeach()
install(TARGETS unstick_shim unstick_alias LIBRARY DESTINATION lib/unstick)
