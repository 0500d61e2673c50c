set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The unstick maintainers")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
# The driver is opened at run time and is often not a package, so it is no dependency.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL "")

# Makes a package of an installation's component. Its library is lib${name}.so.1.
macro(add_deb component name description)
  string(TOUPPER ${component} key)
  list(APPEND CPACK_COMPONENTS_ALL ${component})
  set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name})
  set(CPACK_DEBIAN_${key}_DESCRIPTION "${description}")

  # CPack's own list of libraries would offer unstick as a source of libcuda.so.1.
  set(control ${PROJECT_BINARY_DIR}/package/${component})
  file(CONFIGURE OUTPUT ${control}/shlibs CONTENT "lib${name} 1 ${name} (>= ${PROJECT_VERSION})\n")
  file(CONFIGURE OUTPUT ${control}/triggers CONTENT "activate-noawait ldconfig\n")
  set(CPACK_DEBIAN_${key}_PACKAGE_CONTROL_EXTRA ${control}/shlibs ${control}/triggers)
endmacro()

add_deb(core unstick "The unstick command, and the library with its C and C++ headers.")
# For the line and thread of a replay, which loads it only then.
set(CPACK_DEBIAN_CORE_PACKAGE_RECOMMENDS libdw1)
if(TARGET linalg)
  add_deb(linalg unstick-linalg "unstick::linalg: GEMM and SVD of matrices too big for the GPU.")
  set(CPACK_DEBIAN_LINALG_PACKAGE_DEPENDS "unstick (= ${PROJECT_VERSION})")
  # dpkg-shlibdeps must find libunstick.so.1, which is in the other package.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR}/lib)
endif()

include(CPack)
