set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The parts that know nothing of CUDA.
file(GLOB common_sources CONFIGURE_DEPENDS support/lock_order.cpp support/loader_watch.cpp driver/fence_exits.cpp options/*.cpp image/*.cpp slicing/ptx/*.cpp report/*.cpp
  capture/*.cpp)
add_library(unstick_common STATIC ${common_sources})
target_include_directories(unstick_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} PRIVATE ${compression_INCLUDE_DIRS})
target_link_libraries(unstick_common PUBLIC fmt_static PRIVATE nlohmann_json::nlohmann_json -l:libzstd.a -l:liblz4.a)
target_link_directories(unstick_common PUBLIC ${compression_LIBRARY_DIRS})

# The shim and the C interface.
file(GLOB library_sources CONFIGURE_DEPENDS
  support/*.cpp driver/*.cpp objects/*.cpp objects/*/*.cpp lost_work/*.cpp deadline/*.cpp diagnose/*.cpp
  slicing/*.cpp recovery/*.cpp intercept/*.cpp intercept/*/*.cpp api/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/(alias|fence_exits|loader_watch|lock_order)\\.cpp$")
add_library(unstick_library SHARED ${library_sources})
target_include_directories(unstick_library PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_BINARY_DIR})
include(${PROJECT_SOURCE_DIR}/cmake/python_hooks.cmake)
target_link_libraries(unstick_library PRIVATE unstick_common cuda_headers backtrace Threads::Threads ${CMAKE_DL_LIBS})
# Capstone's table of architectures would bring in all their decoders, whose tables the loader must relocate.
target_link_libraries(unstick_library PRIVATE -l:libcapstone.a)
target_link_directories(unstick_library PRIVATE ${capstone_LIBRARY_DIRS})
foreach(unused AArch64 ARM EVM M680X M68K Mips PPC Sparc SystemZ TMS320C64x XCore)
  target_link_options(unstick_library PRIVATE LINKER:--defsym=${unused}_global_init=0,--defsym=${unused}_option=0)
endforeach()
if(UNSTICK_SANITIZE OR CMAKE_CXX_FLAGS_RELEASE STREQUAL -O0)
  compile_as_one(unstick_common unstick_library)
else()
  set_target_properties(unstick_common PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
  # Most of a file's time goes to the headers, and the path of a launch gains from being compiled together.
  set_target_properties(unstick_library PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 18)
  set_source_files_properties(intercept/entries.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_precompile_headers(unstick_library PRIVATE <algorithm> <functional> <map> <memory> <mutex> <set>
    <shared_mutex> <string> <unordered_map> <vector> driver/api.hpp)
endif()
# Its thread-locals fit in the room that the loader keeps for late libraries, so they need no call to be found.
target_compile_options(unstick_library PRIVATE -ftls-model=initial-exec -fno-plt)
target_link_options(unstick_library PRIVATE LINKER:-z,nodelete LINKER:--gc-sections LINKER:-Bsymbolic-functions
  LINKER:--wrap=dl_iterate_phdr LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/intercept/exports.map)
if(NOT UNSTICK_SANITIZE)
  # The program may bring an older C++ library of its own, or none.
  target_link_options(unstick_library PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,defs)
endif()
set_target_properties(unstick_library PROPERTIES OUTPUT_NAME unstick SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH $ORIGIN/unstick BUILD_WITH_INSTALL_RPATH ON)

function(always_link target library)
  add_dependencies(${target} ${library})
  target_link_options(${target} PRIVATE
    "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:${library}>,--pop-state,--as-needed")
endfunction()

# The loader takes a loaded library for any other that has its SONAME. So an empty one stands in for each of the
# driver's names, and what is looked up in it is found in libunstick. They need that, and it needs them, so
# loading either brings in all. They must stay out of ldconfig's sight, and their file names differ from the
# driver's, so that no search of a directory finds them by accident.
function(add_alias name soname)
  add_library(unstick_${name} MODULE intercept/alias.cpp)
  target_link_options(unstick_${name} PRIVATE LINKER:-soname,${soname})
  set_target_properties(unstick_${name} PROPERTIES OUTPUT_NAME unstick-${name}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/unstick INSTALL_RPATH $ORIGIN/.. BUILD_WITH_INSTALL_RPATH ON)
  always_link(unstick_${name} unstick_library)

  # The linker would record the SONAME, and it is the file that libunstick must ask for.
  add_library(unstick_${name}_by_file MODULE intercept/alias.cpp)
  target_link_options(unstick_${name}_by_file PRIVATE LINKER:-soname,libunstick-${name}.so)
  always_link(unstick_library unstick_${name}_by_file)
endfunction()
add_alias(shim libcuda.so.1)
add_alias(alias libcuda.so)

# What a program links. It comes first, even if the program calls nothing in it, and so is ahead of -lcuda.
add_library(unstick INTERFACE)
add_library(unstick::unstick ALIAS unstick)
add_dependencies(unstick unstick_shim unstick_alias)
target_include_directories(unstick INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(unstick INTERFACE cxx_std_17)
target_link_libraries(unstick INTERFACE unstick_library)
set(library_file $<TARGET_FILE:$<TARGET_NAME:unstick_library>>)
target_link_options(unstick INTERFACE
  "$<HOST_LINK:LINKER:--push-state$<COMMA>--no-as-needed$<COMMA>${library_file}$<COMMA>--pop-state>")

# Not CMAKE_INSTALL_LIBDIR: the command looks in ../lib. A target that joins this export set is found by
# find_package(unstick).
install(TARGETS unstick unstick_library EXPORT unstick-targets LIBRARY DESTINATION lib)
install(TARGETS unstick_shim unstick_alias LIBRARY DESTINATION lib/unstick)
