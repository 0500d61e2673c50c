# What the wheel holds. Without pip, `cmake --install BUILD --component python` puts all of it in one directory.
if(NOT SKBUILD)
  set(SKBUILD_SCRIPTS_DIR bin)
  set(SKBUILD_DATA_DIR .)
endif()
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)

install(DIRECTORY unstick DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(FILES pytest_unstick.py DESTINATION . ${in_wheel})
install_core_notices(DESTINATION unstick/notices ${in_wheel})

# The native command itself. One that started as Python couldn't tell whether SIGPIPE had been ignored before.
install(TARGETS unstick_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})

# The module and the command each get the libraries, since no fixed path leads from one to the other.
foreach(owner unstick ${SKBUILD_DATA_DIR})
  cmake_path(SET libraries NORMALIZE ${owner}/lib)
  install(TARGETS unstick_library LIBRARY DESTINATION ${libraries} ${in_wheel} NAMELINK_SKIP)
  install(TARGETS unstick_shim unstick_alias LIBRARY DESTINATION ${libraries}/unstick ${in_wheel})
endforeach()
