# The shim may not depend on libfmt.so, and Debian has no libfmt.a. Used header-only, fmt adds six
# seconds to every file that formats anything, so `fmt_static` compiles it once.
if(fmt_VERSION MATCHES "^9\\.")
  add_library(fmt_static STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt_static.cpp)
  target_include_directories(fmt_static SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
  set_target_properties(fmt_static PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
else()
  add_library(fmt_static ALIAS fmt::fmt-header-only)
endif()
