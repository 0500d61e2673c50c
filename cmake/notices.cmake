# The licences of the libraries that are compiled into unstick want their notices to go with it. They are taken
# from the system's packages, where it has them. The rest of each function's arguments are install()'s.

function(install_notice name package)
  # install() would copy a link as a link.
  get_filename_component(notice /usr/share/doc/${package}/copyright REALPATH)
  install(FILES ${notice} ${ARGN} RENAME ${name} OPTIONAL)
endfunction()

function(install_core_notices)
  string(REGEX MATCH "^[0-9]+" gcc ${CMAKE_CXX_COMPILER_VERSION})
  install_notice(capstone libcapstone-dev ${ARGN})
  install_notice(CLI11 libcli11-dev ${ARGN})
  install_notice(fmt libfmt-dev ${ARGN})
  # GCC has one file, which also covers the static libstdc++ and libgcc.
  install_notice(libbacktrace libgcc-${gcc}-dev ${ARGN})
  install_notice(lz4 liblz4-dev ${ARGN})
  install_notice(nlohmann-json nlohmann-json3-dev ${ARGN})
  install_notice(zstd libzstd-dev ${ARGN})
endfunction()

function(install_linalg_notices)
  install_notice(cuda-runtime cuda-cudart-dev-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR} ${ARGN})
endfunction()
